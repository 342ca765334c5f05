"""A whole recording's people, once its fixes have been linked."""

import numpy as np

from birdsight.association.people import CROWD_PER_M2, INDEPENDENT_S
from birdsight.core import Array, Tracks
from birdsight.tracking.heading import turn_paths
from birdsight.tracking.identities import identify
from birdsight.tracking.linking import LONGEST_GAP_S, Paths, link, path_numbers
from birdsight.tracking.output import make_tracks
from birdsight.tracking.smoothing import smooth, steps_of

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
