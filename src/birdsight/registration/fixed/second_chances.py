"""Cameras that do not join as a whole: by pieces of their recordings, upside down, or in a mirror."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from birdsight.core import Array
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed.estimate import Estimate
from birdsight.registration.fixed.global_adjustment import MOST_SEGMENTS, Reconstruction
from birdsight.registration.fixed.ground_plane import GroundPoints, estimates_of, ground_points
from birdsight.registration.fixed.incremental import Candidate, IncrementalRegistration, Search
from birdsight.registration.fixed.pose_changes import likeliest_change
from birdsight.registration.fixed.single_view import single_view_fits, turned_over
from birdsight.registration.fixed.verification import ENOUGH_EVIDENCE, agreements

SHORT_PIECE_S = 30.0  # in which a clock that is 4 % off strays by little more than a stride


def register_loners(
    group: list[GroundPoints], candidates: Mapping[str, Candidate], loners: Collection[str]
) -> list[GroundPoints]:
    """The group with those that join it after all. The cheapest search goes first."""

    def left() -> list[str]:
        return sorted(set(loners) - {camera.name for camera in group})

    group = _register_flipped(group, candidates, left(), Search.GUESSED_CLOCKS)
    group = _register_pieces(group, candidates, left())
    return _register_flipped(group, candidates, left(), Search.ANY_CLOCK)


def _register_flipped(
    group: list[GroundPoints], candidates: Mapping[str, Candidate], loners: Sequence[str], widest: Search
) -> list[GroundPoints]:
    """A low camera that hangs upside down joins the group. So does a mirrored one, which is marked as such."""
    clock_guesses_s = {name: candidate.clock_guesses_s for name, candidate in candidates.items()}
    for name in loners:
        start = candidates[name].fits[0]
        for down in (True, False) if start.tracklets.has_walkers and start.free[unknown.Z] else ():
            flipped = replace(start, tracklets=start.tracklets.flipped(down), focal_cues=())
            if grown := _with_one_more(group, flipped, clock_guesses_s, widest):
                found, candidates[name].mirrored = grown[-1].estimate, not down
                found = turned_over(found, start.tracklets) if down else found
                group = [*grown[:-1], GroundPoints.of(found, grown[-1].instants)]
                break
    return group


def _register_pieces(
    group: list[GroundPoints], candidates: Mapping[str, Candidate], loners: Sequence[str]
) -> list[GroundPoints]:
    """A camera that was knocked midway, or whose clock is unsteady, joins no group. A piece of its recording does."""
    clock_guesses_s = {name: candidate.clock_guesses_s for name, candidate in candidates.items()}
    for name in loners:
        if candidates[name].best_evidence < ENOUGH_EVIDENCE or candidates[name].ambiguous:
            continue
        start = candidates[name].fits[0]
        whole, middle_s = start.tracklets, float(np.median(start.tracklets.time_s))
        busiest_s = whole.time_s[np.argsort(whole.time_s)]
        busiest_s = busiest_s[(np.searchsorted(busiest_s, busiest_s + SHORT_PIECE_S) - np.arange(len(whole))).argmax()]
        for span_s in ((-np.inf, middle_s), (middle_s, np.inf), (busiest_s, busiest_s + SHORT_PIECE_S)):
            if grown := _with_one_more(group, start.during(whole.between(*span_s)), clock_guesses_s):
                group = [*grown[:-1], GroundPoints.of(grown[-1].estimate.during(whole), grown[-1].instants)]
                break
    return group


def register_segments(model: Reconstruction) -> list[Estimate]:
    """The other poses of knocked cameras. Lenses, clocks and all other cameras stay as they are."""
    placed: list[Estimate] = []
    whole = {estimate.name: estimate for estimate in model.estimates}
    segments, budget = [each for each in model.segments if each.name in whole], MOST_SEGMENTS * len(model.segments)
    while segments and (budget := budget - 1) >= 0:
        segment = segments.pop()
        start = whole[segment.name].during(segment).freeing(unknown.MOUNT + unknown.PLACE + unknown.BOX_SHAPE)
        group = [replace(each, estimate=each.estimate.freeing([])) for each in model.cameras if each.name != start.name]
        clocks_s = {each.name: np.array([each.offset_s]) for each in [*estimates_of(group), start]}
        if grown := _with_one_more(group, start, clocks_s):
            cameras = ground_points(estimates_of(grown[::-1]))
            change = likeliest_change(cameras, agreements(cameras)[:1])
            kept, more = change.split(estimates_of(cameras[1:])) if change else (cameras[0].estimate, [])
            placed, segments = [*placed, kept], segments + more
    return placed


def _with_one_more(
    group: Sequence[GroundPoints],
    start: Estimate,
    clock_guesses_s: Mapping[str, Array],
    widest: Search = Search.OTHER_FOCALS,
) -> list[GroundPoints] | None:
    fits = {camera.name: [camera.estimate] for camera in group} | {start.name: single_view_fits(start)}
    registration = IncrementalRegistration(
        {name: Candidate(fits[name], clock_guesses_s[name]) for name in fits}, widest
    )
    grown = registration.grown(group, {start.name}) if fits[start.name] else []
    return grown if len(grown) > len(group) else None
