"""What a bundle adjustment fits: boxes and joints, grouped by the points that they are views of."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from birdsight.core import ASSUMED_STATURE_M, JOINT_NAMES, Array
from birdsight.core.arrays import run_starts
from birdsight.registration.plan import Plan

POSTURE_SPREAD = 0.025  # how much one person's height varies as they walk and stoop
STANDING_FRESH_S = 8.0  # jitter averages out, so somebody who stands goes on counting a little
# The joints that are fitted, with their usual height and its spread, in statures.
JOINT_HEIGHTS = {"nose": (0.91, 0.05), "shoulder": (0.81, 0.05), "elbow": (0.63, 0.12), "wrist": (0.5, 0.25)}
JOINT_HEIGHTS |= {"hip": (0.52, 0.05), "knee": (0.28, 0.035), "ankle": (0.05, 0.025)}
FITTED_JOINTS = [index for index, name in enumerate(JOINT_NAMES) if name.split("_")[-1] in JOINT_HEIGHTS]
JOINT_NOISE = 0.012  # as a share of the height of the person's box
MOST_JOINT_VIEWS = 12_000


class Observations(NamedTuple):
    """M views of L points on K trails. A point is a person at one instant, or one of their joints."""

    starts: Array  # (L + 1,) each point's views
    camera: Array  # (M,)
    pixels: Array  # (M, 4) a box, or a joint's x, y and standard deviation
    rate: Array  # (M, 4) pixels a second
    since_middle_s: Array  # (M,) of the camera's recording
    is_joint: Array  # (L,)
    weight: Array  # (L,) below 1, because the errors of nearby instants are alike
    trail: Array  # (L,) a trail has one stature
    height: Array  # (L, 2) the point's usual height and its spread, in statures
    first_guess: Array  # (L, 3)

    @classmethod
    def of(cls, plans: Sequence[Plan], person: Array, keep: Array, lone_weight: float) -> "Observations":
        """`person` and `keep` run over the plans' points, end to end. One camera's view alone counts `lone_weight`."""
        views = np.bincount(person)[person]
        rows = np.flatnonzero(keep & ((views > 1) | (lone_weight > 0)))

        def joined(columns: list[Array]) -> Array:
            return np.concatenate(columns)[rows]

        # The longest trail of a point's views comes first, and lends it its stature.
        trail_offsets = np.cumsum([0, *(plan.glimpses.trail.max(initial=0) + 1 for plan in plans)])
        trail = joined([plan.glimpses.trail + trail_offsets[index] for index, plan in enumerate(plans)])
        order = np.lexsort((-np.bincount(trail)[trail], person[rows]))
        rows, trail = rows[order], trail[order]
        point = np.cumsum(np.diff(person[rows], prepend=-1) > 0) - 1
        starts = run_starts(point, point.max(initial=-1) + 1)
        first = starts[:-1]

        certainty = 1 / joined([plan.spread[:, 0] + plan.spread[:, 2] for plan in plans])
        place = np.add.reduceat(certainty * joined([plan.place for plan in plans]), first) / np.bincount(
            point, certainty
        )
        fresh = joined([plan.fresh + plan.instants.step_s[plan.instant] / STANDING_FRESH_S for plan in plans])
        weight = np.minimum(np.bincount(point, fresh) / np.diff(starts), 1) * np.where(
            np.diff(starts) > 1, 1, lone_weight
        )
        glimpses = [plan.glimpses for plan in plans]
        boxes = cls(
            starts=starts,
            camera=joined([np.full(len(plan), index) for index, plan in enumerate(plans)]),
            pixels=joined([seen.boxes for seen in glimpses]),
            rate=joined([(seen.after - seen.before) / seen.span_s[:, None] for seen in glimpses]),
            since_middle_s=joined(
                [p.estimate.own_time(p.instants.time_s[p.instant]) - p.estimate.trails.middle_s for p in plans]
            ),
            is_joint=np.zeros(len(first), bool),
            weight=weight,
            trail=np.unique(trail[first], return_inverse=True)[1],
            height=np.tile([1.0, POSTURE_SPREAD], (len(first), 1)),
            first_guess=np.column_stack([place.real, place.imag, np.full(len(first), ASSUMED_STATURE_M)]),
        )
        if sum(seen.joints is not None for seen in glimpses) < 2:
            return boxes
        unseen = (len(JOINT_NAMES), 2)
        joints = [
            np.full((len(seen.trail), *unseen), np.nan) if seen.joints is None else seen.joints for seen in glimpses
        ]
        return boxes._with_joints(joined(joints)[:, FITTED_JOINTS], point)

    def _with_joints(self, joints: Array, person: Array) -> "Observations":
        """Adds the joints that two cameras see. `joints` (M, J, 2) and `person` (M,) go with the boxes."""
        stride = 1 + np.count_nonzero(~np.isnan(joints[..., 0])) // MOST_JOINT_VIEWS
        box, joint = np.nonzero(~np.isnan(joints[..., 0]))
        key = person[box] * joints.shape[1] + joint
        rows = np.flatnonzero((np.bincount(key)[key] > 1) & ((person[box] + joint) % stride == 0))
        rows = rows[np.argsort(key[rows], kind="stable")]
        box, joint = box[rows], joint[rows]
        first = np.flatnonzero(np.diff(key[rows], prepend=-1))
        owner = person[box[first]]
        height = np.array([JOINT_HEIGHTS[JOINT_NAMES[index].split("_")[-1]] for index in FITTED_JOINTS])[joint[first]]
        noise = JOINT_NOISE * np.abs(self.pixels[box, 2:] - self.pixels[box, :2]).max(axis=1, initial=0) + 0.5
        added = Observations(
            starts=len(self.camera) + np.append(first, len(rows))[1:],
            camera=self.camera[box],
            pixels=np.column_stack([joints[box, joint], noise, noise]),
            rate=np.tile((self.rate[box, :2] + self.rate[box, 2:]) / 2, 2),
            since_middle_s=self.since_middle_s[box],
            is_joint=np.ones(len(first), bool),
            weight=np.minimum(self.weight[owner] * stride, 1),
            trail=self.trail[owner],
            height=height,
            first_guess=self.first_guess[owner] * np.column_stack([np.ones((len(first), 2)), height[:, 0]]),
        )
        return Observations(*(np.concatenate(pair) for pair in zip(self, added, strict=True)))
