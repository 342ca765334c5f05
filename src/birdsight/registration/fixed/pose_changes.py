"""Pose change detection: finds a camera that was knocked, and when.

It is change-point detection by likelihood ratios, on three signs. A hard knock makes the camera's inlier ratio fall.
A knock of any size makes most of its boxes jump at once. After a slight one, its matches lie to one side, and a
rotation for each part of the recording explains them far better than one for the whole.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from birdsight.core import Array
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed.bundle_adjustment import associate_and_adjust
from birdsight.registration.fixed.estimate import UNKNOWNS, Estimate
from birdsight.registration.fixed.ground_plane import BOXES, INSTANT_STEP_S, GroundPoints, Instants
from birdsight.registration.fixed.tracklets import Tracklets
from birdsight.registration.fixed.verification import ENOUGH_INLIER_RATIO, INLIER_RATIOS, Agreement, log_ratios

# All tuned.
BINS = 40  # of time, with equal numbers of points
ROWS_IN_A_BIN, MOST_BINS = 300, 240  # in a long recording
FALL = 0.3  # a crowd hides people, and can halve the inlier ratio; a knock leaves at most this share of it
FALL_NATS = 25.0  # for two inlier ratios against one
UNSURE_NATS = 6.0  # times this close to the likeliest moment of the change are kept out of the map
JUMP, JUMPING_SHARE = 0.1, 0.8  # a knock moves about that share of the boxes by so much of their height
LIKELY_JUMP_NATS, SURE_JUMP_NATS, JUMP_LEEWAY_S = 2.5, 8.0, 0.6
WORTH_A_FIT = 5.0  # standard errors of a change in the matches
ROTATION_NATS = 10.0  # three more unknowns gain about two in anything
SLIGHTEST_DEG = 1.5  # boxes' own faults turn a camera by up to half of this


class BoxJumps(NamedTuple):
    time_s: Array  # (F,) on the common clock
    nats: Array  # (F,) for a knock just after that frame, against the camera's usual faults

    @classmethod
    def of(cls, estimate: Estimate) -> "BoxJumps":
        time_s, tracklet, boxes = estimate.tracklets.time_s, estimate.tracklets.tracklet, estimate.tracklets.boxes
        rows = np.flatnonzero(tracklet[1:-1] == tracklet[:-2]) + 1
        rows = rows[estimate.tracklets.is_recording(time_s[rows] + 0.5)]
        ahead = (time_s[rows + 1] - time_s[rows]) / (time_s[rows] - time_s[rows - 1])
        stray = boxes[rows + 1] - boxes[rows] - ahead[:, None] * (boxes[rows] - boxes[rows - 1])
        jump = abs(stray).reshape(-1, 2, 2).min(axis=1).max(axis=1, initial=0) / (boxes[rows, 3] - boxes[rows, 1])
        jumped = (tracklet[rows + 1] != tracklet[rows]) | (jump > JUMP)
        usual = (jumped.sum() + 1) / (len(jumped) + 2)
        frames_s, frame = np.unique(time_s[rows], return_inverse=True)
        nats = np.bincount(frame, np.log(np.where(jumped, JUMPING_SHARE / usual, (1 - JUMPING_SHARE) / (1 - usual))))
        return cls(estimate.common_time(frames_s), nats)

    def sharpest(self) -> tuple[float, float]:
        """Its time, and its evidence beyond what the best of so many frames has by chance."""
        if not len(self.nats):
            return 0.0, -np.inf
        return float(self.time_s[self.nats.argmax()]), float(self.nats.max() - np.log(len(self.nats)))


@dataclass(frozen=True, eq=False)
class PoseChange:
    """On the common clock, the camera's pose is wrong from `start_s` to `end_s`."""

    camera: GroundPoints
    start_s: float
    end_s: float
    leeway_s: float
    nats: float
    is_timed: bool  # as closely as can be

    def split(self, neighbours: Sequence[Estimate]) -> tuple[Estimate, list[Tracklets]]:
        """The camera in the longest segment that agrees, and the other segments. The unsure moments are in none."""
        estimate = self.camera.estimate
        ends_s = [
            -np.inf,
            *self._moment(self.start_s, neighbours, 1),
            *self._moment(self.end_s, neighbours, -1),
            np.inf,
        ]
        own_s = [time_s if np.isinf(time_s) else float(estimate.own_time(np.array(time_s))) for time_s in ends_s]
        segments = [estimate.tracklets.between(*own_s[k : k + 2]) for k in (0, 2, 4)]
        kept = max(segments[::2], key=len)
        return estimate.during(kept), [each for each in segments if each is not kept and len(each.frame_time_s)]

    def _moment(self, rough_s: float, neighbours: Sequence[Estimate], sign: int) -> tuple[float, float]:
        """The first and last time at which agreement can have ended (sign 1) or begun (-1), by a cumulative sum."""
        if self.is_timed or np.isinf(rough_s):
            return rough_s - self.leeway_s, rough_s + self.leeway_s
        step_s = max(INSTANT_STEP_S, self.leeway_s / 500)
        instants = Instants(np.arange(rough_s - self.leeway_s, rough_s + self.leeway_s, step_s))
        camera, *others = (GroundPoints.of(each, instants) for each in [self.camera.estimate, *neighbours])
        found = Agreement.of(camera, others)
        evidence = log_ratios(found.visibility, found.ratio, np.array([0.5]))[0] * found.weight * found.watched
        total = sign * np.cumsum(np.bincount(np.searchsorted(instants.time_s, found.time_s), evidence, len(instants)))
        likely = instants.time_s[total > total.max() - UNSURE_NATS]
        return float(likely[0] - step_s), float(likely[-1] + 2 * step_s)


