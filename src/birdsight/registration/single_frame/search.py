"""The likeliest layouts of one instant's cameras: pairs first, and then one camera after another.

A recording in which each instant is placed by itself.
"""

from dataclasses import replace
from itertools import combinations

import numpy as np

from birdsight.core import Array, InputError, Move, Rig, Sightings, Sim2, Verdict, moved_pose
from birdsight.registration.fixed.tracklets import confident
from birdsight.registration.graph import instants, own_pose, own_views, traverse, with_path
from birdsight.registration.single_frame.layout import Fitter, Layout, spans, vote
from birdsight.registration.single_frame.observations import Spots
from birdsight.registration.verdicts import Refusal

SEEDS = 8  # of a pair, fitted
BEAM, TRIES = 6, 8  # layouts kept, and places tried for a newcomer in each
HOPELESS = 7.0  # nats below the best
SHARING = 3.5  # nats: cameras that are run together usually share people
SAME_M, SAME_RAD = 1.0, 0.2
SURE = 0.6  # the chance that a camera must have of being about where the best layout puts it
WIDEST_HEADING_RAD = 0.2  # as a standard deviation

Guess = tuple[float, Sim2]  # nats, and the pose of one camera on another's floor


def place_cameras(spots: Spots) -> dict[int, Sim2]:
    """The cameras that can be placed together, in the frame of one of them. None or at least two."""
    layouts = likely_layouts(spots)
    best, chances = layouts[0], np.exp(np.array([layout.nats for layout in layouts]) - layouts[0].nats)
    order = list(best.order)
    turns, shifts = np.array([layout.poses for layout in layouts])[:, :, order].transpose(1, 0, 2)
    turn, shift_m = turns[:, None] / turns[..., None], (shifts[:, None] - shifts[..., None]) / turns[..., None]
    alike = (abs(turn - turn[0]) < SAME_RAD) & (abs(shift_m - shift_m[0]) < SAME_M + SAME_RAD / 2 * abs(shift_m[0]))
    present = np.array([[camera in layout.order for camera in order] for layout in layouts])
    agreed = np.tensordot(chances, alike & present[:, None] & present[..., None], 1) > SURE * chances.sum()
    spread = np.linalg.inv(best.information)[2::3, 2::3]
    agreed &= np.diag(spread) + np.diag(spread)[:, None] - 2 * spread < WIDEST_HEADING_RAD**2
    kept = np.array(order)[agreed[agreed.sum(axis=1).argmax()]].tolist()
    return {camera: Sim2(best.poses[0, camera], best.poses[1, camera]) for camera in kept} if len(kept) > 1 else {}


def likely_layouts(spots: Spots) -> list[Layout]:
    """Best first."""
    fitter, count = Fitter(spots), len(spots.views)
    guesses, strength = pair_guesses(spots, fitter), np.zeros((count, count))
    for pair, found in guesses.items():
        strength[pair] = np.logaddexp(found[0][0], 0) + 1e-3
    root = int(strength.max(axis=1).argmax())
    layouts = [Layout(0.0, (root,), _origins(count), np.eye(3))]
    newcomers = [child for _, child in traverse(strength, root, "strongest")]
    for camera in newcomers + newcomers[:-1]:  # one that was left out may fit those that came after it
        grown = [each for layout in layouts for each in _with_camera(layout, camera, guesses, fitter)]
        layouts = _distinct(layouts + grown, BEAM)
    # The first cameras were placed by few others. Now that all are there, each gets a second look.
    for camera in layouts[0].order[:2] if len(layouts[0].order) > 2 and len(layouts) > 1 else ():
        again = _with_camera(_without(layouts[0], camera), camera, guesses, fitter)
        layouts = _distinct(layouts + again, BEAM)
    return layouts


def pair_guesses(spots: Spots, fitter: Fitter) -> dict[tuple[int, int], list[Guess]]:
    """For each pair of cameras that see anybody: the second's poses on the first's floor, best first."""
    rows = [slice(*bounds) for bounds in zip(spots.starts[:-1], spots.starts[1:], strict=True)]
    own = {camera: spans(spots.spots[each]) for camera, each in enumerate(rows) if each.stop > each.start}
    guesses, poses = {}, _origins(len(rows))
    for a, b in combinations(own, 2):
        looks = spots.looks[rows[a], rows[b]].copy()
        heights, turns, shifts = vote(spots.spots[rows[a]], spots.spots[rows[b]], own[a], own[b], looks, fitter.density)
        layouts = []
        for seed in np.argsort(-heights)[:SEEDS]:
            if heights[seed] > heights.max() - HOPELESS:
                poses[:, a], poses[:, b] = (1, 0), (turns[seed], shifts[seed])
                layouts.append(fitter.fitted((a, b), poses))
        guesses[a, b] = [(each.nats, Sim2(*each.poses[:, b].tolist())) for each in _distinct(layouts, SEEDS)]
        guesses[b, a] = [(nats, pose.inverse) for nats, pose in guesses[a, b]]
    return guesses


