"""Visits that are nobody's: fixtures, twins and reflections. Each shows only over a whole visit, and so in hindsight.

A fixture, such as a tripod or a poster, looks the same all through the recording, as nobody who sits does. A twin is
made of second boxes on somebody, or of the views that disagree with the others about them. A reflection mirrors
somebody's winding path in a fixed line.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from birdsight.core import Array, box_iou, run_starts
from birdsight.fusion.fuser import Fused
from birdsight.fusion.schedule import FrameSet
from birdsight.measurement import FAST_M_S, kernel, shared_area

SAMPLES, EARLIER_BOXES = 24, 400  # of a visit, and of a camera to compare them with

# Tuned.
MOSTLY = 0.6  # of a visit's boxes or instants
LATER_S, SAME_BOX_IOU, FEWEST_ALIKE = 30.0, 0.8, 5
UNCHANGED, ALIKE = 0.07, 0.1  # between pose features, in RMS. Two views of one walker differ by 0.15
TWINS_M, NESTED, SAME_HEAD = 1.0, 0.8, 0.15  # the last is between two tops, in heights of the smaller box
STRAY_INSTANTS, STRAY_M, STRAY_S = 2, 4.0, 0.6
DOUBTFUL = 0.9  # a box with a lower score may be twice as far off, and still be a second one
FEWEST_MIRRORED, MIRROR_NOISE_M, WINDING_M = 8, 0.2, 0.35  # instants; and how far a path must stray from a steady one


class Labelled(NamedTuple):
    """A whole recording, with each detection's time and visit, or -1."""

    fused: Fused
    seen: FrameSet
    time_s: Array
    visit: Array

    @property
    def box_visit(self) -> Array:
        return np.asarray(np.append(self.visit, -1)[self.fused.detection_of])


def ghosts(whole: Labelled) -> Array:
    """A mask of the visits."""
    length = np.bincount(whole.visit + 1)[1:]
    if not len(length):
        return np.zeros(0, bool)
    return np.asarray(_fixtures(whole, len(length)) | _twins(whole, length) | _reflections(whole, len(length)))


def _rows_of(owner: Array, count: int, most: int) -> list[Array]:
    """For each owner, at most so many of its rows, spread evenly."""
    order = np.argsort(owner, kind="stable")
    parts = np.split(order, run_starts(owner[order] + 1, count + 1)[1:-1])[1:]
    return [own[np.unique(np.linspace(0, len(own) - 1, min(most, len(own))).astype(int))] for own in parts]


def _fixtures(whole: Labelled, count: int) -> Array:
    seen, found = whole.seen, np.zeros(count, bool)
    if (features := seen.sightings.pose_features) is None:
        return found
    camera, own_s = whole.fused.camera, seen.sightings.frame_time_s[seen.sightings.frame[seen.rows]]
    cell = _cells(seen.pixels, camera)
    in_cell = _rows_of(cell, cell.max() + 1, EARLIER_BOXES)
    for visit, rows in enumerate(_rows_of(whole.box_visit, count, SAMPLES)):
        if len(set(cell[rows].tolist())) > max(len(rows) / 2, 2):
            continue  # it has moved
        unchanged = 0
        for row in rows:
            others = in_cell[cell[row]][abs(own_s[in_cell[cell[row]]] - own_s[row]) > LATER_S]
            others = others[box_iou(seen.pixels[row : row + 1], seen.pixels[others])[0] > SAME_BOX_IOU]
            changes = np.sqrt(
                np.mean((features[seen.rows[others]].astype(np.float32) - features[seen.rows[row]]) ** 2, axis=1)
            )
            if np.count_nonzero(changes < UNCHANGED) >= max(FEWEST_ALIKE, len(others) / 4):
                there_s = np.ptp([*own_s[others[changes < ALIKE]], own_s[row]])
                unchanged += there_s > MOSTLY * np.ptp(whole.time_s[[0, -1]])
        found[visit] = unchanged > len(rows) / 2
    return found


