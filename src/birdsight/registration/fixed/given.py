"""Validation of what the user gives: poses, mounts or one known length. It is kept wherever the people bear it out."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal

import numpy as np
from scipy.sparse.csgraph import connected_components

from birdsight.core import ASSUMED_STATURE_M, Array, Camera, InputError, Rig, Scale, Sightings, Sim2, ahead
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed.estimate import Estimate, initial_estimate
from birdsight.registration.fixed.ground_plane import GroundPoints, estimates_of, ground_points
from birdsight.registration.fixed.incremental import same_answer
from birdsight.registration.fixed.pose_changes import SLIGHTEST_DEG, gain_from_rotating
from birdsight.registration.fixed.tracklets import Tracklets, is_uncut
from birdsight.registration.fixed.verification import ENOUGH_INLIER_RATIO, ENOUGH_STRIDES, Agreement, agreements
from birdsight.registration.graph import own_pose

log = logging.getLogger(__name__)

CAMERAS_NAMED = {"stature": 0, "camera height": 1, "camera distance": 2}
STATURE_RANGE_M = (0.7, 2.5)  # from a toddler to the tallest adult
UNITS = {"feet": 3.281, "decimetres": 10.0, "inches": 39.37, "centimetres": 100.0, "millimetres": 1000.0}
WRONG_UNIT = 2.2  # people who come out this many times too tall or too short: about half-way to feet
LOWEST_M, TALLEST_MAST_M = 0.01, 60.0  # beyond these, a height is a mistake
# The rest are tuned.
SLIGHTLY_OFF = (0.75, 1.35)  # a scale that is off by no more than this is the user's to choose
FEWEST_BOXES, FEWEST_STRIDES = 20, 25.0  # to test a height by, and a pose
# Inlier ratios. Under the first, a given camera is placed afresh. Under the second, it goes even if that fails.
DOUBTFUL_RATIO, HOPELESS_RATIO = 0.3, 0.1
BETTER_RATIO = 0.15  # a new place must agree on this much more of the people to replace a given one
CLOCK_SHIFTS_S, BETTER_NATS = (-2, -1, -0.5, 0.5, 1, 2), 6.0


@dataclass(frozen=True)
class KnownLength:
    """People's usual stature, one camera's height over the floor, or the straight distance between two cameras."""

    kind: Literal["stature", "camera height", "camera distance"]
    length_m: float
    cameras: tuple[str, ...] = ()

    def check(self, names: Sequence[str]) -> None:
        if not 0 < self.length_m < np.inf:
            raise InputError(f"The {self.kind} must be a positive number of metres, not {self.length_m:g}.")
        if len(set(self.cameras)) != CAMERAS_NAMED[self.kind]:
            raise InputError(f"The {self.kind} needs the names of {CAMERAS_NAMED[self.kind]} different cameras.")
        for name in set(self.cameras) - set(names):
            raise InputError(f"The {self.kind} names camera {name}, but the cameras are {', '.join(names)}.")
        if self.kind == "stature":
            self.plausible(self.length_m / ASSUMED_STATURE_M)

    def plausible(self, factor: float) -> float:
        if not STATURE_RANGE_M[0] <= factor * ASSUMED_STATURE_M <= STATURE_RANGE_M[1]:
            raise InputError(
                f"A {self.kind} of {self.length_m:g} m makes people {factor * ASSUMED_STATURE_M:.3g} m tall. "
                "Give it in metres."
            )
        return factor


def rescaling(known: KnownLength | None, positions_m: Mapping[str, Array], adult_m: float) -> tuple[float, Scale]:
    """The factor for a map whose adults are `adult_m` tall. A length of a camera that is not placed cannot be used."""
    if known is None or not set(known.cameras) <= set(positions_m):
        return ASSUMED_STATURE_M / adult_m, Scale("assumed stature", ASSUMED_STATURE_M)
    ends = [positions_m[name] for name in known.cameras]
    length_m = adult_m if not ends else ends[0][2] if len(ends) == 1 else np.linalg.norm(ends[0] - ends[1])
    return known.plausible(known.length_m / float(length_m)), Scale(known.kind, known.length_m)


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


def _stature_ratio(camera: Camera, pose: Array, tracklets: Tracklets) -> float:
    if camera.lens is None:
        return np.nan
    boxes = tracklets.boxes[:: 1 + len(tracklets) // 500]
    boxes = boxes[is_uncut(boxes, tracklets.image_size)]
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


def given_estimate(camera: Camera, tracklets: Tracklets) -> Estimate:
    """A placed camera, in the stay that has the most of its boxes."""
    time_s, drift = camera.reference_time(tracklets.time_s), camera.clock_drift_ppm * 1e-6
    start_s, end_s, pose = max(camera.stays(), key=lambda stay: ((time_s >= stay[0]) & (time_s < stay[1])).sum())
    stay = tracklets.between(*((np.array([start_s, end_s]) - camera.time_offset_s) / (1 + drift)))
    estimate = initial_estimate(stay or tracklets, camera).posed(pose).fixing(unknown.MOUNT + unknown.PLACE)
    return replace(estimate, offset_s=camera.time_offset_s + drift * estimate.tracklets.middle_s, drift=drift)


def split_by_trust(given: Sequence[Estimate]) -> tuple[list[GroundPoints], dict[str, Agreement]]:
    """The given cameras that agree with each other, and those that are doubted. The worst goes first."""
    cameras, doubted = ground_points(given) if given else [], dict[str, Agreement]()
    while (worst := _most_doubtful(cameras, found := agreements(cameras))) is not None:
        doubted[cameras.pop(worst).name] = found[worst]
    return cameras, doubted


def _most_doubtful(cameras: Sequence[GroundPoints], found: Sequence[Agreement]) -> int | None:
    tested = [each.strides > FEWEST_STRIDES for each in found]
    bad = [k for k, each in enumerate(found) if tested[k] and each.walkers.inlier_ratio < DOUBTFUL_RATIO]
    # A camera that has no instant or place in common with the rest may have another clock.
    bad = bad or [k for k in range(1, len(cameras)) if not tested[k] and cameras[k].estimate.tracklets.has_walkers]
    if bad:
        misfit = [abs(np.median(each.stature_m) - ASSUMED_STATURE_M) if len(each) else np.inf for each in cameras]
        return min(bad, key=lambda k: (found[k].walkers.inlier_ratio, -misfit[k]))
    aside = [k for k, each in enumerate(found) if abs(each.median_bearing_error_deg) > SLIGHTEST_DEG / 2]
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


def _as_given(sightings: Sightings, rig: Rig) -> list[GroundPoints]:
    cameras = [camera for camera in rig.placed if camera.name in sightings.cameras and not camera.travels]
    seen = [(camera, Tracklets.of(sightings, sightings.cameras.index(camera.name))) for camera in cameras]
    estimates = [given_estimate(camera, tracklets) for camera, tracklets in seen if len(tracklets)]
    return ground_points(estimates) if len(estimates) > 1 else []
