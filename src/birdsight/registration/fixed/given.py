"""Validation of what the user gives: poses and mounts. They are kept wherever the people bear them out."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations, compress

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.transform import Rotation

from birdsight.core import ASSUMED_STATURE_M, Array, Camera, InputError, Rig, Sightings, Sim2, Verdict, ahead
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed.clocks import has_lag
from birdsight.registration.fixed.estimate import UNKNOWNS, Estimate, initial_estimate
from birdsight.registration.fixed.ground_plane import BOXES, GroundPoints, Instants, estimates_of, ground_points
from birdsight.registration.fixed.incremental import same_answer
from birdsight.registration.fixed.occlusion import floor_map_by_shape
from birdsight.registration.fixed.pose_changes import (
    SLIGHTEST_DEG,
    SURE_JUMP_NATS,
    BoxJumps,
    gain_from_rotating,
    likeliest_change,
)
from birdsight.registration.fixed.single_view import fit_mount, single_view_fits
from birdsight.registration.fixed.tracklets import Tracklets, is_uncut
from birdsight.registration.fixed.verification import ENOUGH_INLIER_RATIO, ENOUGH_STRIDES, Agreement, agreements
from birdsight.registration.graph import own_pose

log = logging.getLogger(__name__)

UNITS = {"feet": 3.281, "decimetres": 10.0, "inches": 39.37, "centimetres": 100.0, "millimetres": 1000.0}
WRONG_UNIT = 2.2  # people who come out this many times too tall or too short: about half-way to feet
LOWEST_M, TALLEST_MAST_M = 0.01, 60.0  # beyond these, a height is a mistake
# The rest are tuned.
SLIGHTLY_OFF = (0.75, 1.35)  # a scale that is off by no more than this is the user's to choose
WIDEST_WHOLE = 1.6  # a box that is this many times as wide for its height as the slimmest lacks its legs
FEWEST_BOXES, FEWEST_STRIDES = 20, 25.0  # to test a height by, and a pose
# Inlier ratios. Under the first, a given camera is placed afresh. Under the second, it goes even if that fails.
DOUBTFUL_RATIO, HOPELESS_RATIO = 0.3, 0.1
AGREEING, DISAGREEING = 0.65, 0.35  # a pair's inlier ratio, as a share of its cameras' best
LOW_RATIO = 0.55  # under this, the worst camera is tried with another tilt
LEAST_TILT_DEG = 2.5  # one view's boxes tell a tilt no better than this
BETTER_RATIO = 0.15  # a new place must agree on this much more of the people to replace a given one
CLOCK_SHIFTS_S, BETTER_NATS = (-2, -1, -0.5, 0.5, 1, 2), 6.0


def stature_scale(cameras: Sequence[Camera], tracklets: Mapping[str, Tracklets]) -> float:
    """How many times their assumed stature the given heights make people. Refuses other units and a mirrored world."""
    poses = {each: own_pose(each) if each.world_from_camera is None else each.world_from_camera for each in cameras}
    posed = {camera: pose for camera, pose in poses.items() if pose is not None}
    if not posed:
        return 1.0
    for camera in (camera for camera, pose in posed.items() if abs(pose[2, 3]) < LOWEST_M):
        raise InputError(f"The given rig puts camera {camera.name} in the floor. The floor is at z = 0, with z up.")
    if (height := float(np.median([pose[2, 3] for pose in posed.values()]))) < 0:
        raise InputError(
            "The given rig puts its cameras under the floor: its world is left-handed, or its z axis points down. "
            "The world must be right-handed, with z up and the floor at z = 0."
        )
    ratios = np.array([_stature_ratio(c, pose, tracklets[c.name]) for c, pose in posed.items() if c.name in tracklets])
    ratios = ratios[ratios > 0]
    ratio = float(np.median(ratios)) if len(ratios) else 1.0
    unanimous = len(ratios) > 1 and (abs(np.log(ratios / ratio)) < 0.4).mean() > 0.6
    too_high = height > TALLEST_MAST_M and not (len(ratios) and ratio < WRONG_UNIT)
    if too_high or (unanimous and not 1 / WRONG_UNIT < ratio < WRONG_UNIT):
        ratio = ratio if len(ratios) else height / 2.5
        unit = min(UNITS, key=lambda name: abs(np.log(UNITS[name] / ratio)))
        seems = f"seems to be in {unit}" if abs(np.log(UNITS[unit] / ratio)) < 0.45 else "is not in metres"
        raise InputError(
            f"The given rig {seems}: its cameras are {height:.4g} above the floor, "
            f"which makes people about {ratio * ASSUMED_STATURE_M:.3g} tall. Give its positions in metres."
        )
    return float(np.clip(ratio, *SLIGHTLY_OFF))


def check_pinned(camera: Camera, tracklets: Tracklets) -> None:
    """Of a camera that its pins have placed."""
    assert camera.world_from_camera is not None
    if abs(np.log(ratio := _stature_ratio(camera, camera.world_from_camera, tracklets))) > np.log(WRONG_UNIT):
        stature_m = ratio * ASSUMED_STATURE_M
        raise InputError(
            f"The pins of camera {camera.name} make people {stature_m:.3g} tall. Give their places in metres."
        )


def _stature_ratio(camera: Camera, pose: Array, tracklets: Tracklets) -> float:
    if camera.lens is None:
        return np.nan
    boxes = tracklets.boxes[:: 1 + len(tracklets) // 500]
    boxes = boxes[is_uncut(boxes, tracklets.image_size)]
    shape = (boxes[:, 2] - boxes[:, 0]) / (boxes[:, 3] - boxes[:, 1])
    boxes = boxes[shape < WIDEST_WHOLE * np.quantile(shape, 0.15)] if len(boxes) else boxes
    ends = np.stack([np.column_stack([boxes[:, ::2].mean(axis=1), boxes[:, edge]]) for edge in (1, 3)])
    rays = camera.lens.rays(ends) @ pose[:3, :3].T
    head, feet = rays[..., 2] / (np.hypot(rays[..., 0], rays[..., 1]) + 1e-9)
    usable = (feet < -0.01) & (head > feet)
    if usable.sum() < max(FEWEST_BOXES, len(boxes) / 2):
        return np.nan
    return float(np.median(1 - head[usable] / feet[usable]) * pose[2, 3] / ASSUMED_STATURE_M)


def mount_fits_people(camera: Camera, sightings: Sightings) -> bool:
    """Of a mount that a robot states. Its base need not be on the floor, and its description may be of another."""
    assert camera.mount is not None
    tracklets = Tracklets.of(sightings, sightings.cameras.index(camera.name))
    if SLIGHTLY_OFF[0] < stature_scale([camera], {camera.name: tracklets}) < SLIGHTLY_OFF[1]:
        return True
    log.warning(
        "Camera %s is said to be %.2f m above the floor, tilted by %.0f°, which does not fit the people that it sees. "
        "Its mount is found from them instead.",
        *(camera.name, camera.mount.height_m, camera.mount.pitch_deg),
    )
    return False


def without_stale_history(sightings: Sightings, rig: Rig) -> Rig:
    """Knocks and a clock's steps belong to the recording that a rig was made from. Later ones need its last poses."""
    cameras = [camera for camera in rig.placed if camera.name in sightings.cameras and not camera.travels]
    if not any(camera.moves or camera.clock_corrections for camera in cameras):
        return rig
    seen = {camera.name: Tracklets.of(sightings, sightings.cameras.index(camera.name)) for camera in cameras}
    cameras = [camera for camera in cameras if len(seen[camera.name])]

    def latest(camera: Camera) -> Camera:
        return replace(camera, world_from_camera=camera.pose_at(np.inf), moves=(), clock_corrections=(), verdict=None)

    def stays(camera: Camera) -> list[Estimate]:
        own = seen[camera.name].retimed(camera.clock_corrections)
        return [each for stay in camera.stays() if len((each := _in_stay(camera, own, stay)).tracklets)]

    def evidence(cameras: Sequence[Camera]) -> float:
        estimates = [stay for camera in cameras for stay in stays(camera)]
        return sum(each.overall.evidence for each in agreements(ground_points(estimates))) if estimates[1:] else 0.0

    later = {camera.name: latest(camera) for camera in cameras if camera.moves or camera.clock_corrections}
    if evidence([later.get(camera.name, camera) for camera in cameras]) <= evidence(cameras):
        return rig
    return replace(rig, cameras=tuple(later.get(camera.name, camera) for camera in rig.cameras))


