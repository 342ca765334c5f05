"""The whole job: detect, calibrate, fuse and track, and save."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from birdsight.core import Array, InputError, Rig, Sightings, Tracks
from birdsight.inputs import Inputs, InputsLike
from birdsight.mapper import track_recording
from birdsight.methods import by_scene_model, has_scene_model
from birdsight.pipeline.calibrate import Calibration
from birdsight.pipeline.detect import open_inputs
from birdsight.progress import progress_bar
from birdsight.settings import PathLike, Settings
from birdsight.store import SIGHTINGS, Result, check_run_folder, is_pinned, saved


def run(
    inputs: InputsLike,
    *,
    out: PathLike | None = None,
    progress: bool = False,
    on_detected: Callable[[Sightings], None] | None = None,
    **options: Any,
) -> Result:
    """Maps the cameras and the people. `options` are the fields of the records in `birdsight.settings.Settings`.

    With the folder `out`, it saves the result there, and goes on where it was stopped. `on_detected` gets the
    sightings when the slow part, detection, has ended. `progress` shows bars on stderr.
    """
    settings, folder = Settings.of(options), None if out is None else Path(out)
    given, reading = settings.calibration, settings.inputs
    if has_scene_model(reading):
        if given.is_measured or given.moving or given.odometry or reading.pose or reading.appearance or reading.cluster:
            raise InputError(
                "A scene model takes no known length, moving cameras, odometry, --pose, --appearance or --cluster."
            )
        reading = replace(reading, model=None)  # for the general detector, should it have to take over
    if folder:
        check_run_folder(folder)
    opened = open_inputs(inputs, reading, folder and folder / SIGHTINGS, folder and folder / "unfinished", progress)
    if folder:
        opened.start_from(folder)
    return run_opened(opened, settings, folder, progress, on_detected)


def run_opened(
    inputs: Inputs,
    settings: Settings,
    folder: Path | None,
    progress: bool,
    on_detected: Callable[[Sightings], None] | None = None,
) -> Result:
    calibration, online = Calibration(inputs, settings.calibration, progress), settings.tracking.online
    crops = folder is not None and is_pinned(folder)  # the area is then in a frame that the map has yet to reach
    area = None if crops else settings.tracking.polygon
    listed = [{"name": name, "path": path.absolute()} for name, path in inputs.named]
    about: dict[str, object] = {"inputs": listed, "settings": settings.stored()}

    result = None
    if has_scene_model(settings.inputs):
        result = by_scene_model(inputs, calibration.given, settings.inputs, online, area, progress)
        about |= {"model_not_used": result} if isinstance(result, str) else {}
    if not isinstance(result, Result):
        sightings = calibration.detect(on_detected)
        if calibration.paper:
            rig, tracks = calibration.by_paper(sightings, area)
        else:
            rig = calibration.place(sightings, online)
            tracks = _tracked(sightings, rig, online, area, progress)
        result = Result(sightings, rig, tracks, backgrounds=inputs.backgrounds, students=inputs.students)
        about |= {"detection": inputs.shares} if inputs.shares else {}

    result = replace(result, about=about)
    if folder:
        result = saved(result, folder, crops=crops)
        inputs.finish()
    return result


def _tracked(sightings: Sightings, rig: Rig, online: bool, area: Array | None, progress: bool) -> Tracks:
    if not any(camera.stays() for camera in rig.cameras):
        return Tracks(np.empty(0), np.empty(0, np.int64), np.empty((0, 2)), np.empty(0), np.empty(0))
    with progress_bar("Tracking", progress):
        return track_recording(sightings, rig, online=online, area=area)
