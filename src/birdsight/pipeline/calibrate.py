"""`calibrate`: sightings → each camera's intrinsics, extrinsics and clock."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from birdsight import io, registration
from birdsight.core import GROUND, Array, InputError, Rig, Sightings, Sim2, Tracks
from birdsight.inputs import (
    Inputs,
    check_cameras,
    check_numbering,
    given_masks,
    given_rig,
    measured,
    moving_cameras,
    named_paths,
    read_backgrounds,
    taken_as_given,
    whole_rig,
    with_described,
)
from birdsight.io import LazySightings
from birdsight.methods import method_appearance, paper_method
from birdsight.pipeline.following import Following
from birdsight.pipeline.site import Site
from birdsight.pipeline.windows import is_long, sample
from birdsight.progress import progress_bar
from birdsight.settings import CalibrationSettings, PathLike, Settings
from birdsight.store import RIG, check_output, start_s, store_rig


class Calibration:
    """What the user knows of the cameras, checked against the inputs before any slow work, and its use."""

    def __init__(self, inputs: Inputs, settings: CalibrationSettings, progress: bool, folder: Path | None) -> None:
        self._inputs, self._file, self._progress = inputs, settings.rig, progress
        self._known, self._pins = measured(settings, inputs.image_sizes)
        check_cameras(settings.background or (), tuple(inputs.image_sizes))
        self._cues = read_backgrounds(settings.background or {}, inputs.image_sizes)
        self._whole = whole_rig(settings.rig, inputs.image_sizes)
        self.given = given_rig(self._whole, inputs.image_sizes, settings.rig)
        self._moving = moving_cameras(settings.moving, tuple(inputs.image_sizes))
        self.masks = given_masks(settings.masks, folder, inputs.image_sizes)
        self._odometry = io.read_odometry(settings.odometry) if settings.odometry else None
        self.paper = paper_method(inputs, self._known, settings.odometry)

    def detect(self, on_detected: Callable[[Sightings], None] | None = None) -> LazySightings:
        seen = self._inputs.lazily(self._progress, self._odometry, appearance=method_appearance)
        seen = seen.about(lens_cues={**seen.outline.lens_cues, **self._cues})
        if on_detected:
            on_detected(seen.whole())
        if self.paper:
            check_numbering(self._whole, sightings := seen.whole().in_order(), self._file)
            return LazySightings.of(self.paper.completed(sightings, self._inputs, self._progress))
        return seen

    def place(
        self, seen: LazySightings, online: bool = False, folder: Path | None = None
    ) -> tuple[Site, dict[str, float] | None]:
        """A long recording's fixed cameras are placed from a sample, and must be checked in the rest of it.

        Then this also gives each camera's boxes in the sample.
        """
        offsets_s = (
            {c.name: c.clock_offset_s(seen.span_s[0]) for c in self.given.cameras} if self.given and seen.span_s else {}
        )
        is_trusted = online and self.given and not (self._known or self._moving)  # a check would use later frames
        is_trusted = is_trusted and self.given and len(self.given.placed) == len(seen.cameras)
        if is_long(seen) and not (self._moving or self._odometry):
            site = self._placed(part := sample(seen, offsets_s).in_order(), bool(is_trusted), folder)
            if not any(camera.travels for camera in site.rig.cameras):
                boxes = dict(
                    zip(part.cameras, np.bincount(part.camera, minlength=len(part.cameras)).tolist(), strict=True)
                )
                return site, None if is_trusted or len(part) >= seen.minutes[:, 2].sum() else boxes
        return self._placed(seen.whole().in_order(), bool(is_trusted), folder), None

    def _placed(self, sightings: Sightings, is_trusted: bool, folder: Path | None) -> Site:
        """Groups that were joined in the run's `folder` are joined again."""
        check_numbering(self._whole, sightings, self._file)
        given, known = self.given, self._known
        if given and is_trusted:
            return Site(taken_as_given(registration.without_stale_history(sightings, given)), {})
        with progress_bar("Placing cameras", self._progress):
            prior = with_described(given, sightings, known)
            rig = registration.calibrate(sightings, prior, known=known, moving=self._moving)
            site = Site(rig, registration.calibrate_groups(sightings, rig, prior, known)).synchronised(sightings)
        registration.warn_of_unused(known, *site.rigs)
        origin_deg = given.origin_deg if given and given.placed else None
        if self._pins and rig.scale.source == "pins":
            origin_deg = self._pins.origin_deg
            for name in [name for name, group in site.groups.items() if group.scale.source == "pins"]:
                site = site.joined(name, Sim2(), GROUND)
        elif folder and not (given and given.placed):
            site = site.joined_as_in(folder, sightings)
        return site._replace(rig=replace(site.rig, origin_deg=origin_deg))

    def place_each_instant(self, sightings: Sightings) -> Rig:
        check_numbering(self._whole, sightings, self._file)
        with progress_bar("Placing cameras", self._progress):
            return registration.place_each_instant(sightings, with_described(self.given, sightings))

    def by_paper(self, sightings: Sightings, area: Array | None = None) -> tuple[Rig, Tracks]:
        assert self.paper
        return self.paper.place(sightings, with_described(self.given, sightings), area, self._progress)


def calibrate(
    sightings: Sightings | PathLike,
    rig: Rig | PathLike | None = None,
    *,
    each_instant: bool = False,
    progress: bool = False,
    **options: Any,
) -> Rig:
    """Finds each camera's lens, place and clock. What `rig` gives is checked, kept and completed.

    `options` are the fields of `InputSettings` and `CalibrationSettings`, in `birdsight.settings`.
    """
    return _calibrated(sightings, Settings.of(options | {"rig": rig}), each_instant, progress)[0]


def calibrate_into(out: Path, sightings: Path, each_instant: bool, options: dict[str, Any]) -> tuple[Rig, float]:
    """The command. Gives the rig as it is saved, and when the recording starts. A run's folder is kept in one frame."""
    sources = [*(path for _, path in named_paths(sightings)), options["rig"], options["odometry"], options["pins"]]
    is_runs = check_output(out, [".csv" if each_instant else ".json"], sources, updates=RIG)
    rig, seen = _calibrated(sightings, Settings.of(options), each_instant, True, out.parent if is_runs else None)
    if each_instant:
        io.write_camera_paths(rig, rig.move_times_s, out)
    elif is_runs:
        rig = store_rig(out.parent, rig, sightings)
    else:
        io.write_rig(rig, out)
    return rig, start_s(seen, rig)


def _calibrated(
    source: Sightings | PathLike, settings: Settings, each_instant: bool, progress: bool, folder: Path | None = None
) -> tuple[Rig, LazySightings]:
    known = settings.calibration
    calibration = Calibration(Inputs(source, settings.inputs), known, progress, folder)
    if each_instant and not calibration.paper and (known.is_measured or known.moving or known.odometry):
        raise InputError(
            "--each-instant uses nothing but one instant and the rig: no known length, motion or odometry."
        )
    seen = calibration.detect()
    if calibration.paper:
        return calibration.by_paper(seen.whole())[0], seen
    if each_instant:
        return calibration.place_each_instant(seen.whole().in_order()), seen
    site, tried = calibration.place(masked := seen.mapped(calibration.masks.applied), folder=folder)
    if tried is not None:
        return Following(tried, progress=progress, tracks=False)(masked, site.rigs).rigs[0], seen
    return site.rig, seen
