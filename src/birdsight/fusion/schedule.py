"""The map's instants, and the frames that belong to each."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from birdsight.association.views import make_view
from birdsight.core import Array, InputError, Rig, Sightings
from birdsight.core.arrays import run_starts
from birdsight.fusion.records import FRAME

SIMULTANEOUS_S = 0.002
OWN_INSTANT = 0.75  # a frame this many frame intervals from every instant makes one of its own
LONGEST_LAG_S = 0.5  # past this, a walker's place cannot be carried from a frame to an instant


class Viewpoints:
    """A rig's placed cameras as VIEW records. A camera that was knocked has one for each pose."""

    def __init__(self, rig: Rig) -> None:
        self.cameras = {camera.name: camera for camera in sorted(rig.cameras, key=lambda c: c.name) if camera.stays()}
        if not self.cameras:
            raise InputError("The rig places no camera, so there is no map to put people on.")
        self.stays: dict[str, list[tuple[float, float, int]]] = {}
        views: list[Array] = []
        for name, camera in self.cameras.items():
            assert camera.lens is not None
            self.stays[name] = [(start, end, len(views) + i) for i, (start, end, _) in enumerate(camera.stays())]
            views.extend(make_view(camera.lens, camera.image_size, pose) for _, _, pose in camera.stays())
        self.views = np.concatenate(views, dtype=views[0].dtype)

    def locate(self, sightings: Sightings) -> tuple[Array, Array]:
        """(F,) each frame's time on the reference clock, and its view or -1."""
        time_s, view = sightings.frame_time_s.astype(float), np.full(len(sightings.frame_time_s), -1)
        bounds, sizes = (
            run_starts(sightings.frame_camera, len(sightings.cameras)).tolist(),
            sightings.image_sizes.tolist(),
        )
        for index, name in enumerate(sightings.cameras):
            camera, own = self.cameras.get(name), slice(bounds[index], bounds[index + 1])
            if camera is None:
                continue
            if tuple(sizes[index]) != tuple(camera.image_size):
                seen, known = ("{}×{}".format(*size) for size in (sizes[index], camera.image_size))
                raise InputError(f"Camera {name} has pictures of {seen}, but the rig's lens is for {known}.")
            time_s[own] = camera.reference_time(time_s[own])
            for start, end, number in self.stays[name]:
                view[own][(time_s[own] >= start) & (time_s[own] < end)] = number
        return time_s, view


@dataclass(frozen=True, eq=False)
class Schedule:
    """T instants, with the F frames and N boxes that they use, in order of instants."""

    times_s: Array  # (T,)
    frame_starts: Array  # (T + 1,)
    frames: Array  # (F,) FRAME, whose boxes count from the instant's first
    box_starts: Array  # (T + 1,)
    rows: Array  # (N,) of the sightings
    view: Array  # (N,)
    pixels: Array  # (N, 4)
    scores: Array  # (N,)

    def __iter__(self) -> Iterator[tuple[Array, slice]]:
        """Each instant's frames, and where its boxes are."""
        frames, boxes = self.frame_starts.tolist(), self.box_starts.tolist()
        for now in range(len(self.times_s)):
            yield self.frames[frames[now] : frames[now + 1]], slice(boxes[now], boxes[now + 1])


def schedule(sightings: Sightings, viewpoints: Viewpoints, *, causal: bool) -> Schedule:
    """Each camera gives an instant its nearest frame. If `causal`, that is never a later one."""
    sound = np.isfinite(sightings.boxes).all(axis=1) & (sightings.boxes[:, 2:] > sightings.boxes[:, :2]).all(axis=1)
    time_s, view = viewpoints.locate(sightings)
    frame = np.flatnonzero(view >= 0)
    camera = sightings.frame_camera[frame]
    times_s = _instants(time_s[frame], camera)

    padded = np.append(times_s, np.inf)
    instant = np.searchsorted(times_s, time_s[frame] - SIMULTANEOUS_S)
    if not causal:
        instant -= (instant > 0) & (time_s[frame] - padded[instant - 1] < padded[instant] - time_s[frame])
    lag_s = time_s[frame] - padded[instant]
    order = np.lexsort((np.abs(lag_s), camera, instant))
    nearest = (np.diff(instant[order], prepend=-1) != 0) | (np.diff(camera[order], prepend=-1) != 0)
    order = order[nearest & (np.abs(lag_s[order]) <= LONGEST_LAG_S)]
    frame, instant = frame[order], instant[order]

    usable = np.flatnonzero(sound)
    starts = run_starts(sightings.frame[usable], len(time_s))
    counts = starts[frame + 1] - starts[frame]
    bounds = np.concatenate([[0], np.cumsum(counts)])
    rows = usable[np.arange(bounds[-1]) + np.repeat(starts[frame] - bounds[:-1], counts)]
    frame_starts = run_starts(instant, len(times_s))
    frames = np.empty(len(frame), FRAME)
    frames["camera"], frames["lag_s"] = view[frame], lag_s[order]
    frames["first"] = bounds[:-1] - bounds[frame_starts[instant]]
    frames["end"] = frames["first"] + counts
    pixels, scores = sightings.boxes[rows].astype(float), np.nan_to_num(sightings.score[rows].astype(float), nan=1.0)
    views = np.repeat(view[frame], counts)
    return Schedule(times_s, frame_starts, frames, bounds[frame_starts], rows, views, pixels, scores)


def _instants(time_s: Array, camera: Array) -> Array:
    """The first camera's times, continued by each next camera's where there are none yet."""
    by_camera = np.split(time_s, np.flatnonzero(np.diff(camera)) + 1)
    times_s = by_camera[0]
    if len(by_camera) == len(time_s) and len(time_s) and np.ptp(time_s) <= LONGEST_LAG_S:
        return times_s  # one frame from each camera is one instant
    for own in by_camera[1:]:
        interval_s = np.median(np.diff(times_s)) if len(times_s) > 1 else np.inf
        padded = np.concatenate([[-np.inf], times_s, [np.inf]])
        after = np.searchsorted(padded, own)
        apart_s = np.minimum(own - padded[after - 1], padded[after] - own)
        times_s = np.union1d(times_s, own[apart_s > min(OWN_INSTANT * interval_s, 1.01 * LONGEST_LAG_S)])
    return times_s
