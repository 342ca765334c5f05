"""A scene's pictures."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from birdsight.core import Array, InputError
from birdsight.core.arrays import run_starts
from birdsight.simulation.backdrop import backdrop
from birdsight.simulation.clothes import outfit
from birdsight.simulation.outlines import near_view, outline
from birdsight.simulation.scene import Scene
from birdsight.simulation.sprites import lay_person

FRAMES_AT_ONCE = 256


def pictures(scene: Scene, camera_name: str) -> Iterator[tuple[float, Array]]:
    """Each frame's time on the camera's own clock, and its RGB picture. Frames are drawn as they are asked for."""
    if camera_name not in scene.rig.names:
        raise InputError(f"The scene has no camera {camera_name!r}. It has {', '.join(scene.rig.names)}.")
    stage, dressed = scene.stage, cache(partial(outfit, scene.seed, alike=scene.stage.alike))
    for camera, times_s, own_s in stage.recorders[scene.rig.names.index(camera_name)].takes(stage.duration_s):
        assert camera.world_from_camera is not None
        empty, wall_range_m = backdrop(camera, stage.walls_m, scene.seed)
        for first in range(0, len(times_s), FRAMES_AT_ONCE):
            frames = slice(first, first + FRAMES_AT_ONCE)
            outlines = outline(camera, near_view(camera, scene.crowd, times_s[frames]), stage.walls_m)
            figures = outlines.figures
            towards = (camera.world_from_camera[:2, 3] - figures.xy_m) @ (1, 1j)
            bearing_rad, range_m = np.angle(towards) - figures.heading_rad, np.abs(towards)
            pixels, radius_px = outlines.pixels, outlines.radius_px
            starts = run_starts(figures.instant, FRAMES_AT_ONCE)
            for frame, time_s in enumerate(own_s[frames]):
                picture = empty.copy()
                rows = starts[frame] + np.flatnonzero(outlines.in_frame[starts[frame] : starts[frame + 1]])
                for row in rows[np.argsort(-range_m[rows])]:
                    look = (pixels[row], radius_px[row], bearing_rad[row], dressed(figures.person[row]))
                    lay_person(picture, *look, wall_range_m, range_m[row])
                yield float(time_s), picture
