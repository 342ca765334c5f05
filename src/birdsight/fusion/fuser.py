"""One instant's boxes, and the people who are expected, become fixes.

From an instant's candidates to the fixes that tracking gets.
"""

from typing import NamedTuple

import numpy as np

from birdsight.core import ASSUMED_STATURE_M, Array
from birdsight.fusion.association import FARTHEST_MERGE_M, deal, list_boxes, log_crush, merge, seed
from birdsight.fusion.factors import add, clear, settle, solve, stranger
from birdsight.fusion.schedule import Shots
from birdsight.fusion.scoring import appraise, learn, new_manners
from birdsight.fusion.sensor_model import BOX, CANDIDATE, FACTOR, OUTLINE, WORK, Instant, Lore, grown_table
from birdsight.fusion.visibility import survey
from birdsight.measurement import FIX, STATURE_SPREAD, Assignment, Lifted, Record, inner, invert_symmetric, kernel, lift

HOPELESS_LOG_EVIDENCE = -4.0
ANYWHERE_M = 30.0  # a spread that says nothing, but keeps the fit of a lone box regular


@kernel
def conclude(
    instant: Instant, expected: Array, stature_m: float, fixes: Array, expectation: Array, fix_of: Array, works: Array
) -> int:
    """Each candidate's fix: what its boxes say, without what was expected. Returns their number."""
    work, count = works[0], 0
    for index in range(len(instant.candidates)):
        candidate, fix = instant.candidates[index], fixes[min(count, len(fixes) - 1)]
        if candidate.expected:
            expected[index].log_unseen = candidate.log_unseen
        if candidate.views == 0:
            continue
        clear(work.factor)
        row, views = candidate.box, 0
        while row >= 0:
            views += not instant.boxes[row].nested
            add(work.factor, instant.boxes[row].factor, 1.0)
            row = instant.boxes[row].sibling
        stranger(work.rest, ANYWHERE_M, stature_m - candidate.anchor[2], STATURE_SPREAD * stature_m, 1.0)
        add(work.rest, work.factor, 1.0)
        evidence = solve(work.rest, work.after) + candidate.log_turnout
        if candidate.neighbour >= 0:
            neighbour = instant.candidates[candidate.neighbour]
            if neighbour.views > 0 and neighbour.log_odds > candidate.log_odds:
                evidence += log_crush(candidate, neighbour)
        if evidence < HOPELESS_LOG_EVIDENCE:
            continue
        stranger(work.rest, ANYWHERE_M, stature_m - candidate.anchor[2], stature_m, 1.0)
        add(work.rest, work.factor, 1.0)
        solve(work.rest, work.after)
        for i in range(3):
            fix.mean[i] = candidate.anchor[i] + work.after.mean[i]
            for j in range(3):
                fix.covariance[i, j] = work.after.covariance[i, j]
        fix.log_evidence, fix.log_unseen, fix.views = evidence, candidate.log_unseen, views
        expectation[count], row = index if candidate.expected else -1, candidate.box
        while row >= 0:
            fix_of[row], row = count, instant.boxes[row].sibling
        count += 1
    return count


ROUNDS = 2
WHOLE_BODY_MISFIT = 9.0  # χ² past which a box is taken to lack its feet
SUREST_EXPECTATION = 4.0  # in log odds
SLACK_M = 0.05  # added to an expected place, whose own errors repeat


class Fused(NamedTuple):
    fixes: Array  # (M,) FIX
    expectation: Array  # (M,) the expected person that each fix grew from, or -1
    fix: Array  # (N,) of each box, or -1
    shown: Array  # (N,) the share of its person that nobody hides

    @classmethod
    def concatenate(cls, parts: list["Fused"]) -> tuple["Fused", Array]:
        """Several instants as one, and (M,) the part that each fix is from."""
        offsets = np.cumsum([0, *(len(part.fixes) for part in parts)])
        fix = np.concatenate([part.fix for part in parts])
        fix += (fix >= 0) * np.repeat(offsets[:-1], [len(part.fix) for part in parts])
        fixes = np.frombuffer(bytearray().join(part.fixes.data for part in parts), FIX)  # far quicker for records
        expectation, shown = (np.concatenate(column) for column in zip(*((p[1], p[3]) for p in parts), strict=True))
        return cls(fixes, expectation, fix, shown), np.arange(len(parts)).repeat(np.diff(offsets))


