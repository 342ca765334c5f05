"""Fusion and tracking of a whole recording, with hindsight."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from birdsight.association.people import INDEPENDENT_S
from birdsight.core import Array, Rig, Sightings, Tracks
from birdsight.fusion.cues import LESSON_S, Cues, can_teach
from birdsight.fusion.fuser import Fused, Fuser
from birdsight.fusion.looks import LookModel
from birdsight.fusion.schedule import Schedule, schedule
from birdsight.fusion.viewpoints import Viewpoints
from birdsight.mapper import Mapper
from birdsight.tracking.hindsight import Hindsight
from birdsight.tracking.online import Tracker
from birdsight.tracking.output import check_area, join_tracks, within
from birdsight.tracking.points import follow_points, point_fixes

PEAK_SHARPNESS = 3.0  # the focal loss trains scores to be about this many times too timid, in log odds
SUREST_PEAK = 4.0  # in log odds
FACING_TRUST = 0.5  # a model is surer of headings on the instants that it learnt from than it should be elsewhere


class Views(NamedTuple):
    """What the cameras show of a scene model's peaks: one row for each peak in each picture."""

    peak: Array  # counted through all instants
    camera: Array
    appearance: Array
    shown: Array  # the share that is neither cut nor hidden


def track_recording(sightings: Sightings, rig: Rig, *, online: bool = False, area: Array | None = None) -> Tracks:
    """`area` is an (N, 2) polygon in metres; people outside it are left out."""
    if online:
        return Mapper(rig, area=area).update(sightings)
    area, plan, cues = check_area(area), schedule(sightings, Viewpoints(rig), causal=False), Cues()
    if not len(plan.shots.rows):
        return join_tracks([])
    fused, hindsight = look_back(plan, cues)
    cues.add_facing(fused, plan.shots)
    return within(hindsight.tracks(), area)


def track_peaks(
    times_s: Array, found: Sequence[Array], views: Views, threshold: float, *, online: bool, area: Array | None
) -> Tracks:
    """From a scene model's PEAK records of each instant. One whose score is `threshold` has even odds."""
    peaks, instant = np.concatenate(found), np.repeat(np.arange(len(found)), [len(each) for each in found])
    if not len(peaks):
        return join_tracks([])
    odds = peaks["score"] / (1 - peaks["score"] + 1e-9) * (1 - threshold) / threshold
    fixes = point_fixes(peaks["xy_m"], np.minimum(PEAK_SHARPNESS * np.log(odds), SUREST_PEAK))
    fixes["facing"][:, 0] = FACING_TRUST * peaks["facing"]
    draft = follow_points(times_s, instant, fixes, peaks["motion_m"], online)
    if isinstance(draft, Tracks):
        return within(draft, area)
    person, weight = draft.labels(LESSON_S)[0][views.peak], views.shown**3
    if (use := (person >= 0) & (weight > 0)).any():
        looks = LookModel(views.appearance.shape[1])
        looks.learn(views.appearance[use], views.camera[use], person[use], weight[use])
        looks.describe(fixes, views.appearance, views.camera, views.peak, weight)
        draft.habits["look_spread"] = looks.spread
    return within(Hindsight(times_s, instant, fixes, draft.path, draft.habits).tracks(), area)


def look_back(plan: Schedule, cues: Cues) -> tuple[Fused, Hindsight]:
    """Tracks online and links the result. Then fuses again, with both sides of each instant and all that was learnt."""
    fuser = Fuser()
    fused, draft = _first_pass(plan, fuser)
    if can_teach(plan.shots.sightings):
        cues.note(fused, plan.shots, *draft.labels(LESSON_S))
        cues.learn()
        draft.habits["look_spread"] = cues.look_spread
    fused, instant, key = _second_pass(plan, fuser, draft)
    cues.add_looks(fused, plan.shots)
    return fused, Hindsight(plan.times_s, instant, fused.fixes, key, draft.habits)


def _first_pass(plan: Schedule, fuser: Fuser) -> tuple[Fused, Hindsight]:
    tracker, parts, keys = Tracker(), [], []
    for time_s, shots in plan:
        expected = tracker.expect(time_s)
        parts.append(fuser.fuse(shots, expected, tracker.newcomers_per_m2, tracker.news))
        track = tracker.update(parts[-1].fixes, expected, fuser.stature_m)
        keys.append(tracker.tracks["key"][track])
    fused, instant = Fused.concatenate(parts)
    return fused, Hindsight(plan.times_s, instant, fused.fixes, np.concatenate(keys), tracker.habits, sweeps=1)


def _second_pass(plan: Schedule, fuser: Fuser, draft: Hindsight) -> tuple[Fused, Array, Array]:
    """The new fixes, with the instant of each, and the draft's path that it grew from or a number of its own."""
    expected, path, bounds = draft.expectations()
    news, parts = np.minimum(np.diff(plan.times_s, prepend=-np.inf) / INDEPENDENT_S, 1.0), []
    for now, (_, shots) in enumerate(plan):
        parts.append(fuser.fuse(shots, expected[bounds[now] : bounds[now + 1]], draft.newcomers_per_m2[now], news[now]))
    fused, instant = Fused.concatenate(parts)
    key, awaited = -1 - np.arange(len(instant)), fused.expectation >= 0
    key[awaited] = path[(bounds[instant] + fused.expectation)[awaited]]
    return fused, instant, key
