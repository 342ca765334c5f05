"""Articulated bodies, as balls at COCO's joints and a few more places."""

import math
from functools import cache

import numpy as np

from birdsight.association.jit_cache import cached_njit
from birdsight.core import JOINT_NAMES, Array
from birdsight.simulation.crowd import Figures

PARTS = (*JOINT_NAMES, "head", "chest", "belly", "left_toe", "right_toe")
PART = {name: index for index, name in enumerate(PARTS)}
PHASES = 64
# Per kind of part: its radius in statures, its share of the silhouette, and the part that it hangs from.
_KINDS = {
    "nose": (0.008, 0, "head"),
    "eye": (0.005, 0, "head"),
    "ear": (0.005, 0, "head"),
    "head": (0.062, 10, "chest"),
    "chest": (0.08, 16, "belly"),
    "belly": (0.075, 12, "chest"),
    "shoulder": (0.034, 5, "chest"),
    "elbow": (0.028, 3.5, "{}shoulder"),
    "wrist": (0.028, 2, "{}elbow"),
    "hip": (0.052, 8, "belly"),
    "knee": (0.037, 7.5, "{}hip"),
    "ankle": (0.036, 4, "{}knee"),
    "toe": (0.02, 1, "{}ankle"),
}
_NAMED = [(side + bar, *_KINDS[kind]) for side, bar, kind in (name.rpartition("_") for name in PARTS)]
RADIUS = np.array([radius for _, radius, _, _ in _NAMED])
SHARE = np.array([share for _, _, share, _ in _NAMED]) / 100
PARENT = np.array([PART[parent.format(side)] for side, _, _, parent in _NAMED])
# How far the left and right elbows are bent, and how freely the arms swing: loose, a bag, a phone, both hands busy.
ARM_STYLES = ((15, 15, 1.0), (20, 25, 1.2), (10, 15, 0.6), (15, 100, 0.5), (75, 75, 0.2))


def _pose(phase: float, vigour: float, arms: tuple[float, float, float]) -> Array:
    """(parts, 3) in statures, with x ahead, y to the left and z up. `vigour` is 0 standing and 1 walking."""

    def limb(length: float, forward_deg: float, outward: float = 0.0) -> Array:
        return np.array([length * np.sin(np.radians(forward_deg)), outward, -length * np.cos(np.radians(forward_deg))])

    lean = np.array([0.02 * vigour, 0, 0])
    at = {"belly": np.array([0, 0, 0.62]), "chest": lean / 2 + (0, 0, 0.745), "head": lean + np.array([0.01, 0, 0.938])}
    at["nose"] = at["head"] + (0.062, 0, -0.018)
    for side, sign, elbow_deg in (("left_", 1, arms[0]), ("right_", -1, arms[1])):
        cycle = 2 * np.pi * phase + (sign < 0) * np.pi
        thigh = vigour * (5 + 20 * np.sin(cycle))
        shin = thigh - vigour * (6 + 52 * max(np.cos(cycle + 0.45), 0) ** 2)
        arm = -vigour * arms[2] * 18 * np.sin(cycle) - 3
        at[side + "eye"] = at["head"] + (0.05, sign * 0.019, 0.002)
        at[side + "ear"] = at["head"] + (0, sign * 0.045, -0.008)
        at[side + "shoulder"] = lean + np.array([0, sign * 0.1, 0.815])
        at[side + "elbow"] = at[side + "shoulder"] + limb(0.18, arm, sign * 0.025)
        at[side + "wrist"] = at[side + "elbow"] + limb(0.165, arm + elbow_deg, -sign * elbow_deg / 1500)
        at[side + "hip"] = np.array([0, sign * 0.052, 0.526])
        at[side + "knee"] = at[side + "hip"] + limb(0.245, thigh)
        at[side + "ankle"] = at[side + "knee"] + limb(0.245, shin, sign * 0.012 * (1 - 2 * vigour))
        at[side + "toe"] = at[side + "ankle"] + limb(0.092, 80 + 0.6 * min(shin, 10), sign * 0.015)
    pose = np.array([at[name] for name in PARTS])
    pose[:, 2] -= (pose[:, 2] - RADIUS).min()
    return pose


@cache
def _poses() -> Array:
    """(styles, PHASES + 1, parts, 3): the phases of a stride, and then standing."""
    moments = [*((phase / PHASES, 1.0) for phase in range(PHASES)), (0.0, 0.0)]
    return np.array([[_pose(phase, vigour, arms) for phase, vigour in moments] for arms in ARM_STYLES])


def girth(person: Array) -> Array:
    """How broad each person is for their stature. Multiples of an irrational number spread evenly."""
    broad: Array = 0.9 + 0.3 * (person * 0.6180339887 % 1)
    return broad


def body_points(figures: Figures) -> Array:
    """(N, parts, 3) in the world."""
    points = np.empty((len(figures.person), len(PARTS), 3))
    phase = (figures.strides * PHASES).astype(np.int64) % PHASES
    vigour = np.minimum(np.sqrt(np.maximum(figures.speed_m_s - 0.05, 0) / 1.25), 1.15)
    style, broad = figures.person % len(ARM_STYLES), girth(figures.person)
    _place(_poses(), style, phase, vigour, broad, figures.stature_m, figures.xy_m, figures.heading_rad, points)
    return points


@cached_njit
def _place(
    poses: Array,
    style: Array,
    phase: Array,
    vigour: Array,
    broad: Array,
    stature_m: Array,
    xy_m: Array,
    heading_rad: Array,
    points: Array,
) -> None:
    for row in range(len(points)):
        cos, sin = math.cos(heading_rad[row]), math.sin(heading_rad[row])
        for part in range(points.shape[1]):
            for axis in range(3):
                standing, walking = poses[style[row], PHASES, part, axis], poses[style[row], phase[row], part, axis]
                points[row, part, axis] = stature_m[row] * (standing + vigour[row] * (walking - standing))
            ahead, left = points[row, part, 0], points[row, part, 1] * broad[row]
            points[row, part, 0] = xy_m[row, 0] + cos * ahead - sin * left
            points[row, part, 1] = xy_m[row, 1] + sin * ahead + cos * left
