"""Static occlusion and floor levels, learnt by expectation maximisation.

A box that lacks its legs has two witnesses: it is too wide for its height, and its lower edge lies above the floor at
the place where its head is triangulated. A slim box that ends off the floor is of somebody on a stage or a step. Where
the edges do not lie in one plane, the cameras are first adjusted to the heads alone: each person's head keeps its
height, which tells the true vertical where a fit to the feet would take a step for a slope.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from birdsight.core import ASSUMED_STATURE_M, Array, Platform, Sim2
from birdsight.measurement import draw_boxes, lift
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed.bundle_adjustment import (
    ERROR,
    IGNORED,
    Observations,
    Solution,
    adjust,
    box_jacobians,
    gauge_fixed,
)
from birdsight.registration.fixed.estimate import Estimate
from birdsight.registration.fixed.floor_map import FloorMap, local_medians
from birdsight.registration.fixed.ground_plane import BOXES, GroundPoints, Instants, estimates_of
from birdsight.registration.fixed.tracklets import is_moving, is_uncut
from birdsight.registration.fixed.verification import Matches, associate, cluster, overlapping

WHOLE_QUANTILE = 0.1  # at least this share of a camera's boxes is taken to be whole
# Tuned. Girths are half widths, in statures.
WIDEST_WHOLE_GIRTH, WIDEST_GIRTH = 0.2, 0.22  # the most that whole boxes have: the slimmest, and any
SHAPE_ALONE, BOTH_WITNESSES = 0.3, 0.13  # the share of a body that must be missing: by its shape alone, or by each
FLAT_M, LEAST_LEVEL_M = 0.2, 0.25  # how far the edges on one floor scatter, and a little more than one stair's rise
SAME_HEIGHT, FLAT_SHARE = 0.025, 0.7  # in statures. If edges agree so well this often, there is nothing to learn
LEVEL_REACH_M, LEVEL_MARGIN_M, LEVEL_BOXES = 0.7, 0.25, 50  # a level's boxes lie this close, and it is this much wider
LOWER_PEAK = 0.4  # of the commonest height's boxes
TOO_MANY = 0.3  # of one view's boxes. The robust fits cope with fewer, and shape alone is an unsure witness
TRIED_LEVELS_M, ROUNDS = (-0.35, 0.35, 0.7), 2


def girths(estimate: Estimate, boxes: Array) -> Array:
    """(N,) of a whole body with each box's shape. NaN where the border cuts it, or the view is not from the side."""
    drawn = draw_boxes(estimate.view, lift(estimate.view, np.zeros(len(boxes), int), boxes).mean)
    seen, expected = ((each[:, 2] - each[:, 0]) / (each[:, 3] - each[:, 1] + 1e-9) for each in (boxes, drawn))
    upright = expected < 4 * estimate.view["girth"]
    usable = is_uncut(boxes, estimate.tracklets.image_size) & upright & (estimate.view["rotation"][0, 2, 1] < 0)
    return np.where(usable, estimate.view["girth"] * seen / (expected + 1e-9), np.nan)


def floor_map_by_shape(estimate: Estimate) -> FloorMap:
    """From one view alone. Only walkers count: people who sit are wide too."""
    seen = estimate.tracklets.at(estimate.own_time(Instants.shared_by([estimate], BOXES).time_s))
    if not len(boxes := seen.boxes[is_moving(seen)]):
        return FloorMap()
    girth = local_medians(boxes, girths(estimate, boxes)[None])[0]
    hidden = (_missing(girth) > SHAPE_ALONE) & (girth > WIDEST_GIRTH)
    return FloorMap.of(boxes, hidden & (hidden.mean() > TOO_MANY), np.zeros(len(boxes)))


