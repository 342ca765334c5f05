"""The four jobs. Their keywords are the commands' options; `progress` shows bars on stderr.

Placing and tracking, as the jobs in `stages` share them.
Inputs opened for an output: that is checked before any slow work, and what is unfinished is kept beside it.
`track` from sightings: the tracks are written with the rig that they rest on.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from birdsight import io, registration
from birdsight.core import Array, InputError, Rig, Sightings, Tracks
from birdsight.defaults import DEFAULT_DETECTOR
from birdsight.inputs import (
    Area,
    Inputs,
    InputSettings,
    InputsLike,
    Moving,
    NamedPaths,
    Unfinished,
    area_polygon,
    check_known_cameras,
    check_numbering,
    given_rig,
    is_table,
    known_length,
    moving_cameras,
    named_paths,
    named_texts,
    taken_as_given,
    whole_rig,
    with_described,
)
from birdsight.io import Fps, is_address, sightings_files
from birdsight.mapper import track_recording
from birdsight.methods import by_scene_model, has_scene_model, paper_method
from birdsight.progress import progress_bar
from birdsight.store import RIG, Result, check_output, check_run_folder, is_pinned, saved, used_rig_file
from birdsight.tracking import track_points


def holds_points(source: Sightings | io.PathLike) -> bool:
    if isinstance(source, Sightings):
        return False
    path = named_paths(source)[0][1]
    return is_table(path) and not sightings_files(path) and io.holds_points(path)


def placed(
    sightings: Sightings,
    given: Rig | None,
    known: registration.KnownLength | None,
    moving: list[str],
    online: bool,
    progress: bool,
) -> Rig:
    if online and given and not (known or moving) and len(given.placed) == len(sightings.cameras):
        return taken_as_given(given)  # checking it would use later frames
    with progress_bar("Placing cameras", progress):
        found = registration.calibrate(sightings, with_described(given, sightings, known), known=known, moving=moving)
    return replace(found, origin_deg=given.origin_deg) if given and given.placed else found


def tracked(sightings: Sightings, rig: Rig, online: bool, polygon: Array | None, progress: bool) -> Tracks:
    if not any(camera.stays() for camera in rig.cameras):
        return Tracks(np.empty(0), np.empty(0, np.int64), np.empty((0, 2)), np.empty(0), np.empty(0))
    with progress_bar("Tracking", progress):
        return track_recording(sightings, rig, online=online, area=polygon)


def tracked_points(
    source: io.PathLike | Array, span_s: tuple[float, float], online: bool, polygon: Array | None, progress: bool
) -> Tracks:
    points = source if isinstance(source, np.ndarray) else np.column_stack(io.read_points(source))
    if points.ndim != 2 or points.shape[1] != 3 or not np.isfinite(points).all():
        raise InputError("Floor points are rows of three numbers: time_s, x_m and y_m.")
    points = points[(points[:, 0] >= span_s[0]) & (points[:, 0] < span_s[1])].astype(float)
    if not len(points):
        raise InputError(f"{'The array' if isinstance(source, np.ndarray) else source} has no points to track.")
    points = points[np.lexsort(points.T[::-1])]
    with progress_bar("Tracking", progress):
        return track_points(points[:, 0].copy(), points[:, 1:].copy(), online=online, area=polygon)


UNFINISHED = "unfinished"


def opened_for_folder(
    inputs: InputsLike, reading: InputSettings, out: io.PathLike | None, duration_s: float | None, progress: bool
) -> Inputs:
    if out is None:
        return _opened_alone(inputs, reading, duration_s)
    check_run_folder(folder := Path(out))
    return _opened(inputs, reading, folder / "sightings.parquet", folder / UNFINISHED, duration_s, progress)


def opened_for_file(
    inputs: InputsLike, reading: InputSettings, out: io.PathLike | None, duration_s: float | None, progress: bool
) -> Inputs:
    if out is None:
        return _opened_alone(inputs, reading, duration_s)
    if (file := Path(out)).suffix.lower() not in (".parquet", ".csv"):
        raise InputError(f"--out {file} must be a file whose name ends in .parquet or .csv.")
    check_output(file, [text for _, text in named_texts(inputs) if not is_address(text)])
    io.check_writable([file])
    return _opened(inputs, reading, file, file.with_name(f"{file.name}.{UNFINISHED}"), duration_s, progress)


def _opened_alone(inputs: InputsLike, reading: InputSettings, duration_s: float | None) -> Inputs:
    if duration_s is not None:
        raise InputError("Streams are recorded beside the output, so `duration` needs `out`.")
    return Inputs(inputs, reading)


def _opened(
    inputs: InputsLike,
    reading: InputSettings,
    sightings: Path,
    unfinished: Path,
    duration_s: float | None,
    progress: bool,
) -> Inputs:
    if isinstance(inputs, Sightings) and duration_s is None:
        return Inputs(inputs, reading)
    io.check_writable([unfinished / "piece"])
    named = (
        named_paths(inputs)
        if duration_s is None
        else _recorded(inputs, reading, duration_s, sightings.parent, progress)
    )
    if (reading.start, reading.end) != (None, None) and sightings.resolve() in (path.resolve() for _, path in named):
        raise InputError(f"{sightings} would be replaced by only a stretch of itself. Choose another --out.")
    return Inputs(named, reading, Unfinished(unfinished))


def _recorded(
    inputs: InputsLike, reading: InputSettings, duration_s: float, folder: Path, progress: bool
) -> NamedPaths:
    named = named_texts(inputs)
    streams, files = (
        [each for each in named if is_address(each[1])],
        [each for each in named if not is_address(each[1])],
    )
    if not streams:
        raise InputError("--duration is how long to record streams, and no input is one. For files, give --end.")
    from birdsight.inputs import record  # slow to import, and files need none

    found = named_paths([(name, Path(text)) for name, text in files]) if files else []
    return [*found, *record(streams, duration_s, folder, progress, reading.camera_ca)]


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
    reading = InputSettings(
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
    reading = InputSettings(start, end, fps=fps, size=size, pose=pose, method=method, model=model)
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
    return tracked_points(sightings, InputSettings(start, end).span_s, online, area_polygon(area), progress)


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
    reading = InputSettings(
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


def track_into(out: Path, is_runs: bool, sightings: Path, area: Area | None, **options: Any) -> tuple[Result, Path]:
    """Gives the result as it is saved, and its rig's file. A run's own tracks.csv takes the whole folder along."""
    if is_runs:
        crops, polygon = is_pinned(out.parent), area_polygon(area)
        result = run(sightings, area=None if crops else area, **options)
        settings = result.about["settings"] | {"area": None if polygon is None else polygon.tolist()}
        return saved(
            replace(result, about=result.about | {"settings": settings}), out.parent, crops=crops
        ), out.parent / RIG
    io.check_writable([rig_file := used_rig_file(out)])
    result = run(sightings, area=area, **options)
    with io.atomic_files(out.parent) as staging:
        io.write_tracks(result.tracks, staging / out.name)
        io.write_rig(result.rig, staging / rig_file.name)
    return result, rig_file
