"""The clock of a group that shares nobody, by cross-correlating who leaves one map with who enters the other.

A delay is a walk plus the clocks' offset. People who go both ways tell the two apart. One way alone shows only that
the timestamps cannot be right, if people would arrive before they left, or many minutes after.
"""

import numpy as np
from scipy.special import pdtrc

from birdsight.core import Array, Tracks

FARTHEST_S, WINDOW_S, BESIDE_S = 600.0, 2.0, 30.0  # the offsets searched; a peak's width; and its surroundings'
FALSE_PEAKS = 0.001  # the chance that two unrelated maps show one
ABSENT_S, LONGEST_WALK_S = 4.0, 60.0
USUAL_WALK_S, LEAST_OFFSET_S = 5.0, 3.0  # guesses: between two rooms; and what two directions differ by anyway
EQUAL = 0.7  # tuned: a peak with this share of the best one's excess is as good


def clock_offset_s(ours: Tracks, theirs: Tracks) -> float:
    """What the people say must be added to their times. It is 0 if the timestamps fit."""
    (we_enter_s, we_leave_s), (they_enter_s, they_leave_s) = _passages_s(ours), _passages_s(theirs)
    (there_s, there), (back_s, back) = _peak(we_leave_s, they_enter_s), _peak(they_leave_s, we_enter_s)
    best = max(there, back)
    if min(there, back) > EQUAL * best and 0 < there_s + back_s < 2 * LONGEST_WALK_S:
        return (back_s - there_s) / 2 if abs(back_s - there_s) > 2 * LEAST_OFFSET_S else 0.0
    if not best or any(
        -WINDOW_S < lag_s < LONGEST_WALK_S for lag_s, excess in ((there_s, there), (back_s, back)) if excess
    ):
        return 0.0
    return USUAL_WALK_S - there_s if there >= back else back_s - USUAL_WALK_S


def _passages_s(tracks: Tracks) -> tuple[Array, Array]:
    """Sorted: when people come into view and leave it, away from the recording's ends."""
    own = tracks[np.lexsort((tracks.time_s, tracks.id))]
    opens = (np.diff(own.id, prepend=-1) != 0) | (np.diff(own.time_s, prepend=0) > ABSENT_S)
    firsts_s, lasts_s = own.time_s[opens], own.time_s[np.roll(opens, -1)]
    stays = lasts_s > firsts_s + WINDOW_S
    firsts_s, lasts_s = np.sort(firsts_s[stays]), np.sort(lasts_s[stays])
    # Those who come or go together count once. The first to come and the last to go may be there all along.
    return firsts_s[1:][np.diff(firsts_s) > WINDOW_S], lasts_s[:-1][np.diff(lasts_s) > WINDOW_S]


def _peak(leave_s: Array, enter_s: Array) -> tuple[float, float]:
    """The delay that most pairs share, and how many more than by chance; or zeros."""
    if not (len(leave_s) and len(enter_s)):
        return 0.0, 0.0
    lags_s = np.sort(np.subtract.outer(enter_s, leave_s).ravel())
    tried_s = np.arange(-FARTHEST_S, FARTHEST_S, WINDOW_S / 4)
    found, around = (
        np.diff(np.searchsorted(lags_s, [tried_s - s / 2, tried_s + s / 2]), axis=0)[0] for s in (WINDOW_S, BESIDE_S)
    )
    expected = (around - found + 1) * WINDOW_S / (BESIDE_S - WINDOW_S)
    chance = pdtrc(np.maximum(found - 1, 0), expected)
    best = np.where(found > 0, chance, 1).argmin()
    excess = found - expected
    has_echo = excess[abs(tried_s - tried_s[best]) > 2 * WINDOW_S].max() > 0.9 * excess[best]
    if not found[best] or has_echo or chance[best] * 2 * FARTHEST_S / WINDOW_S > FALSE_PEAKS:
        return 0.0, 0.0
    return float(tried_s[best]), float(excess[best])
