"""A scene model has the clocks of the footage that taught it. The general detector checks them on other footage."""

import logging
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from birdsight import registration
from birdsight.core import Rig, Sightings, Tracks
from birdsight.io.footage import Footage, Sampling
from birdsight.pipeline.scene.watchdog import Unfit
from birdsight.pipeline.settings import Reading
from birdsight.pipeline.watching import watch
from birdsight.registration.checks import is_in_step

log = logging.getLogger(__name__)

CHECK_S, CHECK_HZ = 12.0, 2.0  # enough strides to tell, at the slowest rate that still links boxes
SEARCH_S = 60.0


def reclocked(rig: Rig, tracks: Tracks, footage: Mapping[str, Footage], reading: Reading, progress: bool) -> Rig | None:
    """The rig with this footage's clocks, or None if its own hold. Raises `Unfit` if no others are found."""
    footage, reading = {camera.name: footage[camera.name] for camera in rig.placed}, replace(reading, rate=CHECK_HZ)
    if not len(tracks) or is_in_step(seen := _busiest(tracks, CHECK_S, rig, footage, reading, progress), rig):
        return None
    if np.ptp(tracks.time_s) > 2 * CHECK_S and is_in_step(
        seen := _busiest(tracks, SEARCH_S, rig, footage, reading, progress), rig
    ):
        return None
    lenses = Rig(
        tuple(replace(each, world_from_camera=None, time_offset_s=0, clock_drift_ppm=0) for each in rig.placed)
    )
    found = {camera.name: camera.time_offset_s for camera in registration.calibrate(seen, lenses).placed}
    cameras = [replace(each, time_offset_s=found.get(each.name, 0.0), clock_drift_ppm=0.0) for each in rig.cameras]
    if found.keys() != footage.keys() or not is_in_step(seen, rig := replace(rig, cameras=tuple(cameras))):
        raise Unfit("its cameras' clocks do not fit this footage")
    clocks = ", ".join(f"{name} {offset_s:+z.2f} s" for name, offset_s in found.items())
    log.warning("The model's clocks do not fit this footage. These are used instead: %s.", clocks)
    return rig


def _busiest(
    tracks: Tracks, length_s: float, rig: Rig, footage: Mapping[str, Footage], reading: Reading, progress: bool
) -> Sightings:
    """The general detector's boxes in the stretch with the most walking."""
    walked = np.r_[0, np.cumsum(np.nan_to_num(tracks.speed_m_s))]
    start_s = tracks.time_s[(walked[np.searchsorted(tracks.time_s, tracks.time_s + length_s)] - walked[:-1]).argmax()]
    parts = []
    for offset_s in sorted({round(camera.clock_offset_s(start_s)) for camera in rig.placed}):
        own = {each.name: footage[each.name] for each in rig.placed if round(each.clock_offset_s(start_s)) == offset_s}
        stretch = replace(reading, model=None, start=start_s - offset_s, end=start_s - offset_s + length_s)
        if own := {
            name: each for name, each in own.items() if np.diff(Sampling(None, *stretch.span_s).within(each.span_s)) > 1
        }:
            parts.append(watch(own, stretch, progress, None, {}))
    if sum(len(part.cameras) for part in parts) < min(2, len(footage)):
        raise Unfit("by its clocks, its cameras do not record at the same time")
    return Sightings.concatenate(parts)
