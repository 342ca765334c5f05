"""Joining visits that one camera shows to be one person's, by following their head from picture to picture.

When somebody's legs are hidden or they sit down, a single view's range can jump by metres, and breaks their track. The
top of their box does not jump.
"""

import numpy as np

from birdsight.core import Array
from birdsight.fusion.false_tracks import Labelled
from birdsight.measurement import kernel, shared_area

# Tuned.
NEXT_S, SAME_HEAD, NESTED = 1.1, 0.4, 0.5  # the second is in widths of the narrower box, and the third a share of it
MOST_TOGETHER = 6  # instants in which both were detected


def same_people(whole: Labelled) -> Array:
    """For each visit, the first that it is joined with. Two that were both there for long are never joined."""
    (fused, seen, time_s, visit), count = whole, whole.visit.max(initial=-1) + 1
    person, box_s = np.arange(count), seen.sightings.frame_time_s[seen.sightings.frame[seen.rows]]
    rows = np.flatnonzero(whole.box_visit >= 0)
    rows = rows[np.lexsort((box_s[rows], fused.camera[rows]))]
    owner, is_lone = whole.box_visit[rows], fused.detections["cameras"][fused.detection_of[rows]] == 1
    after = _next_heads(seen.pixels[rows], box_s[rows], fused.camera[rows], owner, np.full(len(rows), -1))
    jumps = np.flatnonzero((after >= 0) & (is_lone | is_lone[after]) & (np.bincount(after + 1)[after + 1] == 1))
    pairs, votes = np.unique(np.sort([owner[jumps], owner[after[jumps]]], axis=0), axis=1, return_counts=True)
    order = np.argsort(visit, kind="stable")
    times_s = np.split(time_s[order], np.searchsorted(visit[order], np.arange(count)))[1:]
    for pair in pairs.T[np.argsort(-votes, kind="stable")]:
        one, other = np.sort(person[pair])
        both = len(np.intersect1d(times_s[one], times_s[other], assume_unique=True))
        if one != other and both <= min(MOST_TOGETHER, len(times_s[one]) / 2, len(times_s[other]) / 2):
            times_s[one], person[person == other] = np.union1d(times_s[one], times_s[other]), one
    return person


@kernel
def _next_heads(boxes: Array, time_s: Array, camera: Array, owner: Array, after: Array) -> Array:
    """For each box whose own visit has none soon after it, the one box that then has its head."""
    for row in range(len(boxes)):
        found = -1
        for other in range(row + 1, len(boxes)):
            if camera[other] != camera[row] or time_s[other] > time_s[row] + NEXT_S:
                break
            if found >= 0 and time_s[other] > time_s[found]:
                break
            if owner[other] == owner[row]:
                found = -1
                break
            width = min(boxes[row, 2] - boxes[row, 0], boxes[other, 2] - boxes[other, 0])
            across = abs(boxes[row, 0] + boxes[row, 2] - boxes[other, 0] - boxes[other, 2]) / 2
            is_near = max(across / 2, abs(boxes[row, 1] - boxes[other, 1])) < SAME_HEAD * width
            smaller = min(shared_area(boxes, row, row), shared_area(boxes, other, other))
            if time_s[other] > time_s[row] and is_near and shared_area(boxes, row, other) > NESTED * smaller:
                if found >= 0:
                    found = -1
                    break
                found = other
        after[row] = found
    return after