def likeliest_change(cameras: Sequence[GroundPoints], found: Sequence[Agreement]) -> PoseChange | None:
    """Of the cameras that have an agreement."""
    judged = [(camera, each) for camera, each in zip(cameras, found, strict=False) if len(each.time_s)]
    changes = [change for camera, each in judged if (change := _fall(camera, each) or _fall_at_jump(camera, each))]
    changes = changes or [change for camera, each in judged for change in _slight_changes(camera, each, cameras)]
    return max(changes, key=_blame, default=None)


def brief_change(cameras: Sequence[GroundPoints], found: Sequence[Agreement]) -> PoseChange | None:
    """In a long recording that is not thinned, where a wrong minute must not drown among the right hours."""
    judged = [(camera, each) for camera, each in zip(cameras, found, strict=True) if len(each.time_s)]
    changes = (_fall(camera, each, min(len(each.time_s) // ROWS_IN_A_BIN + BINS, MOST_BINS)) for camera, each in judged)
    return max(filter(None, changes), key=_blame, default=None)


def gain_from_rotating(estimate: Estimate, neighbours: Sequence[Estimate]) -> float:
    """Nats, or 0 unless the rotation and the gain are both clear."""
    pose, gain = _fit_rotation(estimate, neighbours)
    return gain * (gain > ROTATION_NATS and degrees_between(pose, estimate.pose) > SLIGHTEST_DEG)


def degrees_between(first_pose: Array, second_pose: Array) -> float:
    cosine = (np.trace(first_pose[:3, :3].T @ second_pose[:3, :3]) - 1) / 2
    return float(np.degrees(np.arccos(np.clip(cosine, -1, 1))))


def _blame(change: PoseChange) -> float:
    """A knocked camera's neighbours agree less too, but their boxes stay put."""
    time_s, nats = BoxJumps.of(change.camera.estimate)
    near = np.minimum(abs(time_s - change.start_s), abs(time_s - change.end_s)) < change.leeway_s
    return change.nats * (2 + min(float(nats[near].max(initial=0)), 10))


def _fall(camera: GroundPoints, found: Agreement, bins: int = BINS) -> PoseChange | None:
    bounds, bin_of, leeway_s = _bins(found, bins)
    evidence = log_ratios(found.visibility, found.ratio) * found.weight * (found.watched & found.walking)
    total = np.cumsum([np.bincount(bin_of + 1, row, bins + 1) for row in evidence], axis=1)
    start, end = np.triu_indices(bins + 1, 1)
    inside = total[:, end] - total[:, start]
    outside = total[:, -1:] - inside
    gain = inside.max(axis=0) + outside.max(axis=0) - total[:, -1].max() - 3 * (start > 0) - 3 * (end < bins)
    low, high = INLIER_RATIOS[inside.argmax(axis=0)], INLIER_RATIOS[outside.argmax(axis=0)]
    gain = np.where((low <= FALL * high) & (high >= ENOUGH_INLIER_RATIO), gain, 0)
    if gain[best := gain.argmax()] < FALL_NATS:
        return None
    return PoseChange(camera, bounds[start[best]], bounds[end[best]], leeway_s, gain[best], is_timed=False)


def _fall_at_jump(camera: GroundPoints, found: Agreement) -> PoseChange | None:
    """People who stand are too few to prove a fall, but a jump that it starts at does."""
    time_s, nats = BoxJumps.of(camera.estimate).sharpest()
    if nats < SURE_JUMP_NATS:
        return None
    early, late = (found.among(rows).inlier_ratio for rows in (found.time_s < time_s, found.time_s >= time_s))
    if min(early, late) > max(early, late) / 2 or max(early, late) < ENOUGH_INLIER_RATIO:
        return None
    return PoseChange(camera, *_side(time_s, late < early), JUMP_LEEWAY_S, nats, is_timed=True)


def _slight_changes(camera: GroundPoints, found: Agreement, cameras: Sequence[GroundPoints]) -> Iterator[PoseChange]:
    estimate, neighbours = camera.estimate, found.neighbours(cameras)
    jump_s, nats = BoxJumps.of(estimate).sharpest()
    for time_s, leeway_s in [(jump_s, JUMP_LEEWAY_S)] if nats > LIKELY_JUMP_NATS else _change_in_matches(found):
        own_s = float(estimate.own_time(np.array(time_s)))
        parts = estimate.tracklets.between(-np.inf, own_s), estimate.tracklets.between(own_s, np.inf)
        if all(map(len, parts)):
            poses, gains = zip(*(_fit_rotation(estimate.during(part), neighbours) for part in parts), strict=True)
            if sum(gains) > ROTATION_NATS and degrees_between(*poses) > SLIGHTEST_DEG:
                wrong_s = _side(time_s, time_s > float(np.median(found.time_s)))
                yield PoseChange(camera, *wrong_s, leeway_s, sum(gains), is_timed=True)


def _fit_rotation(estimate: Estimate, neighbours: Sequence[Estimate]) -> tuple[Array, float]:
    """The rotated pose, and the nats that it gains."""
    instants = Instants.shared_by([estimate], BOXES // 2)
    loose = estimate.freeing([unknown.TILT_X, unknown.TILT_Y, unknown.HEADING])
    camera, *others = (GroundPoints.of(each, instants) for each in [loose, *neighbours])
    free = np.zeros((1 + len(others), UNKNOWNS), bool)
    free[0] = True
    rotated = associate_and_adjust([camera, *others], free, (0.6, 0.3, 0.12))[0][0]
    before, after = (Agreement.of(each, others).overall.evidence for each in (camera, rotated))
    return rotated.estimate.pose, after - before


def _side(time_s: float, later: bool) -> tuple[float, float]:
    return (time_s, np.inf) if later else (-np.inf, time_s)


def _bins(found: Agreement, bins: int = BINS) -> tuple[Array, Array, float]:
    """Their bounds, each row's bin, and how far off a bound may be."""
    bounds = np.quantile(found.time_s, np.linspace(0, 1, bins + 1))
    leeway_s = float(max(2 * np.median(np.diff(bounds)), 2.0))
    bounds[0], bounds[-1] = -np.inf, np.inf
    return bounds, np.searchsorted(bounds, found.time_s, "right") - 1, leeway_s


def _change_in_matches(found: Agreement) -> list[tuple[float, float]]:
    """The time, with its leeway, after which the matches lie to one side or become fewer; if there is one."""
    bounds, bin_of, leeway_s = _bins(found)
    matched = np.isfinite(found.bearing_error_deg)
    filled = np.flatnonzero(np.bincount(bin_of[matched], minlength=1) >= 3)
    errors = (
        (np.array([np.median(each[matched & (bin_of == index)]) for index in filled]), filled, SLIGHTEST_DEG / 2)
        for each in (found.bearing_error_deg, found.tilt_error_deg)
    )
    shares = np.bincount(bin_of, matched, BINS) / (np.bincount(bin_of, found.visibility, BINS) + 1)
    changes = [
        (sureness, bounds[bins[split]])
        for values, bins, least in (*errors, (shares, np.arange(BINS), shares.max() / 4))
        for split in range(4, len(values) - 3)
        if (sureness := _standard_errors(values[:split], values[split:], least)) > WORTH_A_FIT
    ]
    return [(float(max(changes)[1]), leeway_s)] if changes else []


def _standard_errors(early: Array, late: Array, least: float) -> float:
    change = abs(early.mean() - late.mean())
    return float((change > least) * change / np.sqrt(early.var() / len(late) + late.var() / len(early) + 1e-9))
