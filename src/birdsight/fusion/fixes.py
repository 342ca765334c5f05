"""From an instant's candidates to the fixes that tracking gets."""

from birdsight.association.compiled import kernel
from birdsight.association.people import STATURE_SPREAD
from birdsight.core import Array
from birdsight.fusion.factors import add, clear, solve, stranger
from birdsight.fusion.grouping import log_crush
from birdsight.fusion.records import Instant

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
