"""What fusion gets at each instant: each camera's nearest frame, with its pose at that time and its boxes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from birdsight.core import (
    APART_M,
    LONGEST_LAG_S,
    SIMULTANEOUS_S,
    Array,
    Camera,
    InputError,
    Lens,
    Level,
    Platform,
    Rig,
    Sightings,
    Tracks,
    common_instants,
    corrected,
    part_of,
    part_origin_m,
    run_starts,
)
from birdsight.fusion.records import FRAME, MOVING
from birdsight.measurement import make_view

SETTLED_S = 2.0  # a camera that keeps a pose this long starts to learn its blind areas and false boxes there
_POSE_HASH = np.random.default_rng(0).integers(2**24, size=(3, 4))


class RigPoses:
    """The poses of a rig's cameras. Looking one up costs the same whether a camera has one or one for each frame."""

    def __init__(self, *rigs: Rig) -> None:
        self.numbers: dict[str, int] = {}
        self.platforms: tuple[Platform, ...] = ()
        self._parts: dict[tuple[int, Level], int] = {}
        if rigs:
            self.adopt(*rigs)

    def adopt(self, *rigs: Rig) -> None:
        """Changes to another map, and any groups beside it. Cameras keep their numbers, and poses their ids."""
        if not rigs[0].levels:
            raise InputError("The rig places no camera, so there is no map to put people on.")
        self.platforms, self._cameras, self._rigs = (), dict[str, Camera](), rigs
        for index, rig in enumerate(rigs):
            for level in rig.levels:
                shift_m = APART_M * self._parts.setdefault((index, level), len(self._parts))
                self.platforms += tuple(each.moved(1, shift_m) for each in rig.platforms if each.level == level.name)
                own = (camera for camera in rig.cameras if camera.level == level and camera.stays())
                self._cameras |= {camera.name: camera.moved(1, shift_m) if shift_m else camera for camera in own}
            for name in sorted(self._cameras):
                self.numbers.setdefault(name, len(self.numbers))
        stays = {name: camera.stays() for name, camera in self._cameras.items()}
        cameras = [self._cameras[name] for name in self.numbers if name in self._cameras]
        rows = [(self.numbers[camera.name], *stay) for camera in cameras for stay in stays[camera.name]]
        number, self._start_s, self._end_s, poses = (np.array(column) for column in zip(*rows, strict=True))
        self._starts = _by_camera_and_time(number, self._start_s)
        lenses = [_unplaced_view(camera.lens, tuple(camera.image_size)) for camera in cameras]
        self._views = np.concatenate(lenses, dtype=lenses[0].dtype).repeat([len(stays[c.name]) for c in cameras])
        self._views["rotation"], self._views["position_m"] = poses[:, :3, :3], poses[:, :3, 3]
        self._pose_ids = (np.rint(1e4 * poses[:, :3]).astype(np.int64) * _POSE_HASH).sum(axis=(1, 2)) % 2**30

    def locate(self, sightings: Sightings) -> tuple[Array, ...]:
        """The frames that have a pose: their rows, reference times, cameras' numbers and stays, by camera and time."""
        clocks, own_s = np.full((len(sightings.cameras), 3), -1.0), sightings.frame_time_s
        for index, (name, size) in enumerate(zip(sightings.cameras, sightings.image_sizes.tolist(), strict=True)):
            if camera := self._cameras.get(name):
                if tuple(size) != tuple(camera.image_size):
                    seen, known = ("{}×{}".format(*each) for each in (size, camera.image_size))
                    raise InputError(f"Camera {name} has pictures of {seen}, but the rig's lens is for {known}.")
                clocks[index] = self.numbers[name], 1 + camera.clock_drift_ppm * 1e-6, camera.time_offset_s
                if camera.clock_corrections:
                    own_s = np.where(sightings.frame_camera == index, corrected(own_s, camera.clock_corrections), own_s)
        number, pace, offset_s = clocks[sightings.frame_camera].T
        time_s = own_s * pace + offset_s
        stay = np.searchsorted(self._starts, _by_camera_and_time(number, time_s), "right") - 1
        frame = np.flatnonzero((stay >= 0) & (self._starts.real[stay] == number) & (time_s < self._end_s[stay]))
        return frame, time_s[frame], number[frame].astype(np.int64), stay[frame]

    def laid_apart(self, tracks: Tracks) -> Array:
        """(N, 2) the places of the map's people, among the parts."""
        part = sum((tracks.level == level.name) * part for (rig, level), part in self._parts.items() if not rig)
        return np.asarray(tracks.xy_m + part_origin_m(part))

    def on_maps(self, tracks: Tracks) -> list[Tracks]:
        """For each rig, its people in its own frame, with their levels and heights."""
        part, (rig, levels) = part_of(tracks.xy_m).clip(0, len(self._parts) - 1), zip(*self._parts, strict=True)
        floor_m = np.zeros(len(tracks))
        for platform in self.platforms:
            floor_m[platform.holds(tracks.xy_m)] = platform.height_m
        names, heights_m = np.array([each.name for each in levels]), np.array([each.height_m for each in levels])
        xy_m = tracks.xy_m - part_origin_m(part)
        tracks = replace(tracks, xy_m=xy_m, z_m=heights_m[part] + floor_m, level=names[part])
        return [tracks[np.take(rig, part) == index] for index in range(len(self._rigs))]

    def views(self, stay: Array) -> Array:
        """VIEW records."""
        return self._views.take(stay)

    def pose_ids(self, stay: Array, time_s: Array) -> Array:
        """A number for each pose, under which what holds for that pose alone is learnt; or MOVING."""
        return np.where(time_s - self._start_s[stay] >= SETTLED_S, self._pose_ids[stay], MOVING)


