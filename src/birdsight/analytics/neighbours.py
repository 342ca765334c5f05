"""People near each other: nearest-neighbour distances, who faces whom, and groups who walk together.

Two people are a pair if they are close, at about the same velocity, for most of the time in which they walk. A group is
a connected component of pairs.
"""

import numpy as np

from birdsight.analytics.columns import Table, changes, from_rows, in_order, length, ratio, reduced, stacked, take
from birdsight.core import Array

NEAR_M, FACING_DEG, LISTED_S = 2.0, 30.0, 3.0
WALKING_M_S, BESIDE_M, SAME_PACE_M_S = 0.4, 1.5, 0.5
TOGETHER_S, TOGETHER_SHARE = 5.0, 0.5
BAND_M, BANDS = 0.25, 20
PAIRS = dict.fromkeys(("id", "other_id", "first_s", "least_m"), np.minimum) | {"last_s": np.maximum}
MEMBERS = PAIRS | {"group_id": np.minimum}
COUNTS = ("near_s", "sum_m", "known_s", "faces_s", "faced_s", "face_to_face_s", "walking_together_s")
SUMS = ("first_s", "least_m", "last_s", *COUNTS)


class Neighbours:
    def __init__(self) -> None:
        self._pairs = [from_rows({"id": int, "other_id": int} | dict.fromkeys(SUMS, float), [])]
        self._walking, self._bands = [from_rows({"id": int, "walking_s": float}, [])], np.zeros(BANDS + 1)

    def update(self, strides: Table) -> tuple[Array, Array]:
        """(N,) each stride's distance to the nearest other person, NaN if alone, and whether it is face to face."""
        ids, second, place_m, velocity = (strides[name] for name in ("id", "second", "place_m", "velocity_m_s"))
        one, other, nearest_m = _sweep(second * (strides["level"].max() + 1.0) + strides["level"], place_m, ids)
        way_m = place_m[other] - place_m[one]
        apart_m = np.abs(way_m)
        self._bands += np.bincount((nearest_m[nearest_m >= 0] / BAND_M).clip(0, BANDS).astype(int), None, BANDS + 1)

        heading, is_walking = np.radians(strides["heading_deg"]), np.abs(velocity) > WALKING_M_S
        cos, sin, least_m = np.cos(heading), np.sin(heading), apart_m * np.cos(np.radians(FACING_DEG))
        faces, faced = (
            sign * (way_m.real * cos[rows] + way_m.imag * sin[rows]) > least_m for sign, rows in ((1, one), (-1, other))
        )
        is_beside = (apart_m < BESIDE_M) & (np.abs(velocity[one] - velocity[other]) < SAME_PACE_M_S)
        counts = np.ones(len(one)), apart_m, np.isfinite(heading[one] + heading[other]), faces, faced, faces & faced
        together = is_beside & is_walking[one] & is_walking[other]
        pairs = {
            "id": ids[one],
            "other_id": ids[other],
            "first_s": second[one],
            "least_m": apart_m,
            "last_s": second[one] + 1,
        }
        self._pairs.append(
            _by_pair(pairs | {n: c.astype(float) for n, c in zip(COUNTS, (*counts, together), strict=True)})
        )
        walkers, walking_s = np.unique(ids[is_walking], return_counts=True)
        self._walking.append({"id": walkers, "walking_s": walking_s})
        face_to_face = np.where(np.isnan(heading), np.nan, 0)
        face_to_face[one[faces & faced]] = face_to_face[other[faces & faced]] = 1
        return nearest_m, face_to_face

    def distances(self) -> Table:
        edges_m = BAND_M * np.arange(BANDS + 1)
        table = {"from_m": edges_m, "to_m": np.append(edges_m[1:], np.nan), "person_seconds": self._bands}
        return take(table | {"share": ratio(self._bands, self._bands.sum())}, np.full(BANDS + 1, self._bands.any()))

    def pairs_and_groups(self) -> tuple[Table, Table]:
        pairs = _by_pair(stacked(self._pairs))
        pairs = take(pairs, pairs["near_s"] >= LISTED_S)
        known, sum_m = pairs.pop("known_s") > 0, pairs.pop("sum_m")
        table = {name: pairs[name] for name in ("id", "other_id", "first_s", "last_s", "near_s")}
        table |= {"mean_distance_m": sum_m / pairs["near_s"], "least_distance_m": pairs["least_m"]}
        table |= {name: np.where(known, pairs[name], np.nan) for name in ("faces_s", "faced_s", "face_to_face_s")}
        table["walking_together_s"] = pairs["walking_together_s"]
        return in_order(table, "first_s", "id", "other_id"), self._groups(table)

    def _groups(self, pairs: Table) -> Table:
        from scipy.sparse import coo_array, csgraph  # slow to import, and every command names the tables

        walking = in_order(stacked(self._walking), "id")
        walking = reduced(walking, changes(walking["id"]), {"id": np.minimum})
        pairs = take(pairs, pairs["walking_together_s"] >= TOGETHER_S)
        ends = walking["id"].searchsorted([pairs["id"], pairs["other_id"]])
        is_pair = pairs["walking_together_s"] >= TOGETHER_SHARE * walking["walking_s"][ends].min(axis=0)
        pairs = take(pairs, is_pair)
        # A node for each end of each pair. Two of one id are joined only if their times overlap: ids can be reused.
        count, nodes = length(pairs), {"id": np.append(pairs["id"], pairs["other_id"])}
        nodes |= {name: np.tile(pairs[name], 2) for name in ("first_s", "last_s")} | {
            "pair": np.tile(np.arange(count), 2)
        }
        nodes = in_order(nodes, "id", "first_s")
        until = np.maximum.accumulate(
            nodes["id"] + 1j * nodes["last_s"]
        )  # complex numbers compare by the real part first
        again = np.flatnonzero(~changes(nodes["id"]) & (nodes["first_s"] <= np.roll(until.imag, 1)))
        graph = coo_array((np.ones(len(again)), (nodes["pair"][again], nodes["pair"][again - 1])), (count, count))
        label = csgraph.connected_components(graph)[1][nodes.pop("pair")]
        members = in_order({"group_id": label} | nodes, "group_id", "id")
        members = reduced(members, changes(members["group_id"], members["id"]), MEMBERS)
        whole, own = reduced(members, changes(members["group_id"]), MEMBERS), members["group_id"]
        groups = {"group_id": own, "id": members["id"], "size": np.bincount(own)[own]}
        groups = in_order(
            groups | {name: whole[name][own] for name in ("first_s", "last_s")}, "first_s", "group_id", "id"
        )
        return groups | {"group_id": np.cumsum(changes(groups["group_id"]))}


