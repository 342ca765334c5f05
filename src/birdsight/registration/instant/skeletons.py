"""Sharpens spots by their joints, which tell range, stature and facing better than a box, and show what is hidden."""

import numpy as np

from birdsight.association.compiled import inner, kernel
from birdsight.association.views import project
from birdsight.core import JOINT_NAMES, Array

# In statures: ahead of the body's axis, to its left, and up; then how far that strays on the level, and upright.
PARTS = {
    "nose": (0.065, 0.0, 0.915, 0.025, 0.016),
    "eye": (0.055, 0.019, 0.935, 0.03, 0.02),
    "ear": (0.005, 0.044, 0.925, 0.025, 0.016),
    "shoulder": (0.0, 0.1, 0.815, 0.016, 0.012),
    "hip": (0.0, 0.06, 0.52, 0.02, 0.018),
    "knee": (0.02, 0.055, 0.285, 0.05, 0.018),
    "ankle": (-0.01, 0.055, 0.05, 0.1, 0.016),
}
USED = [index for index, name in enumerate(JOINT_NAMES) if name.split("_")[-1] in PARTS]
TEMPLATE = np.array(
    [
        np.multiply(PARTS[name.split("_")[-1]], (1, 1 - 2 * ("right" in name), 1, 1, 1))
        for name in np.take(JOINT_NAMES, USED)
    ]
)
FEWEST_JOINTS = 6
PIXEL_NOISE = 0.0005  # as a share of the picture's diagonal
TAIL = 5.0
SUREST_FACING = 12.0  # heads and shoulders twist
X, Y, STATURE, COS, SIN, ERROR = range(6)


def has_skeleton(joints: Array) -> Array:
    enough: Array = np.isfinite(joints[:, USED, 0]).sum(axis=1) >= FEWEST_JOINTS
    return enough


def sharpen(spots: Array, views: Array, camera: Array, joints: Array, stature_m: float, spread_m: float) -> Array:
    """Changes the spots that have enough of the (N, 17, 2) joints, and says which."""
    seen = np.isfinite(joints[:, USED, 0])
    rows = np.flatnonzero(has_skeleton(joints))
    pixels, state = np.nan_to_num(joints[rows][:, USED]).astype(float, order="C"), np.zeros((len(rows), 5))
    state[:, :3] = spots["mean"][rows]
    prior = np.array([1e-5, 1e-5, spread_m**-2, 2.0, 2.0])
    for tolerance in (100.0, 10.0, 1.0):
        equations = np.zeros((len(rows), 6, 6))
        _linearise(views, camera[rows], pixels, np.ascontiguousarray(seen[rows]), state, tolerance, equations)
        covariance = np.linalg.inv(equations[:, :5, :5] + np.diag(prior))
        pull = equations[:, :5, ERROR] + prior * ((0, 0, stature_m, 0, 0) - state) * (0, 0, 1, 1, 1)
        step = np.einsum("nab,nb->na", covariance, pull)
        state += step / np.maximum(3 * np.hypot(step[:, :1], step[:, 1:2]) / np.hypot(state[:, :1], state[:, 1:2]), 1)
    facing = state[:, COS] + 1j * state[:, SIN]
    across = state[:, [SIN, COS]] * (-1, 1) / (abs(facing[:, None]) + 1e-9)
    noise = np.einsum("na,nab,nb->n", across, covariance[:, COS:, COS:], across) + 1 / SUREST_FACING
    spots["mean"][rows], spots["covariance"][rows] = state[:, :3], covariance[:, :3, :3]
    spots["facing"][rows] = facing / np.maximum(abs(facing), 1) / noise
    return rows


@kernel
def _linearise(
    views: Array, camera: Array, pixels: Array, seen: Array, state: Array, tolerance: float, equations: Array
) -> None:
    for row in range(len(state)):
        view, (x, y, stature, cos, sin) = views[camera[row]], state[row]
        for joint in range(len(TEMPLATE)):
            if not seen[row, joint]:
                continue
            ahead, left, up, level_stray, upright_stray = TEMPLATE[joint]
            ahead, left = 1.7 * ahead, 1.7 * left
            found = project(view, x + ahead * cos - left * sin, y + ahead * sin + left * cos, up * stature)
            for axis in range(2):
                gx, gy, gz = found[2 + 3 * axis], found[3 + 3 * axis], found[4 + 3 * axis]
                error = pixels[row, joint, axis] - found[axis]
                noise = stature**2 * (level_stray**2 * (gx * gx + gy * gy) + (upright_stray * gz) ** 2)
                noise += PIXEL_NOISE**2 * (view.width**2 + view.height**2) + error * error / (TAIL * tolerance)
                _add(
                    equations[row], (gx, gy, gz * up, gx * ahead + gy * left, gy * ahead - gx * left, error), 1 / noise
                )


@inner
def _add(equations: Array, slopes: tuple[float, float, float, float, float, float], weight: float) -> None:
    for a in range(5):
        for b in range(6):
            equations[a, b] += weight * slopes[a] * slopes[b]
