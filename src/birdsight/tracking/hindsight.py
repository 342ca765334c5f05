"""A whole recording's people, once its fixes have been linked.

Where the person of each path is at every instant, from both sides of it.
"""

import numpy as np

from birdsight.core import Array, Tracks
from birdsight.measurement import CROWD_PER_M2, EXPECTED, INDEPENDENT_S, kernel, variable
from birdsight.tracking.gating import weigh_modes
from birdsight.tracking.heading import turn_paths
from birdsight.tracking.kalman import WORK, foresee, meet, predict, usual_agility
from birdsight.tracking.linking import LONGEST_GAP_S, Paths, identify, link, path_numbers
from birdsight.tracking.online import describe
from birdsight.tracking.output import make_tracks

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


MARGIN_S = 1.1  # beyond a path's ends, where its person is still looked for
SUREST_MARGIN = 1.0  # in log odds
PRIOR_STAYS = 2


class Hindsight:
    """`key` (N,) is a first guess at which fixes are one person, and `sweeps` how often it is gone over."""

    def __init__(
        self, times_s: Array, instant: Array, fixes: Array, key: Array, habits: Array, sweeps: int = 2
    ) -> None:
        self.habits = habits
        self.paths = link(times_s, instant, fixes, key, habits, sweeps)
        self.path = path_numbers(self.paths.neighbour)
        log_odds = self.paths.beliefs["log_odds"][1] + self.paths.openings[0] + np.log(CROWD_PER_M2)
        self.real = log_odds[self.path] > 0
        steps_s = np.maximum(np.diff(times_s, prepend=-np.inf), INDEPENDENT_S)
        self.newcomers_per_m2 = CROWD_PER_M2 * -np.expm1(-steps_s / habits["stay_s"][0])

        ends = self.real & (self.paths.neighbour[1] < 0)
        stayed_s = np.sum(times_s[instant[ends]] - times_s[instant[self.path[ends]]])
        left = np.count_nonzero(ends & (instant < len(times_s) - 1))
        habits["stay_s"] = (PRIOR_STAYS * habits["stay_s"] + stayed_s) / (PRIOR_STAYS + left)

    def expectations(self) -> tuple[Array, Array, Array]:
        """Where the other instants put everybody: EXPECTED records, the path of each, and (T + 1,) their bounds."""
        steps = steps_of(self.paths, self.real, MARGIN_S)
        expected = smooth(self.paths, steps, self.habits, own_fix=False)
        between = (steps["early"] >= 0) & (steps["late"] >= 0)
        expected["log_odds"] = np.where(between, 30.0, SUREST_MARGIN)
        expected["walked"] = np.bincount(self.path, self.paths.beliefs["walked"].max(axis=0))[steps["path"]] > 0
        return expected, steps["path"], np.searchsorted(steps["instant"], np.arange(len(self.paths.times_s) + 1))

    def labels(self, trusted_s: float) -> tuple[Array, Array]:
        """(N,) a number for each stretch of a path that lasts `trusted_s`, or -1; and velocities as x + iy, or 0."""
        times_s = self.paths.times_s
        stretch = ((times_s - times_s[0]) // trusted_s).astype(np.int64)[self.paths.instant]
        steps = steps_of(self.paths, self.real)
        steps = steps[steps["fix"] >= 0]
        velocity = np.zeros(len(self.path), complex)
        velocity[steps["fix"]] = smooth(self.paths, steps, self.habits, own_fix=True)["velocity"] @ (1, 1j)
        return np.where(self.real, self.path + len(self.path) * stretch, -1), velocity

    def tracks(self, *, walking: bool = True) -> Tracks:
        """Without `walking`, headings come from the fixes' evidence alone."""
        ids = identify(self.paths, self.real, self.habits)
        paths = _bridged(self.paths, ids)
        steps = steps_of(paths, self.real)
        places, ids = smooth(paths, steps, self.habits, own_fix=True), ids[steps["path"]]
        order = np.argsort(steps["path"], kind="stable")
        heading_deg = turn_paths(steps, places, order, paths.times_s, paths.fixes, float(walking))
        # Where one path hands a person over to the next, the better placed of the two speaks.
        doubt_m2 = places["covariance"][:, 0, 0] + places["covariance"][:, 1, 1]
        rows = np.lexsort((doubt_m2, ids, steps["instant"]))
        rows = rows[(np.diff(ids[rows], prepend=0) != 0) | (np.diff(steps["instant"][rows], prepend=-1) != 0)]
        time_s, xy_m = paths.times_s[steps["instant"][rows]], places["mean"][rows, :2]
        return make_tracks(time_s, ids[rows], xy_m, heading_deg[rows], places["velocity"][rows])


def _bridged(paths: Paths, ids: Array) -> Paths:
    """With links over the short gaps between paths that turned out to be one person's."""
    order = np.argsort(ids, kind="stable")
    early, late, neighbour = order[:-1], order[1:], paths.neighbour.copy()
    gap_s = np.diff(paths.times_s[paths.instant[order]])
    loose = (ids[early] > 0) & (ids[early] == ids[late]) & (neighbour[1, early] < 0) & (neighbour[0, late] < 0)
    short = loose & (gap_s > 0) & (gap_s < LONGEST_GAP_S)
    neighbour[1, early[short]], neighbour[0, late[short]] = late[short], early[short]
    return paths._replace(neighbour=neighbour)