def _cells(boxes: Array, camera: Array) -> Array:
    """(N,) a number for each place and size in each picture, about as coarse as the box is large."""
    octave = np.floor(np.log2(boxes[:, 3] - boxes[:, 1]))
    u, v = ((boxes[:, :2] + boxes[:, 2:]) / 2 // 2 ** octave[:, None]).T
    return np.asarray(np.unique(((camera * 32 + octave) * 2**16 + u) * 2**16 + v, return_inverse=True)[1])


def _twins(whole: Labelled, length: Array) -> Array:
    """Of two, the shorter goes."""
    (fused, seen, time_s, visit), box_visit = whole, whole.box_visit
    rank = np.append(np.argsort(np.argsort(length, kind="stable")), -1)
    is_second = _second_boxes(
        seen.pixels, seen.scores, run_starts(seen.frame, len(seen.frames)), rank[box_visit], np.zeros(len(box_visit))
    )
    doubled = np.bincount(box_visit + 1, is_second, len(rank))[1:] > MOSTLY * np.bincount(box_visit + 1)[1:]

    cameras, rows = np.zeros(len(visit) + 1, np.int64), np.flatnonzero(visit >= 0)
    np.bitwise_or.at(cameras, fused.detection_of, 1 << fused.camera % 63)
    instant = np.unique(time_s[rows], return_inverse=True)[1]
    points = np.column_stack([fused.detections["mean"][rows, :2], 2 * TWINS_M * instant])
    pairs = rows[KDTree(points, balanced_tree=False).query_pairs(TWINS_M, output_type="ndarray")]
    pairs = visit[pairs[cameras[pairs[:, 0]] & cameras[pairs[:, 1]] == 0]]
    pairs, counts = np.unique(np.take_along_axis(pairs, rank[pairs].argsort(axis=1), 1), axis=0, return_counts=True)
    doubled[pairs[counts > MOSTLY * length[pairs[:, 0]], 0]] = True

    # Somebody fast leaves stray detections behind, from before their course was known.
    fast = rows[np.hypot(*fused.detections["course"][rows].T) > FAST_M_S]
    if len(fast := fast[length[visit[fast]] > STRAY_INSTANTS]):
        strays = rows[length[visit[rows]] <= STRAY_INSTANTS]
        when_and_where = np.column_stack([fused.detections["mean"][:, :2] / STRAY_M, time_s / STRAY_S])
        doubled[visit[strays[KDTree(when_and_where[fast]).query(when_and_where[strays], p=np.inf)[0] < 1]]] = True
    return np.asarray(doubled)


@kernel
def _second_boxes(boxes: Array, scores: Array, starts: Array, rank: Array, is_second: Array) -> Array:
    """Those that have the same head as a box of higher rank, and lie within it or round it."""
    for frame in range(len(starts) - 1):
        for row in range(starts[frame], starts[frame + 1]):
            for other in range(starts[frame], starts[frame + 1] if rank[row] >= 0 else 0):
                if rank[other] > rank[row]:
                    both, slack = shared_area(boxes, row, other), 1 + (scores[row] < min(DOUBTFUL, scores[other]))
                    height = min(boxes[row, 3] - boxes[row, 1], boxes[other, 3] - boxes[other, 1])
                    smaller = min(shared_area(boxes, row, row), shared_area(boxes, other, other))
                    if (
                        slack * both > NESTED * smaller
                        and abs(boxes[row, 1] - boxes[other, 1]) < slack * SAME_HEAD * height
                    ):
                        is_second[row] = 1.0
    return is_second


def _reflections(whole: Labelled, count: int) -> Array:
    """Two straight walks can mirror each other by chance, so they count only in a line that a winding one has shown."""
    fused, seen, time_s, visit = whole
    place, lenses = fused.detections["mean"][:, :2] @ (1, 1j), seen.views["position_m"][seen.frame, :2] @ (1, 1j)
    mirrored, boxes = [], _rows_of(whole.box_visit, count, SAMPLES)
    for own, rows in enumerate(_rows_of(visit, count, SAMPLES)):
        if len(rows) < FEWEST_MIRRORED or place[rows].std() < 2 * MIRROR_NOISE_M:
            continue
        firsts, ends = (np.searchsorted(time_s, time_s[rows], side) for side in ("left", "right"))
        present = np.concatenate([np.arange(*each) for each in zip(firsts, ends, strict=True)])
        others, index = np.unique(visit[present], return_inverse=True)
        theirs = np.full((len(others), len(rows)), np.nan, complex)
        theirs[index, np.arange(len(rows)).repeat(ends - firsts)] = place[present]
        theirs = theirs[(others >= 0) & (others != own) & (np.isnan(theirs).mean(axis=1) < 0.2)]
        normal = np.exp(1j * np.angle(np.nanmean(place[rows] - theirs, axis=1, keepdims=True)))  # into the mirror
        ours, theirs = place[rows] / normal, theirs / normal
        wall_m = np.nanmean(ours.real + theirs.real, axis=1, keepdims=True) / 2
        error_m = np.sqrt(np.nanmean(abs(ours - 2 * wall_m + theirs.conj()) ** 2, axis=1) / 2)
        is_beyond = (ours.real > wall_m).all(axis=1) & ((lenses[boxes[own]] / normal).real < wall_m).all(axis=1)
        for each in np.flatnonzero((error_m < MIRROR_NOISE_M) & is_beyond & (ours.real.std(axis=1) > MIRROR_NOISE_M)):
            strays_m2 = np.polyfit(time_s[rows] - time_s[rows[0]], ours[each].real, 1, full=True)[1].sum() / len(rows)
            mirrored.append(
                (
                    own,
                    normal[each, 0],
                    normal[each, 0] * (wall_m[each, 0] + 1j * ours[each].imag.mean()),
                    strays_m2 > WINDING_M**2,
                )
            )
    found, mirrors = np.zeros(count, bool), [(normal, on) for _, normal, on, winds in mirrored if winds]
    for own, normal, on, _ in mirrored:
        found[own] |= any(abs(normal - n) < 0.2 and abs(((on - at) / n).real) < 2 * MIRROR_NOISE_M for n, at in mirrors)
    return found