def _with_camera(
    layout: Layout, camera: int, guesses: dict[tuple[int, int], list[Guess]], fitter: Fitter
) -> list[Layout]:
    if camera in layout.order:
        return []
    placed, poses = [Sim2(*pose) for pose in layout.poses.T.tolist()], layout.poses.copy()
    offers = [(nats, placed[other] @ pose) for other in layout.order for nats, pose in guesses[other, camera]]
    offers.sort(key=lambda offer: -offer[0])
    tried: list[Sim2] = []
    grown: list[Layout] = []
    for nats, pose in offers:
        if len(grown) == TRIES or nats < offers[0][0] - HOPELESS:
            break
        if not any(_same(pose, other) for other in tried):
            poses[:, camera] = pose
            found = fitter.fitted((*layout.order, camera), poses)
            grown.append(found._replace(nats=found.nats + SHARING * len(layout.order)))
            tried += [pose, Sim2(*found.poses[:, camera].tolist())]
    return grown


def _without(layout: Layout, camera: int) -> Layout:
    return layout._replace(order=tuple(each for each in layout.order if each != camera))


def _distinct(layouts: list[Layout], most: int) -> list[Layout]:
    kept: list[Layout] = []
    for layout in sorted(layouts, key=lambda layout: -layout.nats):
        if len(kept) == most or (kept and layout.nats < kept[0].nats - HOPELESS):
            break
        alike = (other.from_first() for other in kept if set(other.order) == set(layout.order))
        if not any(all(map(_same, poses, layout.from_first())) for poses in alike):
            kept.append(layout)
    return kept


def _same(first: Sim2, second: Sim2) -> bool:
    return bool(abs(first[0] - second[0]) < SAME_RAD / 2 and abs(first[1] - second[1]) < SAME_M)


def _origins(count: int) -> Array:
    return np.array([np.ones(count), np.zeros(count)], complex)


MOST_CAMERAS = 30
LIKELY_SHARE = 0.5  # of the usual top score: at one instant, every person counts


def place_each_instant(sightings: Sightings, given: Rig | None) -> Rig:
    """At each frame of the first camera, all cameras on the floor of the first that is placed then."""
    known = {camera.name: camera for camera in (given.cameras if given else ()) if camera.lens}
    poses = {name: pose for name, camera in known.items() if (pose := own_pose(camera)) is not None}
    if lacking := [name for name in sightings.cameras if name not in poses]:
        raise InputError(
            f"One instant cannot tell a lens, and the rig gives no lens and mount for {', '.join(lacking)}. "
            "Give them with --rig, or use --moving all, which finds them over time."
        )
    if len(sightings.cameras) > MOST_CAMERAS:
        raise InputError(f"There are {len(sightings.cameras)} cameras, and single instants can have {MOST_CAMERAS}.")
    cameras = [replace(known[name], world_from_camera=poses[name]) for name in sightings.cameras]
    views, sightings = own_views(cameras), likely(sightings)
    paths: list[list[Move]] = [[] for _ in cameras]
    for time_s, rows in instants(sightings, cameras):
        placed = place_cameras(spots_of(sightings, rows, views))
        for index, name in enumerate(sightings.cameras):
            to_first = placed[min(placed)].inverse @ placed[index] if index in placed else None
            paths[index].append(Move(time_s, to_first and moved_pose(poses[name], *to_first)))
    verdicts = Verdict("placed", reason="placed from single instants"), Refusal.SHARES_NOBODY.verdict()
    return Rig(tuple(with_path(camera, path, *verdicts) for camera, path in zip(cameras, paths, strict=True)))


def likely(sightings: Sightings) -> Sightings:
    return sightings.keep_boxes(confident(sightings.score, LIKELY_SHARE))


def spots_of(sightings: Sightings, rows: Array, views: Array) -> Spots:
    cues = (None if column is None else column[rows] for column in (sightings.joints, sightings.appearance))
    return Spots.of(views, sightings.frame_camera[sightings.frame[rows]], sightings.boxes[rows], *cues)
