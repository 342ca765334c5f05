"""2D tracklets: one camera's confident boxes, linked in the picture and interpolated at any time between frames."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from birdsight.core import Array, Sightings, corrected, run_starts, uncorrected
from birdsight.measurement import BORDER, link_boxes, sure_joints, unit_appearance

SHORTEST_STEP_S = 0.11  # tuned: frames closer than this say little that is new
LONGEST_GAP_S = 1.05  # a tracklet survives a second without a box, or two frames if that is longer
CONFIDENT_SHARE = 0.6  # tuned: of the detector's usual top score, since each detector has its own scale
FEWEST_BOXES = 3  # two would give a velocity, but nothing to check it by
MOTION_WINDOW_S = 0.7  # tuned: velocity is measured from this long before to this long after


class Detections(NamedTuple):
    """Interpolated boxes, sorted by instant."""

    instant: Array  # (N,) index into the times asked for
    tracklet: Array  # (N,)
    boxes: Array  # (N, 4)
    before: Array  # (N, 4) the same tracklet a moment earlier
    after: Array  # (N, 4) and a moment later
    span_s: Array  # (N,) between those two
    lead_s: Array  # (N,) from the earlier one to the instant
    joints: Array | None  # (N, 17, 2), NaN where unsure

    def select(self, rows: Array) -> "Detections":
        return Detections._make(None if column is None else column[rows] for column in self)


@dataclass(frozen=True, eq=False)
class Tracklets:
    name: str
    image_size: tuple[int, int]
    frame_time_s: Array  # (F,) on the camera's own clock
    longest_gap_s: float
    time_s: Array  # (N,) boxes are sorted by tracklet, then time
    tracklet: Array  # (N,)
    boxes: Array  # (N, 4)
    joints: Array | None  # (N, 17, 2)
    appearance: Array | None  # (T, D) unit length: how each tracklet's person differs from the camera's average one
    corrections: tuple[tuple[float, float], ...] = ()  # of a clock that steps, as a Camera's. The times above have them

    @classmethod
    def of(cls, sightings: Sightings, camera: int) -> "Tracklets":
        frames = np.arange(*np.searchsorted(sightings.frame_camera, [camera, camera + 1]))
        step_s = float(np.median(np.diff(sightings.frame_time_s[frames]))) if len(frames) > 1 else 1.0
        rows = np.arange(*np.searchsorted(sightings.frame, [frames[0], frames[-1] + 1])) if len(frames) else frames
        stride = int(np.ceil(SHORTEST_STEP_S / step_s))
        frame, frame_time_s = sightings.frame[rows] - frames[:1].sum(), sightings.frame_time_s[frames[::stride]]
        keep = (frame % stride == 0) & confident(sightings.score[rows])
        rows, frame = rows[keep], frame[keep] // stride

        longest_gap_s = max(LONGEST_GAP_S, min(2.1 * step_s, 2.5))
        first_box = link_boxes(frame_time_s, run_starts(frame, len(frame_time_s)), sightings.boxes[rows], longest_gap_s)
        order = np.argsort(first_box, kind="stable")
        order = order[np.bincount(first_box)[first_box[order]] >= FEWEST_BOXES]
        rows, tracklet = rows[order], np.unique(first_box[order], return_inverse=True)[1]
        return cls(
            name=sightings.cameras[camera],
            image_size=tuple(sightings.image_sizes[camera].tolist()),
            frame_time_s=frame_time_s,
            longest_gap_s=longest_gap_s,
            time_s=frame_time_s[frame[order]],
            tracklet=tracklet,
            boxes=sightings.boxes[rows].astype(float),
            joints=None if sightings.joints is None else sure_joints(sightings.joints[rows]),
            appearance=None if sightings.appearance is None else _mean_appearance(sightings.appearance[rows], tracklet),
        )

    @classmethod
    def empty(cls, name: str, image_size: tuple[int, int]) -> "Tracklets":
        nothing = np.empty(0)
        return cls(name, image_size, nothing, LONGEST_GAP_S, nothing, np.empty(0, int), np.empty((0, 4)), None, None)

    def __len__(self) -> int:
        return len(self.time_s)

    @property
    def middle_s(self) -> float:
        return float(self.frame_time_s[:1].sum() + self.frame_time_s[-1:].sum()) / 2

    @property
    def has_walkers(self) -> bool:
        """Whether anybody goes farther than their own height."""
        starts = np.flatnonzero(np.diff(self.tracklet, prepend=-1))
        reach = np.maximum.reduceat(self.boxes, starts) - np.minimum.reduceat(self.boxes, starts)
        return bool((reach[:, ::2].min(axis=1) > self.boxes[starts, 3] - self.boxes[starts, 1]).any())

    def between(self, start_s: float, end_s: float) -> "Tracklets":
        rows = (self.time_s >= start_s) & (self.time_s < end_s)
        return replace(
            self,
            frame_time_s=self.frame_time_s[(self.frame_time_s >= start_s) & (self.frame_time_s < end_s)],
            time_s=self.time_s[rows],
            tracklet=self.tracklet[rows],
            boxes=self.boxes[rows],
            joints=None if self.joints is None else self.joints[rows],
        )

    def retimed(self, corrections: Sequence[tuple[float, float]]) -> "Tracklets":
        """With further corrections, which apply to its present times."""
        if not corrections:
            return self
        own_s = np.union1d(
            uncorrected(np.array(corrections)[:, 0], self.corrections), [at for at, _ in self.corrections]
        )
        by_s = corrected(corrected(own_s, self.corrections), corrections) - own_s
        frames_s, time_s = corrected(self.frame_time_s, corrections), corrected(self.time_s, corrections)
        return replace(
            self,
            frame_time_s=frames_s,
            time_s=time_s,
            corrections=tuple(zip(own_s.tolist(), by_s.tolist(), strict=True)),
        )

    def flipped(self, down: bool) -> "Tracklets":
        """As if its pictures were, from left to right and perhaps also from top to bottom. The joints are left out."""
        corners, size = self.boxes.reshape(-1, 2, 2), np.array(self.image_size)
        boxes = np.where((True, down), size - corners[:, ::-1], corners).reshape(-1, 4)
        return replace(self, boxes=boxes, joints=None)

    def is_recording(self, times_s: Array) -> Array:
        """Whether the camera has frames on both sides of each time."""
        frames = np.concatenate([[-np.inf], self.frame_time_s, [np.inf]])
        after = np.searchsorted(frames, times_s + 1e-6)
        return np.asarray(frames[after] - frames[after - 1] <= self.longest_gap_s)

    def at(self, times_s: Array) -> Detections:
        """The boxes at sorted times."""
        bound = np.searchsorted(times_s, self.time_s - 1e-6)
        count = np.where(np.diff(self.tracklet) == 0, np.diff(bound), 0)  # of times from each box to the next
        row = np.flatnonzero(count)
        row, count = np.repeat(row, count[row]), count[row]
        instant = bound[row] + np.arange(len(row)) - np.repeat(np.cumsum(count) - count, count)
        order = np.argsort(instant, kind="stable")
        instant, row = instant[order], row[order]

        tracklet, time_s = self.tracklet[row], times_s[instant]
        first, last = np.searchsorted(self.tracklet, tracklet), np.searchsorted(self.tracklet, tracklet, "right") - 1
        early_s = np.maximum(time_s - MOTION_WINDOW_S, self.time_s[first])
        late_s = np.minimum(time_s + MOTION_WINDOW_S, self.time_s[last])
        before, after = (
            self._interpolate(self.boxes, np.maximum(np.searchsorted(self._key, tracklet + 1j * at_s) - 1, first), at_s)
            for at_s in (early_s, late_s)
        )
        boxes = self._interpolate(self.boxes, row, time_s)
        joints = None if self.joints is None else self._interpolate(self.joints, row, time_s)
        return Detections(instant, tracklet, boxes, before, after, late_s - early_s, time_s - early_s, joints)

    @cached_property
    def _key(self) -> Array:
        """Sorted, since NumPy orders complex numbers by their real part first."""
        return self.tracklet + 1j * self.time_s

    def _interpolate(self, values: Array, row: Array, time_s: Array) -> Array:
        share = (time_s - self.time_s[row]) / (self.time_s[row + 1] - self.time_s[row])
        return np.asarray(values[row] + share.reshape(-1, *[1] * (values.ndim - 1)) * (values[row + 1] - values[row]))


def confident(score: Array, share: float = CONFIDENT_SHARE) -> Array:
    return score >= share * (np.quantile(score, 0.9) if len(score) else 0)


def is_moving(seen: Detections) -> Array:
    """Told in the picture, so that the choice is the same for every focal length."""
    step, size = abs(seen.after - seen.before), seen.boxes[:, 3] - seen.boxes[:, 1]
    return np.asarray((np.maximum(step[:, ::2].min(axis=1), step[:, 3]) > 0.15 * size) & (seen.span_s > 1))


def is_uncut(boxes: Array, image_size: tuple[int, int]) -> Array:
    """Whether each box keeps clear of the picture's border."""
    size = np.array(image_size)
    return np.asarray(((boxes[:, :2] > BORDER * size) & (boxes[:, 2:] < (1 - BORDER) * size)).all(axis=1))


def _mean_appearance(appearance: Array, tracklet: Array) -> Array | None:
    if not len(tracklet) or np.isnan(appearance).all():
        return None
    total = np.add.reduceat(unit_appearance(appearance), run_starts(tracklet, tracklet[-1]), axis=0)
    return np.asarray(total / (np.linalg.norm(total, axis=1, keepdims=True) + 1e-6))
