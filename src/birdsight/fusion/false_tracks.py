"""Visits that are nobody's: fixtures, twins and reflections. Each shows only over a whole visit, and so in hindsight.

A fixture, such as a tripod or a poster, looks the same all through the recording, as nobody who sits does. A twin is
made of second boxes on somebody, or of the views that disagree with the others about them. A reflection mirrors
somebody's winding path in a fixed line.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from birdsight.core import Array, run_starts, snapped, unpacked
from birdsight.fusion.fuser import Fused
from birdsight.fusion.schedule import FrameSet
from birdsight.measurement import FAST_M_S, STANDING_M_S, kernel, shared_area

SAMPLES, COMPARED = 24, 64  # of a visit's instants, and of the thumbnails of one place

# Tuned.
MOSTLY = 0.6  # of a visit's boxes or instants
LATER_S, FEWEST_ALIKE, ALIKE_SHARE, ALL_BUT_A_FEW, USUAL_PLACE = 30.0, 3, 0.5, 0.75, 0.15
UNCHANGED = 0.12  # between thumbnails of length 1. A tripod's differ by under 0.08, and a seated man's mostly by 0.3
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
    return np.asarray(_fixtures(whole, length) | _twins(whole, length) | _reflections(whole, len(length)))


def _rows_of(owner: Array, count: int, most: int) -> list[Array]:
    """For each owner, at most so many of its rows, spread evenly."""
    order = np.argsort(owner, kind="stable")
    parts = np.split(order, run_starts(owner[order] + 1, count + 1)[1:-1])[1:]
    return [own[np.unique(np.linspace(0, len(own) - 1, min(most, len(own))).astype(int))] for own in parts]


def _fixtures(whole: Labelled, length: Array) -> Array:
    seen, column, count = whole.seen, whole.seen.sightings.thumbnail, len(length)
    if column is None or not len(rows := np.flatnonzero(column.astype(bool)[seen.rows])):
        return np.zeros(count, bool)
    own_s, long_s = seen.sightings.frame_time_s[seen.sightings.frame[seen.rows[rows]]], MOSTLY * np.ptp(whole.time_s)
    places = np.column_stack([whole.fused.camera[rows], snapped(seen.pixels[rows])])
    _, place, sizes = np.unique(places, axis=0, return_inverse=True, return_counts=True)
    is_judged, is_unchanged = np.zeros((2, len(rows)), bool)
    order, starts = np.argsort(place.ravel(), kind="stable"), np.cumsum(sizes) - sizes
    for first, size in zip(starts[sizes > FEWEST_ALIKE], sizes[sizes > FEWEST_ALIKE], strict=True):
        own = order[first : first + size]
        looks, some = unpacked(column[seen.rows[rows[own]]]).astype(np.float32), np.s_[:: 1 + size // COMPARED]
        is_later = abs(own_s[own, None] - own_s[own][some]) > LATER_S
        is_alike = is_later & (looks @ looks[some].T > 1 - UNCHANGED**2 / 2)
        is_judged[own] = is_later.sum(axis=1) >= FEWEST_ALIKE
        is_unchanged[own] = (is_alike.sum(axis=1) > ALIKE_SHARE * is_later.sum(axis=1)) & (np.ptp(own_s[own]) > long_s)
    # A rare place can show change, but not its absence: a person would have one posture there too.
    owner = whole.box_visit[rows] + 1
    here, in_camera = (_group_sizes(owner * len(rows) * 256 + each) for each in (place.ravel(), places[:, 0]))
    is_judged &= (here > USUAL_PLACE * in_camera) | ~is_unchanged
    total, judged, unchanged = (
        np.bincount(owner, each, count + 1)[1:] for each in (None, is_judged, is_judged & is_unchanged)
    )
    speed_m_s = np.hypot(*whole.fused.detections["course"].T)
    has_walked = np.bincount(whole.visit + 1, speed_m_s, count + 1)[1:] > STANDING_M_S * length
    return np.asarray(~has_walked & (unchanged > ALL_BUT_A_FEW * judged) & (unchanged > total / 4))


def _group_sizes(keys: Array) -> Array:
    _, index, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    return np.asarray(sizes[index])


def _twins(whole: Labelled, length: Array) -> Array:
    """Of two, the shorter goes."""
    (fused, seen, time_s, visit), box_visit = whole, whole.box_visit
    rank = np.append(np.argsort(np.argsort(length, kind="stable")), -1)
    is_second = _second_boxes(
        seen.pixels, seen.scores, run_starts(seen.frame, len(seen.frames)), rank[box_visit], np.zeros(len(box_visit))
    )
    doubled = np.bincount(box_visit + 1, is_second, len(rank))[1:] > MOSTLY * np.bincount(box_visit + 1)[1:]

    cameras, rows = np.zeros(len(visit) + 1, np.int64), np.flatnonzero(visit >= 0)
    np.bitwise_or.at(cameras, fused.detection_of, (is_second == 0) << fused.camera % 63)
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
