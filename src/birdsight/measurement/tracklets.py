"""2D tracklets: links one camera's boxes from frame to frame, where nothing is known of the camera yet.

A constant-velocity (alpha-beta) filter predicts each box, and mutual nearest neighbours within a χ² gate are linked.
"""

import math

import numpy as np

from birdsight.core import Array
from birdsight.measurement.jit import kernel

GATE = 14.0  # the 99.7 % quantile of χ² with three degrees of freedom

# Tuned. A box's innovation sideways, up and down, and in size, in statures: at once, and then for each second.
JITTER = (0.05, 0.04, 0.10)
UNKNOWN_MOTION = (0.55, 0.25, 0.15)
KNOWN_MOTION = (0.25, 0.12, 0.12)
MISSED_COST = 5.0  # for each second in which a tracklet had no box
VELOCITY_MEMORY_S = 0.4


def link_boxes(frame_time_s: Array, frame_starts: Array, boxes: Array, longest_gap_s: float) -> Array:
    """(N,) each box's tracklet, named by its first box. Frame f holds boxes `frame_starts[f]:frame_starts[f + 1]`."""
    width, height = boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1]
    size = np.maximum(np.maximum(width, height), 1.0)
    # The top stays put when somebody's legs are hidden; the bottom does not.
    state = np.column_stack([boxes[:, 0] + width / 2, boxes[:, 1], np.log(size)])
    time_s = np.repeat(frame_time_s, np.diff(frame_starts))
    oldest = frame_starts[np.searchsorted(frame_time_s, frame_time_s - longest_gap_s)]
    tracklet = np.arange(len(boxes))
    _link(time_s, frame_starts, oldest, state, size, tracklet)
    return tracklet


@kernel
def _link(time_s: Array, starts: Array, oldest: Array, state: Array, size: Array, tracklet: Array) -> None:
    count = len(time_s)
    velocity, continued = np.zeros((count, 3)), np.zeros(count, np.int64)
    best_cost, best_box = np.zeros(count), np.zeros(count, np.int64)
    claim = np.zeros(count)
    for frame in range(len(oldest)):
        first, last = starts[frame], starts[frame + 1]
        linking = last > first
        while linking:  # each round links the pairs that are each other's best
            linking = False
            for new in range(first, last):
                claim[new] = 1e9
            for old in range(oldest[frame], first):
                best_box[old], best_cost[old] = -1, 1e9
                if continued[old]:
                    continue
                gap = time_s[first] - time_s[old]
                motion = UNKNOWN_MOTION if tracklet[old] == old else KNOWN_MOTION
                sx, sy, ss = JITTER[0] + motion[0] * gap, JITTER[1] + motion[1] * gap, JITTER[2] + motion[2] * gap
                vagueness = 2 * math.log(sx * sy * ss) + MISSED_COST * gap
                for new in range(first, last):
                    chi2 = ((state[new, 0] - state[old, 0] - gap * velocity[old, 0]) / (sx * size[old])) ** 2
                    if chi2 > GATE or tracklet[new] != new:
                        continue
                    chi2 += ((state[new, 1] - state[old, 1] - gap * velocity[old, 1]) / (sy * size[old])) ** 2
                    chi2 += min(((state[new, 2] - state[old, 2]) / ss) ** 2, 0.7 * GATE)
                    if chi2 < GATE:
                        claim[new] = min(claim[new], chi2 + vagueness)
                        if chi2 + vagueness < best_cost[old]:
                            best_cost[old], best_box[old] = chi2 + vagueness, new
            for old in range(oldest[frame], first):
                new = best_box[old]
                if new >= 0 and tracklet[new] == new and best_cost[old] <= claim[new] + 1e-9:
                    gap = time_s[new] - time_s[old]
                    trust = gap / (gap + (0.1 if tracklet[old] == old else VELOCITY_MEMORY_S))
                    for axis in range(2):
                        step = (state[new, axis] - state[old, axis]) / gap
                        velocity[new, axis] = velocity[old, axis] + trust * (step - velocity[old, axis])
                    tracklet[new], continued[old], linking = tracklet[old], 1, True
