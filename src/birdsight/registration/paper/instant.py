"""The paper's method on one instant."""

from dataclasses import dataclass

import numpy as np

from birdsight.core import Array
from birdsight.registration.graph import Order
from birdsight.registration.paper.layouts import LEAST_LEAD, layout_leads
from birdsight.registration.paper.merging import Thresholds, mean_poses, memberships, merge
from birdsight.registration.paper.propagation import Poses, Registration, register, similarities


@dataclass(frozen=True, eq=False)
class Overview:
    """The cameras and P people on the root's floor."""

    registration: Registration
    person: Array  # (N,) for each sighting, or -1
    direction: Array  # (P,)
    place_m: Array  # (P,)


def overview(
    own: Poses, features: Array | None, thresholds: Thresholds, root: int = 0, order: Order = "breadth-first"
) -> Overview:
    """`features` is (N, D), or None where there were no pictures."""
    if features is None:
        found = register(own, layout_leads(own), LEAST_LEAD, root, order)
        alike = np.ones((len(own.camera),) * 2, bool)
    else:
        similarity = similarities(features)
        found = register(own, similarity, thresholds.similarity, root, order)
        alike = similarity > thresholds.similarity
    person = merge(found, alike, thresholds)
    return Overview(found, person, *mean_poses(memberships(person), found.poses.direction, found.poses.place_m))