class Fuser:
    """Fuses instants in any order, and learns about the cameras as it goes."""

    def __init__(self) -> None:
        table = np.zeros((1, 2), np.float32)
        self.lore = Lore(new_manners(0), table, np.array([ASSUMED_STATURE_M, 10.0]))
        self._work = np.zeros(1, WORK)

    @property
    def stature_m(self) -> float:
        return float(self.lore.stature[0])

    def rescale(self, factor: float) -> None:
        """After the map's metres have changed."""
        self.lore.stature[0] *= factor
        self.lore.manners["reach_m"] *= factor

    def _make_room(self, cameras: int) -> None:
        """For more cameras. What is known of the others is kept."""
        manners, table, stature = self.lore
        if cameras > len(manners):
            manners = np.concatenate([manners, new_manners(cameras - len(manners))])
            self.lore = Lore(manners, grown_table(table, cameras), stature)

    def fuse(self, shots: Shots, expected: Array, newcomers_per_m2: float, news: float) -> Fused:
        """`news` is the weight of this instant's lessons. Fills in `expected["log_unseen"]`."""
        self._make_room(int(shots.frames["camera"].max(initial=0)) + 1)
        boxes, room = len(shots.pixels), len(expected) + len(shots.pixels)
        instant = Instant(shots.frames, shots.views, shots.pixels, np.zeros(boxes, BOX), np.zeros(room, CANDIDATE))
        appraise(self.lore, instant, shots.scores, self._lifted(shots), newcomers_per_m2, self._work)
        _group(self.lore, instant, expected, newcomers_per_m2, news, self._work, Assignment.of(room, boxes))
        fixes, expectation, fix = np.zeros(boxes, FIX), np.empty(boxes, np.int64), np.full(boxes, -1)
        count = conclude(instant, expected, self.stature_m, fixes, expectation, fix, self._work)
        return Fused(fixes[:count].copy(), expectation[:count], fix, 1 - instant.boxes["hidden"])

    def _lifted(self, shots: Shots) -> Lifted:
        stature = self.stature_m, STATURE_SPREAD * self.stature_m
        lifted = lift(shots.views, shots.frame, shots.pixels, *stature)
        odd = np.flatnonzero(lifted.misfit > WHOLE_BODY_MISFIT)
        if len(odd):
            footless = lift(shots.views, shots.frame[odd], shots.pixels[odd], *stature, feet_hidden=True)
            lifted.mean[odd], lifted.covariance[odd] = footless.mean, footless.covariance
        return lifted


@inner
def _await(candidate: Record, expected: Record, work: Record) -> None:
    for i in range(3):
        candidate.anchor[i] = expected.mean[i]
        for j in range(3):
            work.after.covariance[i, j] = expected.covariance[i, j]
        work.after.covariance[i, i] += SLACK_M**2 if i < 2 else 0.02**2
    invert_symmetric(work.after.covariance, candidate.prior.information)
    candidate.prior.level = min(expected.log_odds, SUREST_EXPECTATION) - solve(candidate.prior, work.after)
    candidate.total, candidate.expected, candidate.walked = candidate.prior, 1, expected.walked
    candidate.velocity[0], candidate.velocity[1] = expected.velocity[0], expected.velocity[1]
    candidate.velocity_variance = expected.velocity_variance
    settle(candidate, work)


@kernel
def _group(
    lore: Lore, instant: Instant, expected: Array, newcomers: float, news: float, works: Array, assignment: Assignment
) -> None:
    """Deals and merges for some rounds. One more round only looks, and learns."""
    work, boxes, candidates = works[0], instant.boxes, instant.candidates
    size, free, used = len(candidates), len(expected), len(expected)
    places, flat = np.empty((3, size)), np.empty((8, size))
    all_outlines, factors = np.empty(size, OUTLINE), np.empty(len(boxes), FACTOR)
    for index in range(len(expected)):
        _await(candidates[index], expected[index], work)
    for round_ in range(ROUNDS + 1):
        for index in range(used):
            candidate = candidates[index]
            candidate.neighbour, candidate.neighbour_m2 = -1, FARTHEST_MERGE_M**2
            candidate.next_turnout = candidate.next_unseen = 0.0
            _mark(places, index, candidate)
        for turn in range(len(instant.frames)):
            frame = instant.frames[turn]
            outlines = all_outlines[: survey(lore, instant, turn, places, used, all_outlines, flat)]
            for index in range(len(outlines)):
                candidates[outlines[index].candidate].outline = index
            for row in range(frame.first, frame.end):
                index = candidates[boxes[row].owner].outline
                if index < len(outlines) and outlines[index].candidate == boxes[row].owner:
                    outlines[index].box = row
            if round_ < ROUNDS:
                deal(lore, instant, turn, outlines, work, assignment)
            else:
                learn(lore, instant, turn, outlines, news, work)
            for index in range(len(outlines)):
                outline = outlines[index]
                candidate, log_miss = candidates[outline.candidate], outline.log_miss
                candidate.next_unseen += log_miss
                candidate.next_turnout += log_miss if outline.box < 0 else outline.log_found
                if outline.box >= 0:
                    boxes[outline.box].log_miss, boxes[outline.box].hidden = log_miss, outline.hidden
                _mark(places, outline.candidate, candidate)
            for row in range(frame.first, frame.end if round_ < ROUNDS else frame.first):
                if boxes[row].owner < 0:
                    while candidates[free].views > 0:  # there is one for each box, so some are free
                        free = free + 1 if free + 1 < size else len(expected)
                    seed(candidates[free], boxes[row], lore.stature[0], newcomers, work)
                    _mark(places, free, candidates[free])
                    boxes[row].owner, used = free, max(used, free + 1)
        list_boxes(instant, used)
        for index in range(used):
            candidate = candidates[index]
            candidate.log_odds += candidate.next_turnout - candidate.log_turnout
            candidate.log_turnout, candidate.log_unseen = candidate.next_turnout, candidate.next_unseen
        for index in range(used if round_ < ROUNDS else 0):
            if candidates[index].neighbour >= 0:
                merge(lore, instant, index, work, factors)


@inner
def _mark(places: Array, index: int, candidate: Record) -> None:
    places[0, index], places[1, index] = candidate.mean[0], candidate.mean[1]
    places[2, index] = candidate.expected + candidate.views
