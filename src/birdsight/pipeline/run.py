"""The whole job: detect, calibrate, fuse and track, and save."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from birdsight.core import InputError, Sightings, TrackSource
from birdsight.inputs import Inputs, InputsLike
from birdsight.methods import by_scene_model, has_scene_model
from birdsight.pipeline.calibrate import Calibration
from birdsight.pipeline.detect import open_inputs
from birdsight.pipeline.following import Following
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
        if any(
            (
                given.is_measured,
                given.moving,
                given.odometry,
                given.masks,
                reading.pose,
                reading.appearance,
                reading.cluster,
            )
        ):
            raise InputError(
                "A scene model takes no length, moving cameras, odometry, masks, --pose, --appearance or --cluster."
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
    beside: Path | None = None,
) -> Result:
    """Without a run's `folder`, long tracks wait in the one that they will be written to, `beside`."""
    calibration, online = Calibration(inputs, settings.calibration, progress, folder), settings.tracking.online
    crops = folder is not None and is_pinned(folder)  # the area is then in a frame that the map has yet to reach
    area = None if crops else settings.tracking.polygon
    listed = [{"name": name, "path": path.absolute()} for name, path in inputs.named]
    settings = replace(settings, inputs=replace(inputs.settings, model=settings.inputs.model))  # with dates as seconds
    about: dict[str, object] = {
        "inputs": listed,
        "settings": settings.stored(),
        "clock": inputs.clock and vars(inputs.clock),
    }

    result = None
    if has_scene_model(settings.inputs):
        result = by_scene_model(inputs, calibration.given, settings.inputs, online, area, progress)
        about |= {"model_not_used": result} if isinstance(result, str) else {}
    if not isinstance(result, Result):
        sightings = calibration.detect(on_detected)
        seen, groups = sightings.mapped(calibration.masks.applied), {}
        tracks: TrackSource
        if calibration.paper:
            rig, tracks = calibration.by_paper(seen.whole(), area)
        else:
            site, tried = calibration.place(seen, online, folder)
            following = Following(tried, online, area, folder or beside, settings.inputs.cluster, progress)
            (rig, *rigs), (tracks, *others), about["last_id"] = following(seen, site.rigs)
            for name, own, people in zip(site.groups, rigs, others, strict=True):
                groups[name] = Result(sightings.of_cameras(own.names), own, people, backgrounds=inputs.backgrounds)
        masks = calibration.masks if settings.calibration.masks else None
        result = Result(sightings, rig, tracks, {}, inputs.backgrounds, inputs.students, masks, groups)
        about |= {"detection": inputs.shares} if inputs.shares else {}

    result = result.but(about=about)
    if folder:
        result = saved(result, folder, crops=crops)
        inputs.finish()
    return result