def with_tilt_checked(camera: Camera, tracklets: Tracklets) -> Camera:
    """Of a camera that no other can check. It is turned if its people only stand on one floor that way."""
    if not camera.placed or camera.moves or not tracklets.has_walkers:
        return camera
    given = given_estimate(camera, tracklets)
    fits = single_view_fits(replace(given, free=given.free | np.isin(np.arange(UNKNOWNS), unknown.MOUNT)))
    if not fits or fits[0].floor_map:
        return camera
    fit = fit_mount(GroundPoints.of(fits[0], Instants.shared_by([given], BOXES)), 1.0)
    turn, _ = Rotation.align_vectors([given.pose[2, :3]], [fit.estimates[0].pose[2, :3]])
    spread_deg = np.degrees(np.sqrt(np.trace(fit.covariance()[:2, :2])))
    if (turn_deg := np.degrees(turn.magnitude())) < max(LEAST_TILT_DEG, 4 * spread_deg):
        return camera
    pose = given.pose
    pose[:3, :3] = pose[:3, :3] @ turn.as_matrix()
    reason = f"was tilted by {turn_deg:.0f}° against the floor that its people stand on, and was put right"
    return replace(camera, world_from_camera=pose, verdict=Verdict("placed", reason=reason))


def given_estimate(camera: Camera, tracklets: Tracklets) -> Estimate:
    """A placed camera, in the stay that has the most of its boxes."""
    estimate = max((_in_stay(camera, tracklets, stay) for stay in camera.stays()), key=lambda each: len(each.tracklets))
    estimate = estimate if len(estimate.tracklets) else _in_stay(camera, tracklets, (-np.inf, np.inf, estimate.pose))
    return replace(estimate, floor_map=floor_map_by_shape(estimate))