def with_floor_maps(cameras: Sequence[GroundPoints]) -> list[GroundPoints]:
    """Learns the maps from all views, and adjusts the cameras to them."""
    for turn in range(ROUNDS):
        person, estimates = _people_on_any_level(cameras), estimates_of(cameras)
        shared, free = np.bincount(person)[person] > 1, gauge_fixed(estimates)
        if not shared.any():
            break
        seen = Observations.of(cameras, person, shared, 0)
        seen = seen._replace(feet=np.full(len(seen.feet), IGNORED))
        heights = _heights(cameras, person, adjust(seen, estimates, np.zeros_like(free), 2, 1.0))
        if _flatness(heights) > FLAT_SHARE and not any(each.floor_map for each in estimates):
            break
        if not turn:
            by_heads = adjust(seen, estimates, free, 10, 1.0, terms=[])
            if _flatness(others := _heights(cameras, person, by_heads)) > _flatness(heights):
                heights, estimates = others, list(by_heads.estimates)
        if all(
            each.free[unknown.Z] for each in estimates
        ):  # heads alone leave the floor's height, and so the scale, free
            floor_m = _floor_m(heights)
            scale = ASSUMED_STATURE_M / _stature_m(heights)
            heights = [(own - [[floor_m], [floor_m], [0]]) * [[scale], [scale], [1]] for own in heights]
            estimates = [each.raised(-floor_m).moved(Sim2(scale)) for each in estimates]
        maps = [_floor_map(camera, own) for camera, own in zip(cameras, heights, strict=True)]
        if not any(maps) and not any(each.floor_map for each in estimates):
            break
        estimates = [replace(each, floor_map=own) for each, own in zip(estimates, maps, strict=True)]
        cameras = [replace(camera, estimate=each) for camera, each in zip(cameras, estimates, strict=True)]
        fit = adjust(Observations.of(cameras, person, shared, 0), estimates, free, 8, 2.0)
        cameras = [GroundPoints.of(each, cameras[0].instants) for each in fit.estimates]
    return list(cameras)


def platforms(cameras: Sequence[GroundPoints]) -> list[Platform]:
    """The places where several cameras have people at another height, by single-linkage clustering."""
    level_m = np.concatenate([[], *(each.estimate.floor_map.at(each.detections.boxes)[1] for each in cameras)])
    if not len(rows := np.flatnonzero(level_m)):
        return []
    place = np.concatenate([each.place for each in cameras])
    camera = np.repeat(np.arange(len(cameras)), [len(each) for each in cameras])[rows]
    points = np.column_stack([place.real, place.imag, level_m * LEVEL_REACH_M / (FLAT_M / 2)])
    # A place is on a level only if most of the boxes there are.
    rows = rows[
        kept := (level_m[KDTree(points[:, :2]).query(points[rows, :2], 9)[1] % len(points)] != 0).mean(axis=1) > 0.5
    ]
    pairs = KDTree(points[rows]).query_pairs(LEVEL_REACH_M, output_type="ndarray").T
    _, part = connected_components(coo_array((np.ones(pairs.shape[1]), pairs), (len(rows),) * 2), directed=False)
    found = []
    for own in (
        step
        for index in np.flatnonzero(np.bincount(part) >= LEVEL_BOXES)
        for step in _steps(part == index, level_m[rows])
    ):
        if len(set(camera[kept][own])) > 1:
            outline = shapely.concave_hull(shapely.MultiPoint(points[rows[own], :2]), 0.5).buffer(LEVEL_MARGIN_M)
            corners = shapely.get_coordinates(outline.exterior.simplify(LEVEL_MARGIN_M / 2))[:-1]
            found.append(Platform(float(np.median(level_m[rows[own]])), tuple(map(tuple, corners.tolist()))))
    return found


def _steps(rows: Array, level_m: Array) -> list[Array]:
    """Stairs and ramps are cut into bands, from the floor outwards. Each is a mask, as `rows` is."""
    if np.ptp(np.quantile(level_m[rows], [0.1, 0.9])) < FLAT_M:
        return [rows]
    band = np.rint(level_m / FLAT_M)
    return [own for each in sorted(set(band[rows]), key=abs) if (own := rows & (band == each)).sum() >= LEVEL_BOXES / 3]


def _people_on_any_level(cameras: Sequence[GroundPoints]) -> Array:
    """Somebody on another level seems nearer or farther. Such pairs are joined after those that agree on the floor."""

    def seen_at(camera: GroundPoints, level_m: float) -> GroundPoints:
        share = max(1 - level_m / max(camera.estimate.pose[2, 3], 1e-3), 0.3)
        return camera.warped(Sim2(share, (1 - share) * camera.estimate.place))

    found: dict[tuple[int, int], list[Matches]] = {pair: [] for pair in overlapping(cameras)}
    for level_m in (0.0, *TRIED_LEVELS_M):
        shifted = [seen_at(camera, level_m) for camera in cameras]
        for (a, b), each in found.items():
            matches = associate(shifted[a], shifted[b], 0.2)
            each.append(matches._replace(probability=matches.probability + (matches.probability > 0.5) * (not level_m)))
    return cluster(
        cameras, {pair: Matches(*map(np.concatenate, zip(*each, strict=True))) for pair, each in found.items()}
    )


