"""Tracks from another detector's floor points."""

import math

import numpy as np

from birdsight.association.people import CROWD_PER_M2, FIX
from birdsight.core import ASSUMED_STATURE_M, Array, Tracks
from birdsight.core.arrays import run_starts
from birdsight.tracking.hindsight import Hindsight
from birdsight.tracking.online import Tracker
from birdsight.tracking.output import check_area, join_tracks, within

POINT_NOISE_M = 0.04  # the least; the tracker learns how much more there is
POINT_FOUND = 0.9  # the share of people that such a detector finds
POINT_ODDS = 5.0  # that a point is somebody


def track_points(time_s: Array, xy_m: Array, *, online: bool = False, area: Array | None = None) -> Tracks:
    """A row with no place marks an instant with nobody."""
    area, xy_m = check_area(area), np.asarray(xy_m, float).reshape(-1, 2)
    times_s, instant = np.unique(np.asarray(time_s, float), return_inverse=True)
    rows = np.unique(np.column_stack([instant, xy_m])[np.isfinite(xy_m).all(axis=1)], axis=0)
    if not len(rows):
        return join_tracks([])
    instant, fixes = rows[:, 0].astype(np.int64), _fixes(rows[:, 1:])
    tracker, people, keys = Tracker(), [], []
    for now_s, present in zip(times_s.tolist(), np.split(fixes, run_starts(instant, len(times_s))[1:-1]), strict=True):
        expected = tracker.expect(now_s)
        expected["log_unseen"] = math.log(1 - POINT_FOUND)
        track = tracker.update(present, expected, ASSUMED_STATURE_M)
        keys.append(tracker.tracks["key"][track])
        if online:
            people.append(tracker.people(present))
    if online:
        return within(join_tracks(people), area)
    draft = Hindsight(times_s, instant, fixes, np.concatenate(keys), tracker.habits)
    return within(Hindsight(times_s, instant, fixes, draft.path, draft.habits).tracks(), area)


def _fixes(xy_m: Array) -> Array:
    """Points say nothing of stature."""
    fixes = np.zeros(len(xy_m), FIX)
    fixes["mean"][:, :2], fixes["mean"][:, 2] = xy_m, ASSUMED_STATURE_M
    fixes["covariance"] = np.diag([POINT_NOISE_M**2, POINT_NOISE_M**2, 1e4])
    fixes["log_evidence"] = math.log(POINT_FOUND * POINT_ODDS / CROWD_PER_M2)
    fixes["log_unseen"], fixes["views"] = math.log(1 - POINT_FOUND), 2
    return fixes