def _in_stay(camera: Camera, tracklets: Tracklets, stay: tuple[float, float, Array]) -> Estimate:
    """The tracklets have the clock's corrections already."""
    drift = camera.clock_drift_ppm * 1e-6
    own = tracklets.between(*((np.array(stay[:2]) - camera.time_offset_s) / (1 + drift)))
    estimate = initial_estimate(own, camera).posed(stay[2]).fixing(unknown.MOUNT + unknown.PLACE)
    return replace(estimate, offset_s=camera.time_offset_s + drift * own.middle_s, drift=drift)


def split_by_trust(given: Sequence[GroundPoints]) -> tuple[list[GroundPoints], dict[str, Agreement]]:
    """The given cameras that agree with each other, and those that are doubted. The worst goes first."""
    cameras, doubted = list(given), dict[str, Agreement]()
    while (worst := _most_doubtful(cameras, found := agreements(cameras))) is not None:
        doubted[cameras.pop(worst).name] = found[worst]
    return cameras, doubted


def factions(cameras: Sequence[GroundPoints]) -> list[list[GroundPoints]]:
    """Groups that agree within themselves and contradict each other, largest first. Usually there is one."""
    if len(cameras) < 3:
        return [list(cameras)]
    ratios = np.full((len(cameras),) * 2, np.nan)
    for one, found in enumerate(agreements(cameras)):
        for other in np.unique(found.neighbour):
            rows = (found.neighbour == other) & found.walking
            if found.weight[rows] @ found.visibility[rows] > ENOUGH_STRIDES:
                ratios[one, other] = found.among(rows).inlier_ratio
    best = np.fmax.reduce(ratios, axis=1, initial=0)
    best = np.minimum(best, best[:, None])  # how well both cameras agree with somebody
    agree, disagree = ratios >= np.maximum(AGREEING * best, DOUBTFUL_RATIO), ratios <= DISAGREEING * best
    part = connected_components(agree, directed=False)[1]
    quarrels = disagree & disagree.T & (part[:, None] != part)
    sides = sorted(
        set(part[quarrels.any(axis=1) & (np.bincount(part)[part] > 1)]),
        key=lambda side: -np.count_nonzero(part == side),
    )
    apart = [np.isin(part, part[quarrels[part == side].any(axis=0)]) for side in sides]
    return [list(compress(cameras, ~each)) for each in apart] or [list(cameras)]


def _most_doubtful(cameras: Sequence[GroundPoints], found: Sequence[Agreement]) -> int | None:
    tested = [each.strides > FEWEST_STRIDES for each in found]
    bad = [k for k, each in enumerate(found) if tested[k] and each.walkers.inlier_ratio < DOUBTFUL_RATIO]
    # A camera that has no instant or place in common with the rest may have another clock.
    bad = bad or [k for k in range(1, len(cameras)) if not tested[k] and cameras[k].estimate.tracklets.has_walkers]
    if bad:
        misfit = [abs(np.median(each.stature_m) - ASSUMED_STATURE_M) if len(each) else np.inf for each in cameras]
        return min(bad, key=lambda k: (found[k].walkers.inlier_ratio, -misfit[k]))
    # A camera that has turned or tilted has its matches to one side, or else fewer than its neighbours.
    ratios = np.array([each.walkers.inlier_ratio if own else np.nan for each, own in zip(found, tested, strict=True)])
    aside = [k for k, each in enumerate(found) if each.median_error_deg > SLIGHTEST_DEG / 2]
    aside += [int(np.nanargmin(ratios))] if any(tested) and np.nanmin(ratios) < LOW_RATIO else []
    gains = {k: gain_from_rotating(cameras[k].estimate, found[k].neighbours(cameras)) for k in aside}
    return max(gains, key=gains.__getitem__) if any(gains.values()) else None


