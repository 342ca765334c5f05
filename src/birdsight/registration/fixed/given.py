"""What the user knows of the cameras: checked against the people, and kept where it holds.

Whether the people bear out a rig as it stands, with nothing fitted.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal

import numpy as np
from scipy.sparse.csgraph import connected_components

from birdsight.core import (
    ASSUMED_STATURE_M,
    Array,
    Camera,
    InputError,
    Rig,
    Scale,
    Sightings,
    ahead,
    fit_similarity,
    pose_from_angles,
)
from birdsight.measurement import BORDER
from birdsight.registration.fixed import estimate as unknown
from birdsight.registration.fixed.bundle_adjustment import shared_plans
from birdsight.registration.fixed.estimate import Estimate, initial_estimate
from birdsight.registration.fixed.ground_plane import Plan
from birdsight.registration.fixed.incremental import same_answer
from birdsight.registration.fixed.pose_changes import SLIGHTEST_DEG, gain_from_turning
from birdsight.registration.fixed.tracklets import Tracklets
from birdsight.registration.fixed.verification import ENOUGH_SHARE, ENOUGH_WALKING, Agreement, agreements
from birdsight.registration.fixed.voting import BOXES

log = logging.getLogger(__name__)

UNITS = {"feet": 3.281, "decimetres": 10.0, "inches": 39.37, "centimetres": 100.0, "millimetres": 1000.0}
WRONG_UNIT = 2.2  # people who come out this many times too tall or too short
SLIGHTLY_OFF = (0.75, 1.35)  # a scale that is off by no more than this is the user's to choose
LOWEST_M, TALLEST_MAST_M = 0.01, 60.0
FEWEST_BOXES = 20
DOUBTFUL_SHARE = 0.3  # a given camera that agrees on fewer people is placed afresh, to see if that does better
ENOUGH_CHANCES = 25.0
BETTER_SHARE = 0.15  # a new place must agree on this much more of the people to replace a given one
HOPELESS_SHARE = 0.1


def stature_scale(cameras: Sequence[Camera], tracklets: Mapping[str, Tracklets]) -> float:
    """How many times their assumed stature the given heights make people. Refuses other units and a mirrored world."""
    posed = [camera for camera in map(_with_any_pose, cameras) if camera.world_from_camera is not None]
    heights = np.array([camera.world_from_camera[2, 3] for camera in posed])  # type: ignore[index]
    for camera in (camera for camera, height in zip(posed, heights, strict=True) if abs(height) < LOWEST_M):
        raise InputError(f"The given rig puts camera {camera.name} in the floor. The floor is at z = 0, with z up.")
    if len(posed) and np.median(heights) < 0:
        raise InputError(
            "The given rig puts its cameras under the floor: its world is left-handed, or its z axis points down. "
            "The world must be right-handed, with z up and the floor at z = 0."
        )
    ratios = np.array([_stature_ratio(camera, tracklets[camera.name]) for camera in posed if camera.name in tracklets])
    ratios = ratios[ratios > 0]
    ratio = float(np.median(ratios)) if len(ratios) else 1.0
    unanimous = len(ratios) > 1 and (abs(np.log(ratios / ratio)) < 0.4).mean() > 0.6
    too_high = len(posed) and np.median(heights) > TALLEST_MAST_M and not (len(ratios) and ratio < WRONG_UNIT)
    if too_high or (unanimous and not 1 / WRONG_UNIT < ratio < WRONG_UNIT):
        ratio = ratio if len(ratios) else float(np.median(heights)) / 2.5
        unit = min(UNITS, key=lambda name: abs(np.log(UNITS[name] / ratio)))
        seems = f"seems to be in {unit}" if abs(np.log(UNITS[unit] / ratio)) < 0.45 else "is not in metres"
        raise InputError(
            f"The given rig {seems}: its cameras are {np.median(heights):.4g} above the floor, "
            f"which makes people about {ratio * ASSUMED_STATURE_M:.3g} tall. Give its positions in metres."
        )
    return float(np.clip(ratio, *SLIGHTLY_OFF))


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


def as_given(camera: Camera, tracklets: Tracklets) -> Estimate:
    """A placed camera, in the stay that has the most of its boxes."""
    time_s = camera.reference_time(tracklets.time_s)
    start_s, end_s, pose = max(
        camera.stays(), key=lambda stay: np.count_nonzero((time_s >= stay[0]) & (time_s < stay[1]))
    )
    drift = camera.clock_drift_ppm * 1e-6
    stay = tracklets.between(*((np.array([start_s, end_s]) - camera.time_offset_s) / (1 + drift)))
    estimate = (
        initial_estimate(stay if len(stay) else tracklets, camera).posed(pose).fixing(unknown.MOUNT + unknown.PLACE)
    )
    return replace(estimate, offset_s=camera.time_offset_s + drift * estimate.tracklets.middle_s, drift=drift)


def sort_out(given: Sequence[Estimate]) -> tuple[list[Plan], dict[str, Agreement]]:
    """The given cameras that agree with each other, and those that do not. The worst goes first."""
    plans = shared_plans(given, BOXES) if given else []
    doubted: dict[str, Agreement] = {}
    while True:
        found = agreements(plans)
        chances = [each.chances(each.walking) for each in found]
        bad = [k for k, each in enumerate(found) if chances[k] > ENOUGH_CHANCES and each.walking_share < DOUBTFUL_SHARE]
        # A camera that has no instant or place in common with the rest may have another clock.
        bad = bad or [
            k for k in range(1, len(plans)) if chances[k] <= ENOUGH_CHANCES and plans[k].estimate.tracklets.has_walkers
        ]
        if bad:
            worst = min(bad, key=lambda k: (found[k].walking_share, -_misfit(plans[k])))
        elif (gains := _gains_from_turning(plans, found)).any():
            worst = int(gains.argmax())
        else:
            return plans, doubted
        doubted[plans.pop(worst).estimate.name] = found[worst]


def restored(group: list[Plan], posed: Mapping[str, Estimate], doubted: Mapping[str, Agreement]) -> list[Plan]:
    """A doubted camera keeps its given pose, on the clock that was found, unless there is clear evidence against it."""
    estimates = {plan.estimate.name: plan.estimate for plan in group}
    for name, agreement in doubted.items():
        if name not in estimates:
            untested = agreement.chances(agreement.walking) <= ENOUGH_CHANCES
            if untested or agreement.walking_share > HOPELESS_SHARE:
                estimates[name] = posed[name]
            continue
        found = estimates[name]
        kept = replace(posed[name], offset_s=found.during(posed[name].tracklets).offset_s)
        *others, new, old = shared_plans(
            [*(each for each in estimates.values() if each is not found), found, kept], BOXES
        )
        as_good = Agreement.of(old, others).share > Agreement.of(new, others).share - BETTER_SHARE
        alike = len(new) > 0 and same_answer(found, kept, complex(new.place.mean()))
        if as_good and alike and not gain_from_turning(kept, [plan.estimate for plan in others]):
            estimates[name] = kept
    return shared_plans(list(estimates.values()), BOXES) if doubted else group


def refuse_mirrored(given: Mapping[str, Estimate], found: Sequence[Estimate]) -> None:
    """A left-handed world whose rotations were patched up shows only in the layout."""
    pairs = [(given[each.name].pose, each.pose) for each in found if each.name in given]
    if len(pairs) < 3:
        return
    theirs, ours = (np.array([complex(*pair[side][:2, 3]) for pair in pairs]) for side in (0, 1))
    errors = []
    for layout in (theirs, theirs.conj()):
        turn, shift_m = fit_similarity(layout, ours)
        errors.append(abs(turn * layout + shift_m - ours).mean())
    headings = np.array([ahead(theirs).conjugate() * turn / ahead(ours) for theirs, ours in pairs])
    if errors[1] < 0.2 * errors[0] and errors[0] > 1 and abs(np.angle(headings)).max() < 0.3:
        raise InputError(
            "The given rig is a mirror image of where the cameras stand: its world is left-handed. "
            "Negate y in every camera's position and direction."
        )


def _gains_from_turning(plans: Sequence[Plan], found: Sequence[Agreement]) -> Array:
    """(C,) for the cameras whose matches lie to one side."""
    gains = np.zeros(len(plans))
    for index, each in enumerate(found):
        if abs(each.usual_turn_deg) > SLIGHTEST_DEG / 2:
            gains[index] = gain_from_turning(
                plans[index].estimate, [plans[k].estimate for k in np.unique(each.neighbour)]
            )
    return gains


def _misfit(plan: Plan) -> float:
    return float(abs(np.median(plan.stature_m) - ASSUMED_STATURE_M)) if len(plan) else np.inf


def _with_any_pose(camera: Camera) -> Camera:
    if camera.world_from_camera is not None or camera.mount is None:
        return camera
    mount = camera.mount
    return replace(
        camera, world_from_camera=pose_from_angles((0, 0, mount.height_m), 90, mount.pitch_deg, mount.roll_deg)
    )


def _stature_ratio(camera: Camera, tracklets: Tracklets) -> float:
    boxes, size = tracklets.boxes[:: 1 + len(tracklets) // 500], np.array(tracklets.image_size)
    boxes = boxes[(boxes[:, :2] > BORDER * size).all(axis=1) & (boxes[:, 2:] < (1 - BORDER) * size).all(axis=1)]
    if camera.lens is None or camera.world_from_camera is None:
        return np.nan
    ends = np.stack([np.column_stack([boxes[:, ::2].mean(axis=1), boxes[:, edge]]) for edge in (1, 3)])
    rays = camera.lens.rays(ends) @ camera.world_from_camera[:3, :3].T
    head, feet = rays[..., 2] / (np.hypot(rays[..., 0], rays[..., 1]) + 1e-9)
    usable = (feet < -0.01) & (head > feet)
    if usable.sum() < max(FEWEST_BOXES, len(boxes) / 2):
        return np.nan
    return float(np.median(1 - head[usable] / feet[usable]) * camera.world_from_camera[2, 3] / ASSUMED_STATURE_M)


SHIFTS_S = (-2, -1, -0.5, 0.5, 1, 2)
BETTER_NATS = 6.0


def rig_evidence(sightings: Sightings, rig: Rig) -> float:
    """The evidence, in nats, that its cameras see the same people at the same places."""
    return sum(each.overall[1] for each in agreements(_plans(sightings, rig)))


def is_synchronised(sightings: Sightings, rig: Rig) -> bool:
    """Not if a camera agrees better at another offset, or two disagree and no chain of agreeing ones joins them."""
    plans = _plans(sightings, rig)
    for plan in plans:
        others, own = [each for each in plans if each is not plan], plan.estimate
        shifted = (Plan.of(replace(own, offset_s=own.offset_s + shift_s), plan.instants) for shift_s in SHIFTS_S)
        if max(_walking_evidence(each, others) for each in shifted) > _walking_evidence(plan, others) + BETTER_NATS:
            return False
    agree, disagree = np.zeros((2, len(plans), len(plans)), bool)
    for one, other in combinations(range(len(plans)), 2):
        found = Agreement.of(plans[one], [plans[other]])
        if found.chances(found.walking) > ENOUGH_WALKING:
            (agree if found.walking_share >= 2 * ENOUGH_SHARE else disagree)[one, other] = True
    group = connected_components(agree, directed=False)[1]
    return not (disagree & (group[:, None] != group)).any()


def _walking_evidence(plan: Plan, others: list[Plan]) -> float:
    found = Agreement.of(plan, others)
    return found.among(found.walking)[1]


def _plans(sightings: Sightings, rig: Rig) -> list[Plan]:
    cameras = [camera for camera in rig.placed if camera.name in sightings.cameras and not camera.travels]
    seen = [(camera, Tracklets.of(sightings, sightings.cameras.index(camera.name))) for camera in cameras]
    estimates = [as_given(camera, tracklets) for camera, tracklets in seen if len(tracklets)]
    return shared_plans(estimates, BOXES) if len(estimates) > 1 else []


CAMERAS_NAMED = {"stature": 0, "camera height": 1, "camera distance": 2}
STATURE_RANGE_M = (0.7, 2.5)
ADULT, CHILD = (1.0, 0.06), (0.73, 0.1)  # mean and spread, in adult statures; people who sit are like children
MOST_PEOPLE = 24  # tracklets are the same few people again
MANY_CHILDREN = 3.0  # nats: one short and one tall adult are no parent and child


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


def adult_stature(statures_m: Array, weights: Array) -> float:
    """The stature of the adults in a fit that has made the middling person an adult, which many children spoil."""
    adult_m = ASSUMED_STATURE_M * np.linspace(1, 1.35, 36)[:, None]
    adults, children = (
        np.exp(-(((statures_m / adult_m - mean) / spread) ** 2) / 2) / (spread * adult_m)
        for mean, spread in (ADULT, CHILD)
    )
    weights = weights * min(MOST_PEOPLE / (weights.sum() + 1e-9), 1)
    few, many = (np.log(share * children + (1 - share) * adults + 0.01) @ weights for share in (0.1, 0.5))
    return float(adult_m[many.argmax(), 0]) if many.max() > few.max() + MANY_CHILDREN else ASSUMED_STATURE_M


def rescaling(known: KnownLength | None, positions_m: Mapping[str, Array], adult_m: float) -> tuple[float, Scale]:
    """The factor for a map whose adults are `adult_m` tall. A length of a camera that is not placed cannot be used."""
    if known is None or not set(known.cameras) <= set(positions_m):
        return ASSUMED_STATURE_M / adult_m, Scale("assumed stature", ASSUMED_STATURE_M)
    ends = [positions_m[name] for name in known.cameras]
    length_m = adult_m if not ends else ends[0][2] if len(ends) == 1 else np.linalg.norm(ends[0] - ends[1])
    return known.plausible(known.length_m / float(length_m)), Scale(known.kind, known.length_m)