def _heights(cameras: Sequence[GroundPoints], person: Array, fit: Solution) -> list[Array]:
    """(3, N) for each camera, round each box: the heights of heads and lower edges, and the share missing by shape."""
    shared, points = np.bincount(person)[person] > 1, np.full((len(person), 3), np.nan)
    heads = (fit.points + np.outer(fit.seen.floor_m, (0, 0, 1)))[~fit.seen.is_joint]
    points[shared] = heads[np.unique(person[shared], return_inverse=True)[1]]
    found, parts = [], np.split(points, np.cumsum([len(camera) for camera in cameras])[:-1])
    for camera, estimate, own in zip(cameras, fit.estimates, parts, strict=True):
        boxes, edge_m = camera.detections.boxes, np.full(len(own), np.nan)
        girth = girths(estimate, boxes)
        usable = np.isfinite(own[:, 0] + girth)
        lower = box_jacobians(estimate.view, boxes[usable], own[usable])[:, 3]
        edge_m[usable] = -lower[:, ERROR] / np.maximum(lower[:, unknown.Z], 1e-9)
        head_m, usual_m, girth = local_medians(boxes, np.array([own[:, 2], edge_m, girth]))
        usual_m[~(local_medians(boxes, abs(edge_m - usual_m)[None])[0] < FLAT_M / 2)] = np.nan  # wrong pairs scatter
        found.append(np.array([head_m, usual_m, _missing(girth)]))
    return found


def _stature_m(heights: Sequence[Array]) -> float:
    """The median, of slim boxes if there are any."""
    heads_m, edges_m, missing = np.hstack(heights)
    known = np.isfinite(heads_m - edges_m)
    slim = known & (missing < BOTH_WITNESSES)
    return float(np.median((heads_m - edges_m)[slim if slim.any() else known])) if known.any() else ASSUMED_STATURE_M


def _flatness(heights: Sequence[Array]) -> float:
    """The chance that two boxes end at the same height."""
    edges = np.hstack(heights)[1] / _stature_m(heights)
    edges = np.sort(edges[np.isfinite(edges)])
    above = np.searchsorted(edges, edges + SAME_HEIGHT) - np.arange(len(edges))
    return float(2 * above.mean() / len(edges)) if len(edges) else 1.0


def _floor_m(heights: Sequence[Array]) -> float:
    """The commonest height at which slim boxes end, or a second peak below it: stages are commoner than pits."""
    _, edges_m, missing = np.hstack(heights)
    edges_m = np.sort(edges_m[np.isfinite(edges_m) & (missing < BOTH_WITNESSES)])
    if not len(edges_m):
        return 0.0
    ends = np.searchsorted(edges_m, edges_m + FLAT_M)
    counts = ends - np.arange(len(ends))
    first = counts.argmax()
    if below := np.searchsorted(edges_m, edges_m[first] - 1.5 * FLAT_M):
        lower = counts[:below].argmax()
        if counts[lower] > LOWER_PEAK * counts[first] and counts[lower:first].min() < counts[lower] / 2:
            first = lower
    return float(np.median(edges_m[first : ends[first]]))


def _floor_map(camera: GroundPoints, heights: Array) -> FloorMap:
    (head_m, edge_m, missing), boxes = heights, camera.detections.boxes
    hidden = np.minimum(edge_m / head_m, missing) > BOTH_WITNESSES
    hidden = np.where(np.isnan(edge_m), camera.estimate.floor_map.at(boxes)[0], hidden)
    return FloorMap.of(boxes, hidden, np.where(~hidden & (abs(edge_m) > LEAST_LEVEL_M), edge_m, 0))


def _missing(girth: Array) -> Array:
    """The share of each body that its box lacks, by its width against that of the slimmest."""
    whole = np.nanquantile(girth, WHOLE_QUANTILE) if np.isfinite(girth).any() else np.nan
    return np.asarray(1 - min(whole, WIDEST_WHOLE_GIRTH) / girth)
