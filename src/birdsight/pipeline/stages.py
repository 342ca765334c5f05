"""The four jobs. Their keywords are the commands' options; `progress` shows bars on stderr."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from birdsight import io, registration
from birdsight.core import Array, InputError, Rig, Sightings, Tracks
from birdsight.defaults import DEFAULT_DETECTOR
from birdsight.io.rates import Fps
from birdsight.pipeline.carrying import is_pinned
from birdsight.pipeline.given import (
    Moving,
    check_known_cameras,
    check_numbering,
    given_rig,
    moving_cameras,
    whole_rig,
    with_described,
)
from birdsight.pipeline.inputs import Inputs, InputsLike
from birdsight.pipeline.methods import by_scene_model, has_scene_model, paper_method
from birdsight.pipeline.opening import opened_for_file, opened_for_folder
from birdsight.pipeline.progress import progress_bar
from birdsight.pipeline.result import Result, saved
from birdsight.pipeline.settings import Area, Reading, area_polygon, known_length
from birdsight.pipeline.steps import holds_points, placed, tracked, tracked_points


def detect(
    inputs: InputsLike,
    *,
    out: io.PathLike | None = None,
    start: float | None = None,
    end: float | None = None,
    duration: float | None = None,
    camera_ca: io.PathLike | None = None,
    rate: float | None = None,
    fps: Fps = None,
    topics: Sequence[str] | str = (),
    detector: str = DEFAULT_DETECTOR,
    appearance: str | None = None,
    device: str = "auto",
    cluster: str | None = None,
    pose: str | None = None,
    method: str = "default",
    model: io.PathLike | None = None,
    progress: bool = False,
) -> Sightings:
    """Finds the people in footage. With the file `out`, it writes them there, and goes on where it was stopped."""
    reading = Reading(
        start, end, rate, fps, detector, appearance, device, None, pose, method, model, topics, cluster, camera_ca
    )
    opened = opened_for_file(inputs, reading, out, duration, progress)
    sightings = opened.sightings(progress)
    if out is not None:
        io.write_sightings(sightings, out)
        opened.finish()
    return sightings


def calibrate(
    sightings: Sightings | io.PathLike,
    rig: Rig | io.PathLike | None = None,
    *,
    start: float | None = None,
    end: float | None = None,
    fps: Fps = None,
    size: tuple[int, int] | None = None,
    stature: float | None = None,
    camera_height: tuple[str, float] | None = None,
    camera_distance: tuple[str, str, float] | None = None,
    moving: Moving = (),
    odometry: io.PathLike | None = None,
    each_instant: bool = False,
    pose: str | None = None,
    method: str = "default",
    model: io.PathLike | None = None,
    progress: bool = False,
    on_detected: Callable[[Sightings], None] | None = None,
) -> Rig:
    """Finds each camera's lens, place and clock. What `rig` gives is checked, kept and completed."""
    known = known_length(stature, camera_height, camera_distance)
    reading = Reading(start, end, fps=fps, size=size, pose=pose, method=method, model=model)
    inputs = Inputs(sightings, reading)
    check_known_cameras(known, tuple(inputs.image_sizes))
    whole = whole_rig(rig, inputs.image_sizes)
    given, paper = (
        given_rig(whole, inputs.image_sizes, rig),
        paper_method(reading, bool(inputs.footage), known, odometry),
    )
    if each_instant and not paper and (known or moving or odometry):
        raise InputError(
            "--each-instant uses nothing but one instant and the rig: no known length, motion or odometry."
        )
    names, wheels = moving_cameras(moving, tuple(inputs.image_sizes)), io.read_odometry(odometry) if odometry else None
    seen = inputs.sightings(progress, wheels)
    if on_detected:
        on_detected(seen)
    check_numbering(whole, seen, rig)
    if paper:
        seen = paper.completed(seen, inputs, progress)
        return paper.place(seen, with_described(given, seen), None, progress)[0]
    if each_instant:
        with progress_bar("Placing cameras", progress):
            return registration.place_each_instant(seen, with_described(given, seen))
    return placed(seen, given, known, names, False, progress)


