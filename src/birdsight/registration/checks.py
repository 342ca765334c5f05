"""Whether the people bear out a rig as it stands, with nothing fitted."""

from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy.sparse.csgraph import connected_components

from birdsight.core import Rig, Sightings
from birdsight.registration.evidence import ENOUGH_SHARE, ENOUGH_WALKING, Agreement, agreements
from birdsight.registration.given import as_given
from birdsight.registration.pairing import BOXES
from birdsight.registration.plan import Plan
from birdsight.registration.refinement import shared_plans
from birdsight.registration.trails import Trails

SHIFTS_S = (-2, -1, -0.5, 0.5, 1, 2)
BETTER_NATS = 6.0


def support(sightings: Sightings, rig: Rig) -> float:
    """The evidence, in nats, that its cameras see the same people at the same places."""
    return sum(each.overall[1] for each in agreements(_plans(sightings, rig)))


def is_in_step(sightings: Sightings, rig: Rig) -> bool:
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
    seen = [(camera, Trails.of(sightings, sightings.cameras.index(camera.name))) for camera in cameras]
    estimates = [as_given(camera, trails) for camera, trails in seen if len(trails)]
    return shared_plans(estimates, BOXES) if len(estimates) > 1 else []