def restore_given(
    group: list[GroundPoints], posed: Mapping[str, Estimate], doubted: Mapping[str, Agreement]
) -> list[GroundPoints]:
    """A doubted camera keeps its given pose, on the clock that was found, unless there is clear evidence against it."""
    estimates = {camera.name: camera.estimate for camera in group}
    for name, agreement in doubted.items():
        if name not in estimates:
            if agreement.strides <= FEWEST_STRIDES or agreement.walkers.inlier_ratio > HOPELESS_RATIO:
                estimates[name] = posed[name]
            continue
        found = estimates[name]
        kept = replace(posed[name], offset_s=found.during(posed[name].tracklets).offset_s)
        *others, new, old = ground_points([*(each for each in estimates.values() if each is not found), found, kept])
        old_ratio, new_ratio = (Agreement.of(each, others).overall.inlier_ratio for each in (old, new))
        alike = len(new) > 0 and same_answer(found, kept, complex(new.place.mean()))
        if old_ratio > new_ratio - BETTER_RATIO and alike and not gain_from_rotating(kept, estimates_of(others)):
            estimates[name] = kept
    return ground_points(list(estimates.values())) if doubted else group


def refuse_mirrored(given: Mapping[str, Estimate], found: Sequence[Estimate]) -> None:
    """A left-handed world whose rotations were patched up shows only in the layout."""
    pairs = [(given[each.name], each) for each in found if each.name in given]
    if len(pairs) < 3:
        return
    theirs, ours = np.array([(told.place, own.place) for told, own in pairs]).T
    straight, mirrored = Sim2.fit(theirs, ours), Sim2.fit(theirs.conj(), ours)
    straight_m, mirrored_m = abs(straight(theirs) - ours).mean(), abs(mirrored(theirs.conj()) - ours).mean()
    headings = [ahead(told.pose).conjugate() * mirrored.turn / ahead(own.pose) for told, own in pairs]
    if mirrored_m < 0.2 * straight_m and straight_m > 1 and abs(np.angle(headings)).max() < 0.3:
        raise InputError(
            "The given rig is a mirror image of where the cameras stand: its world is left-handed. "
            "Negate y in every camera's position and direction."
        )


def rig_evidence(sightings: Sightings, rig: Rig) -> float:
    """In nats, that its cameras as they stand see the same people at the same places."""
    return sum(each.overall.evidence for each in agreements(_as_given(sightings, rig)))


def is_synchronised(sightings: Sightings, rig: Rig) -> bool:
    """Not if a camera agrees better at another offset, or two disagree and no chain of agreeing ones joins them."""
    cameras = _as_given(sightings, rig)
    for camera in cameras:
        others, own = [each for each in cameras if each is not camera], camera.estimate
        shifted = [GroundPoints.of(replace(own, offset_s=own.offset_s + by), camera.instants) for by in CLOCK_SHIFTS_S]
        evidence, *rivals = (Agreement.of(each, others).walkers.evidence for each in [camera, *shifted])
        if max(rivals) > evidence + BETTER_NATS:
            return False
    agree, disagree = np.zeros((2, len(cameras), len(cameras)), bool)
    for one, other in combinations(range(len(cameras)), 2):
        found = Agreement.of(cameras[one], [cameras[other]])
        if found.strides > ENOUGH_STRIDES:
            (agree if found.walkers.inlier_ratio >= 2 * ENOUGH_INLIER_RATIO else disagree)[one, other] = True
    group = connected_components(agree, directed=False)[1]
    return not (disagree & (group[:, None] != group)).any()


def is_borne_out(sightings: Sightings, rig: Rig) -> bool:
    """A quick look for anything that a calibration would mend: a wrong pose, a knock, or a clock that is off."""
    found = agreements(cameras := _as_given(sightings, rig))
    if not cameras or any(BoxJumps.of(each.estimate).sharpest()[1] > SURE_JUMP_NATS for each in cameras):
        return False
    return not (has_lag(cameras) or _most_doubtful(cameras, found) is not None or likeliest_change(cameras, found))


def _as_given(sightings: Sightings, rig: Rig) -> list[GroundPoints]:
    cameras = [camera for camera in rig.placed if camera.name in sightings.cameras and not camera.travels]
    seen = [(camera, Tracklets.of(sightings, sightings.cameras.index(camera.name))) for camera in cameras]
    estimates = [
        given_estimate(camera, tracklets.retimed(camera.clock_corrections))
        for camera, tracklets in seen
        if len(tracklets)
    ]
    return ground_points(estimates) if len(estimates) > 1 else []
