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
APART_M = 1e6  # on a third axis, between the seconds and the levels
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
        from scipy.spatial import cKDTree  # slow to import, and every command names the tables

        ids, second, place_m, velocity = (strides[name] for name in ("id", "second", "place_m", "velocity_m_s"))
        layer = (second - second[:1]) * (strides["level"].max(initial=0) + 1.0) + strides["level"]
        points = np.column_stack([place_m.real, place_m.imag, APART_M * layer])
        tree = cKDTree(points, balanced_tree=False, compact_nodes=False)
        one, other = tree.query_pairs(NEAR_M, output_type="ndarray").T
        one, other = np.where(ids[one] < ids[other], (one, other), (other, one))[:, ids[one] != ids[other]]
        way_m, nearest_m = place_m[other] - place_m[one], np.full(len(ids), np.inf)
        apart_m = np.abs(way_m)
        for rows in (one, other):
            np.minimum.at(nearest_m, rows, apart_m)
        lone = np.isinf(nearest_m)
        nearest_m[lone] = tree.query(points[lone], [2], distance_upper_bound=APART_M / 2)[0][:, 0]
        nearest_m[np.isinf(nearest_m)] = np.nan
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
        from scipy.sparse import coo_array, csgraph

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


def _by_pair(pairs: Table) -> Table:
    pairs = in_order(pairs, "id", "other_id")
    return reduced(pairs, changes(pairs["id"], pairs["other_id"]), PAIRS)