def track(
    sightings: Sightings | io.PathLike | Array,
    rig: Rig | io.PathLike | None = None,
    *,
    start: float | None = None,
    end: float | None = None,
    fps: Fps = None,
    size: tuple[int, int] | None = None,
    moving: Moving = (),
    odometry: io.PathLike | None = None,
    online: bool = False,
    area: Area | None = None,
    progress: bool = False,
) -> Tracks:
    """Follows the people. Floor points, as a file or as (N, 3) rows of time_s, x_m and y_m, need no rig."""
    if not isinstance(sightings, np.ndarray) and not holds_points(sightings):
        return run(
            sightings,
            rig=rig,
            start=start,
            end=end,
            fps=fps,
            size=size,
            moving=moving,
            odometry=odometry,
            online=online,
            area=area,
            progress=progress,
        ).tracks
    assert not isinstance(sightings, Sightings)
    if rig is not None or moving or odometry:
        raise InputError("Floor points are on the map already, so they take no rig, moving cameras or odometry.")
    return tracked_points(sightings, Reading(start, end).span_s, online, area_polygon(area), progress)


def run(
    inputs: InputsLike,
    *,
    out: io.PathLike | None = None,
    rig: Rig | io.PathLike | None = None,
    start: float | None = None,
    end: float | None = None,
    duration: float | None = None,
    camera_ca: io.PathLike | None = None,
    rate: float | None = None,
    fps: Fps = None,
    topics: Sequence[str] | str = (),
    detector: str = DEFAULT_DETECTOR,
    appearance: str | None = None,
    device: str = "auto",
    cluster: str | None = None,
    pose: str | None = None,
    method: str = "default",
    model: io.PathLike | None = None,
    size: tuple[int, int] | None = None,
    stature: float | None = None,
    camera_height: tuple[str, float] | None = None,
    camera_distance: tuple[str, str, float] | None = None,
    moving: Moving = (),
    odometry: io.PathLike | None = None,
    online: bool = False,
    area: Area | None = None,
    progress: bool = False,
    on_detected: Callable[[Sightings], None] | None = None,
) -> Result:
    """The whole job. With the folder `out`, it saves the result there, and goes on where it was stopped.

    `on_detected` gets the sightings when the slow part, detection, has ended.
    """
    reading = Reading(
        start, end, rate, fps, detector, appearance, device, size, pose, method, model, topics, cluster, camera_ca
    )
    known, polygon = known_length(stature, camera_height, camera_distance), area_polygon(area)
    learnt = has_scene_model(reading)
    if learnt and (known or moving or odometry or pose or appearance or cluster):
        raise InputError(
            "A scene model takes no known length, moving cameras, odometry, --pose, --appearance or --cluster."
        )
    general = replace(reading, model=None) if learnt else reading
    wheels = io.read_odometry(odometry) if odometry else None
    opened = opened_for_folder(inputs, general, out, duration, progress)
    check_known_cameras(known, tuple(opened.image_sizes))
    whole = whole_rig(rig, opened.image_sizes)
    given = given_rig(whole, opened.image_sizes, rig)
    names = moving_cameras(moving, tuple(opened.image_sizes))
    paper = paper_method(general, bool(opened.footage), known, odometry)
    settings = asdict(reading) | {
        "rig": "given in Python" if isinstance(rig, Rig) else rig,
        "known_length": asdict(known) if known else None,
        "duration": duration,
        "moving": names,
        "odometry": odometry,
        "online": online,
        "area": None if polygon is None else polygon.tolist(),
    }
    listed = [{"name": name, "path": path.absolute()} for name, path in opened.named]
    about: dict[str, object] = {"inputs": listed, "settings": settings}
    crops = out is not None and is_pinned(Path(out))  # the area is then in a frame that the map has yet to reach
    polygon = None if crops else polygon

    result = by_scene_model(opened, given, reading, online, polygon, progress) if learnt else ""
    if isinstance(result, str):
        about |= {"model_not_used": result} if learnt else {}
        sightings = opened.sightings(progress, wheels)
        if on_detected:
            on_detected(sightings)
        check_numbering(whole, sightings, rig)
        if paper:
            sightings = paper.completed(sightings, opened, progress)
            found, tracks = paper.place(sightings, with_described(given, sightings), polygon, progress)
        else:
            found = placed(sightings, given, known, names, online, progress)
            tracks = tracked(sightings, found, online, polygon, progress)
        result = Result(sightings, found, tracks, backgrounds=opened.backgrounds)
    result = replace(result, about=about)
    if out is not None:
        result = saved(result, Path(out), crops=crops)
        opened.finish()
    return result
