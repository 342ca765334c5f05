"""The clock offsets of moving cameras, by cross-correlation of the people on their own maps.

For each lag, map merging scores a few stretches of one camera's people against those of the cameras whose clocks are
known. The timestamps stand unless another lag is clearly better. The factor graph then refines what was found.
"""

import numpy as np

from birdsight.core import Array
from birdsight.registration.moving.ekf_slam import CARRIED_DRIFT_M_S, MERGE_SCORE, EkfSlam
from birdsight.registration.moving.map_merging import TICK_S, History, align

SAMPLE_S = 180.0  # of the recording, which bounds the cost
NEAR_S, FARTHEST_S = 1.0, 30.0  # the farther lags are tried only if the near ones show nothing
CARRIED_STRETCHES, FREE_STRETCHES = (4, 20.0), (4, 2.0)  # how many, and how long to either side
SURE, MARGIN = 2 * MERGE_SCORE, 8.0  # nats; tuned on simulated robots


def clock_offsets_s(slam: EkfSlam, cameras: list[int]) -> dict[int, float]:
    """What to add to those cameras' times, from a filter in which each kept its own map and all of its history."""
    numbers = np.arange(len(slam.map_of))
    known = [slam.is_fixed] * bool(slam.is_fixed.any()) + [
        numbers == each for each in slam.paths if each not in cameras
    ]
    known = known or [numbers == cameras[0]]
    histories, offsets_s = [slam.history.of(each) for each in known], {}
    waiting = [camera for camera in cameras if not known[0][camera]]
    for reach_s in (NEAR_S, FARTHEST_S):
        for camera in list(waiting):
            own, lags = numbers == camera, np.arange(-round(reach_s / TICK_S), round(reach_s / TICK_S) + 1)
            scores = np.zeros(len(lags))
            for theirs, history in zip(known, histories, strict=True):
                scores += _scores(slam.history.of(own), history, lags, slam.drift_m_s(own, theirs))
                best = int(scores.argmax())
                rivals = scores[abs(lags - lags[best]) * TICK_S >= NEAR_S + (reach_s > NEAR_S)].max(initial=0)
                if scores[best] > max(SURE, rivals + MARGIN) and 0 < best < len(lags) - 1:
                    lag = int(lags[best]) if scores[best] > scores[lags == 0][0] + MARGIN / 2 else 0
                    before, peak, after = scores[best - 1 : best + 2]
                    finer = (after - before) / (4 * peak - 2 * (before + after)) if lag else 0
                    offsets_s[camera], known = TICK_S * float(lag + finer), [*known, own]
                    histories = [*histories, slam.history.of(own).delayed(lag)]
                    waiting.remove(camera)
                    break
    return offsets_s


def _scores(ours: History, theirs: History, lags: Array, drift_m_s: float) -> Array:
    count, half_s = CARRIED_STRETCHES if drift_m_s == CARRIED_DRIFT_M_S else FREE_STRETCHES
    half, scores = half_s / TICK_S, np.zeros(len(lags))
    stretches, people = np.unique(ours.people["tick"] // (2 * half), return_counts=True)
    for middle in (2 * stretches[np.argsort(-people)[:count]] + 1) * half:
        own = ours.between(middle - half, middle + half)
        for index, lag in enumerate(lags.tolist()):
            others = theirs.between(middle + lag - half, middle + lag + half)
            if found := align(own.delayed(lag), others, middle + lag, own.people["place"].mean(), drift_m_s):
                scores[index] += np.logaddexp(found.score, 0)
    return scores
