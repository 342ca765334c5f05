"""Where the person of each path is at every instant, from both sides of it."""

import numpy as np

from birdsight.association.compiled import kernel, variable
from birdsight.association.people import EXPECTED
from birdsight.core import Array
from birdsight.tracking.agreement import weigh_modes
from birdsight.tracking.beliefs import WORK, foresee, usual_agility
from birdsight.tracking.linking import Paths, path_numbers
from birdsight.tracking.motion import meet, predict
from birdsight.tracking.online import describe

# One person at one instant, between two fixes of a path.
STEP = np.dtype([("path", "i8"), ("instant", "i8"), ("early", "i8"), ("late", "i8"), ("fix", "i8")])


def steps_of(paths: Paths, keep: Array, margin_s: float = 0.0) -> Array:
    """The STEPs, by instant, of the paths whose fixes `keep` (N,) marks, and of a margin beyond their ends."""
    fix = np.flatnonzero(keep)
    before, after = paths.neighbour[:, fix]
    instant, time_s = paths.instant[fix], paths.times_s[paths.instant[fix]]
    first = np.where(before < 0, np.searchsorted(paths.times_s, time_s - margin_s), instant)
    end = np.where(after < 0, np.searchsorted(paths.times_s, time_s + margin_s, "right"), paths.instant[after])
    row = np.repeat(np.arange(len(fix)), end - first)
    at = np.arange(len(row)) - np.repeat(np.cumsum(end - first) - end, end - first)
    order = np.argsort(at, kind="stable")
    row, at = row[order], at[order]
    steps = np.empty(len(row), STEP)
    steps["path"], steps["instant"] = path_numbers(paths.neighbour)[fix[row]], at
    steps["early"] = np.where(at > instant[row], fix[row], before[row])
    steps["late"] = np.where(at < instant[row], fix[row], after[row])
    steps["fix"] = np.where(at == instant[row], fix[row], -1)
    return steps


def smooth(paths: Paths, steps: Array, habits: Array, *, own_fix: bool) -> Array:
    """An EXPECTED for each step, without its odds. Without `own_fix`, it is what the other instants alone say."""
    expected = np.zeros(len(steps), EXPECTED)
    _smooth(paths, steps, own_fix, expected, habits, np.zeros(1, WORK))
    return expected


@kernel
def _smooth(paths: Paths, steps: Array, own_fix: bool, expected: Array, habits: Array, works: Array) -> None:
    work = works[0]
    for row in range(len(steps)):
        step, time_s = steps[row], paths.times_s[steps[row].instant]
        alone = step.early < 0 and step.late < 0
        early = step.fix if step.fix >= 0 and (own_fix or alone) else step.early
        one = paths.beliefs[0, early] if early >= 0 else paths.beliefs[1, step.late]
        if early >= 0 and step.late >= 0:
            other, w = paths.beliefs[1, step.late], work.modes
            weigh_modes(one, other, habits[0], work)
            agility = usual_agility((w[0, 0], w[0, 1], w[0, 2]))
            predict(one.state, time_s - one.time_s, agility, work.ahead)
            predict(other.state, time_s - other.time_s, agility, work.other)
            meet(work.ahead, work.other, variable(5), work.gains)
        else:
            foresee(one, time_s, habits[0], work.ahead)
        describe(work.ahead, expected[row])