def _sweep(layer: Array, place_m: Array, ids: Array) -> tuple[Array, Array, Array]:
    """The rows of both in each near pair, the lower id first, and each row's distance to its nearest, or NaN.

    A plane sweep: in order of x within their layer, each looks ever further to either side until none can be nearer.
    """
    order = np.argsort(layer + 1j * place_m.real)
    layer, place_m, ids = np.append(layer[order], np.nan), place_m[order], ids[order]
    nearest_m, pairs = np.full(len(ids), np.inf), [np.empty((2, 0), int)]
    for way in (1, -1):
        rows = np.arange(len(ids)) if way > 0 else np.flatnonzero(nearest_m > NEAR_M)
        others = rows
        while len(rows):
            others = others + way
            is_same = layer[rows] == layer[others]
            rows, others = rows[is_same], others[is_same]
            way_m = place_m[others] - place_m[rows]
            apart_m = np.where(ids[rows] == ids[others], np.inf, np.abs(way_m))
            for own in (rows, others):
                nearest_m[own] = np.minimum(nearest_m[own], apart_m)
            is_near, goes_on = apart_m <= NEAR_M, np.abs(way_m.real) <= np.maximum(nearest_m[rows], NEAR_M)
            pairs.append(np.array([rows[is_near], others[is_near]]))
            rows, others = rows[goes_on], others[goes_on]
    one, other = both = np.hstack(pairs)
    one, other = order[np.where(ids[one] < ids[other], both, both[::-1])]
    nearest_m[order] = np.where(np.isinf(nearest_m), np.nan, nearest_m)
    return one, other, nearest_m


def _by_pair(pairs: Table) -> Table:
    pairs = take(pairs, np.argsort(pairs["id"] + 1j * pairs["other_id"]))
    return reduced(pairs, changes(pairs["id"], pairs["other_id"]), PAIRS)
