"""Which frames of the smoothed paths are placed, and how far off each may be, from samples of the posterior.

Fixed cameras hold the frame. So does a camera that odometry carries, once it has been tied to them, or to the largest
group of such cameras. Where there is neither, the camera that is tied to the most others holds it. Errors are as seen
from the fixed cameras, or else from the first camera that is placed at that time.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from birdsight.core import Array, nearest
from birdsight.registration.moving.factor_graph import FactorGraph
from birdsight.registration.moving.state import CARRIED_S, HEADING, PLACED

# Boxes err alike for seconds on end, which the graph takes for many measurements. Tuned on simulated robots.
UNDERSTATED = 1.5
SAME_TIME_S = 0.6


def placed_frames(graph: FactorGraph, adrift: Array) -> tuple[Array, Array]:
    """(F,) whether each of the graph's frames is placed, and (F, 2) the spreads of its place and heading.

    In frames that are `adrift`, the fixed cameras see too little to hold the map.
    """
    time_s, moving, frames = graph.time_s, np.flatnonzero(graph.moves), np.arange(len(graph.camera))
    # (C, F) each moving camera's frame at the time of every frame, and how sure the one is from the other.
    found = np.array([nearest(time_s[graph.camera == each], time_s, SAME_TIME_S) for each in moving])
    partner = np.where(found < 0, -1, found + graph.starts[moving, None])
    spreads = np.array([_spreads(graph, each) for each in partner])
    is_other = (partner >= 0) & (partner != frames)
    tied = (spreads < PLACED).all(axis=2) & is_other & graph.moves[graph.camera]
    absolute, has_fixed = _spreads(graph, None), not graph.moves.all()
    placed = np.asarray((absolute < PLACED).all(axis=1) & has_fixed)

    carried = _carried(graph, partner, tied, placed)
    placed |= carried | (tied & carried[partner]).any(axis=0)
    if has_fixed or not carried.any():
        free = adrift & ~(placed[partner] & (partner >= 0)).any(axis=0) if has_fixed else np.ones(len(frames), bool)
        partners = np.where(partner < 0, -1, (tied & free[partner]).sum(axis=0)[partner] * free[partner])
        holder = partners.argmax(axis=0)
        placed |= free & (tied[holder, frames] | (partner[holder, frames] == frames)) & (partners.max(axis=0) > 0)
    if has_fixed:
        return placed, absolute
    placed |= len(moving) == 1
    witness = placed[partner] & is_other
    return placed, np.where(witness.any(axis=0)[:, None], spreads[witness.argmax(axis=0), frames], np.nan)


def _spreads(graph: FactorGraph, partner: Array | None) -> Array:
    """(F, 2) of each frame's place and heading, as seen from its partner's, or from the map."""
    assert graph.samples
    place, headings = graph.values.poses[:, :2] @ (1, 1j), graph.samples.poses[:, HEADING]
    moved = graph.errors_at(np.arange(len(place)), place)
    if partner is not None:
        moved, headings = moved - graph.errors_at(partner, place), headings - headings[partner]
    return np.column_stack([UNDERSTATED * np.sqrt(np.mean(abs(each) ** 2, axis=1)) for each in (moved, headings)])


def _carried(graph: FactorGraph, partner: Array, tied: Array, held: Array) -> Array:
    """(F,) the frames of those stretches of odometry that belong to the map. Stretch 0 is the fixed cameras."""
    own, stretch = (
        np.flatnonzero(np.isfinite(graph.odometry[:, 0]) & graph.moves[graph.camera]),
        np.zeros(len(held), int),
    )
    is_gap = (np.diff(own, prepend=-1) > 1) & (np.diff(graph.time_s[own], prepend=-np.inf) > CARRIED_S)
    stretch[own] = np.cumsum(is_gap | (np.diff(graph.camera[own], prepend=-1) != 0))
    other, frame = np.nonzero(tied & (stretch > 0) & (stretch[partner] > 0))
    links = np.append(stretch[frame], stretch[held]), np.append(stretch[partner[other, frame]], 0 * stretch[held])
    group = connected_components(sparse.coo_array((np.ones(len(links[0])), links), (stretch.max() + 1,) * 2), False)[1]
    main = np.bincount(group[stretch[own]], minlength=1).argmax() if graph.moves.all() else group[0]
    return np.asarray((group[stretch] == main) & (stretch > 0))
