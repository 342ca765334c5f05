"""Tracks from floor points: another detector's, or a scene model's.

Ids for people who were placed at each instant alone. Their places and headings stay as they are.
"""

import math
from collections.abc import Iterable

import numpy as np
from scipy.optimize import linear_sum_assignment

from birdsight.core import ASSUMED_STATURE_M, Array, Tracks, run_starts
from birdsight.measurement import CROWD_PER_M2, FIX
from birdsight.tracking.hindsight import Hindsight
from birdsight.tracking.kalman import VX
from birdsight.tracking.online import Tracker
from birdsight.tracking.output import check_area, join_tracks, within

POINT_NOISE_M = 0.04  # the least; the tracker learns how much more there is
POINT_FOUND = 0.9  # the share of people that such a detector finds
POINT_ODDS = 5.0  # that a point is somebody
CAME_FROM_M = 0.3  # a point that says it came from this near to a track is that track's
MOTION_NOISE_M = 0.2  # of what a point says of its last step


def track_points(time_s: Array, xy_m: Array, *, online: bool = False, area: Array | None = None) -> Tracks:
    """A row with no place marks an instant with nobody."""
    area, xy_m = check_area(area), np.asarray(xy_m, float).reshape(-1, 2)
    times_s, instant = np.unique(np.asarray(time_s, float), return_inverse=True)
    rows = np.unique(np.column_stack([instant, xy_m])[np.isfinite(xy_m).all(axis=1)], axis=0)
    if not len(rows):
        return join_tracks([])
    instant, fixes = rows[:, 0].astype(np.int64), point_fixes(rows[:, 1:], math.log(POINT_ODDS))
    tracker, people, keys, starts = Tracker(), [], [], run_starts(instant, len(times_s))
    for index, now_s in enumerate(times_s.tolist()):
        own = fixes[starts[index] : starts[index + 1]]
        track = follow_instant(tracker, now_s, own)
        keys.append(tracker.tracks["key"][track])
        if online:
            people.append(tracker.people(own))
    if online:
        return within(join_tracks(people), area)
    draft = Hindsight(times_s, instant, fixes, np.concatenate(keys), tracker.habits)
    return within(Hindsight(times_s, instant, fixes, draft.path, draft.habits).tracks(), area)


def follow_instant(tracker: Tracker, time_s: float, fixes: Array, motion_m: Array | None = None) -> Array:
    """Each fix's track. `motion_m` (N, 2) leads to each point's place at the instant before."""
    if motion_m is not None:
        _steer(tracker, fixes["mean"][:, :2], motion_m, time_s)
    expected = tracker.expect(time_s)
    expected["log_unseen"] = math.log(1 - POINT_FOUND)
    return tracker.update(fixes, expected, ASSUMED_STATURE_M)


def point_fixes(xy_m: Array, log_odds: Array | float) -> Array:
    """Points say nothing of stature."""
    fixes = np.zeros(len(xy_m), FIX)
    fixes["mean"][:, :2], fixes["mean"][:, 2] = xy_m, ASSUMED_STATURE_M
    fixes["covariance"] = np.diag([POINT_NOISE_M**2, POINT_NOISE_M**2, 1e4])
    fixes["log_evidence"] = math.log(POINT_FOUND / CROWD_PER_M2) + log_odds
    fixes["log_unseen"], fixes["views"] = math.log(1 - POINT_FOUND), 2
    return fixes


def _steer(tracker: Tracker, xy_m: Array, motion_m: Array, now_s: float) -> None:
    """A point's motion measures the velocity of the track that it came from, before that track is carried forward."""
    beliefs, step_s = tracker.tracks["belief"], now_s - tracker.time_s
    mean, covariance = beliefs["state"]["mean"], beliefs["state"]["covariance"]
    near = np.linalg.norm(mean[:, None, :2] - (xy_m + motion_m), axis=2) < CAME_FROM_M
    near &= (beliefs["time_s"] == tracker.time_s)[:, None]
    track, point = np.nonzero(near & (near.sum(axis=0) == 1) & (near.sum(axis=1, keepdims=True) == 1))
    own = covariance[track]
    gain = own[:, :, VX:] @ np.linalg.inv(own[:, VX:, VX:] + np.eye(2) * (MOTION_NOISE_M / step_s) ** 2)
    mean[track] += (gain @ (-motion_m[point] / step_s - mean[track, VX:])[..., None])[..., 0]
    covariance[track] -= gain @ own[:, VX:]


ERRS_BY_M = 1.0  # from one instant to the next
BRISK_M_S = 1.8
LONGEST_STEP_S = 1.5  # after this, anybody could be anybody


def link_nearest(instants: Iterable[tuple[float, Array, Array]]) -> Tracks:
    """From times, and complex directions and places. Each person takes the id of a near one of the instant before."""
    parts, count, before_s = [], 0, -np.inf
    before_m, before = np.empty(0, complex), np.empty(0, np.int64)
    for time_s, direction, place_m in instants:
        ids = np.full(len(place_m), -1)
        if time_s - before_s <= LONGEST_STEP_S:
            reach_m = ERRS_BY_M + BRISK_M_S * (time_s - before_s)
            apart_m = np.minimum(np.abs(place_m[:, None] - before_m), reach_m)
            rows, columns = linear_sum_assignment(apart_m)
            ids[rows] = np.where(apart_m[rows, columns] < reach_m, before[columns], -1)
        new = np.flatnonzero(ids < 0)
        ids[new], count = count + 1 + np.arange(len(new)), count + len(new)
        xy_m, heading_deg = np.column_stack([place_m.real, place_m.imag]), np.angle(direction, deg=True)
        now = Tracks(np.full(len(ids), time_s), ids, xy_m.astype(float), heading_deg, np.full(len(ids), np.nan))
        parts.append(now[np.argsort(ids)])
        before_s, before_m, before = time_s, place_m.astype(complex), ids
    return join_tracks(parts)