@lru_cache(1024)
def _unplaced_view(lens: Lens, image_size: tuple[int, int]) -> Array:
    return make_view(lens, image_size, np.eye(4))


def _by_camera_and_time(number: Array, time_s: Array) -> Array:
    """NumPy orders complex numbers by their real part first."""
    keys = number.astype(complex)
    keys.imag = time_s
    return keys


class FrameSet(NamedTuple):
    """F frames and their N boxes."""

    frames: Array  # (F,) FRAME, whose boxes count from their instant's first
    views: Array  # (F,) VIEW
    frame: Array  # (N,) index into both
    pixels: Array  # (N, 4)
    scores: Array  # (N,)
    rows: Array  # (N,) of `sightings`
    sightings: Sightings
    platforms: tuple[Platform, ...]

    @property
    def camera(self) -> Array:
        """(N,) each box's camera, by its number."""
        return self.frames["camera"].take(self.frame)

    @property
    def appearance(self) -> Array | None:
        return None if self.sightings.appearance is None else self.sightings.appearance[self.rows]


@dataclass(frozen=True, eq=False)
class Schedule:
    """T instants, and their frames in that order."""

    times_s: Array  # (T,)
    whole: FrameSet
    frame_starts: Array  # (T + 1,)
    box_starts: Array  # (T + 1,)

    def __iter__(self) -> Iterator[tuple[float, FrameSet]]:
        frames, views, frame, pixels, scores, rows, *_ = self.whole
        frame_starts, box_starts = self.frame_starts.tolist(), self.box_starts.tolist()
        for now, time_s in enumerate(self.times_s.tolist()):
            own, boxes = slice(*frame_starts[now : now + 2]), slice(*box_starts[now : now + 2])
            columns = frame[boxes] - own.start, pixels[boxes], scores[boxes], rows[boxes]
            yield time_s, FrameSet(frames[own], views[own], *columns, self.whole.sightings, self.whole.platforms)


def make_schedule(sightings: Sightings, poses: RigPoses, *, causal: bool) -> Schedule:
    """Each camera gives an instant its nearest frame. If `causal`, that is a later one only if there is one instant."""
    sightings.check_crowds()
    frame, time_s, camera, stay = poses.locate(sightings)
    times_s = _instants(time_s, camera, causal)
    padded = np.append(times_s, np.inf)
    instant = np.searchsorted(times_s, time_s - SIMULTANEOUS_S)
    if not causal or len(times_s) == 1:
        instant -= (instant > 0) & (time_s - padded[instant - 1] < padded[instant] - time_s)
    lag_s = time_s - padded[instant]
    used = np.lexsort((np.abs(lag_s), camera, instant))
    nearest = (np.diff(instant[used], prepend=-1) != 0) | (np.diff(camera[used], prepend=-1) != 0)
    used = used[nearest & (np.abs(lag_s[used]) <= LONGEST_LAG_S)]

    rows, bounds = _boxes_of(sightings, frame[used])
    frame_starts = run_starts(instant[used], len(times_s))
    frames = np.empty(len(used), FRAME)
    frames["camera"], frames["lag_s"] = camera[used], lag_s[used]
    frames["pose_id"] = poses.pose_ids(stay[used], time_s[used])
    frames["first"] = bounds[:-1] - bounds[frame_starts[instant[used]]]
    frames["end"] = frames["first"] + np.diff(bounds)
    pixels, scores = sightings.boxes[rows].astype(float), np.nan_to_num(sightings.score[rows].astype(float), nan=1.0)
    frame_of_box = np.arange(len(used)).repeat(np.diff(bounds))
    seen = FrameSet(frames, poses.views(stay[used]), frame_of_box, pixels, scores, rows, sightings, poses.platforms)
    return Schedule(times_s, seen, frame_starts, bounds[frame_starts])


def _boxes_of(sightings: Sightings, frame: Array) -> tuple[Array, Array]:
    """The rows of some frames' boxes that have an area, and (F + 1,) where each frame's begin."""
    boxes = sightings.boxes
    usable = np.flatnonzero(np.isfinite(boxes).all(axis=1) & (boxes[:, 2:] > boxes[:, :2]).all(axis=1))
    starts = run_starts(sightings.frame[usable], len(sightings.frame_time_s))
    counts = starts[frame + 1] - starts[frame]
    bounds = np.concatenate([[0], np.cumsum(counts)])
    return usable[np.arange(bounds[-1]) + np.repeat(starts[frame] - bounds[:-1], counts)], bounds


def _instants(time_s: Array, camera: Array, causal: bool) -> Array:
    """The first camera's times, continued by each next camera's where there are none yet."""
    changes = np.flatnonzero(np.diff(camera)) + 1
    if not len(time_s):
        return time_s
    if len(changes) == len(time_s) - 1 and np.ptp(time_s) <= LONGEST_LAG_S:
        return time_s.max(keepdims=True) if causal else time_s[:1]  # one frame from each camera is one instant
    each_s = np.split(time_s, changes)
    return common_instants(each_s if causal else [each_s[k] for k in np.argsort(camera[np.r_[0, changes]])])
