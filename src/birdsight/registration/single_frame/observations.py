"""Ground-plane observations: each person of one instant as a Gaussian on the floor of the camera that sees them.

A box is lifted by the box model. Where there are joints, a rigid skeleton is fitted to them by Gauss-Newton with
Student's t weights: they tell range, stature and facing better than a box, and show what is hidden.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from birdsight.core import ASSUMED_STATURE_M, JOINT_NAMES, Array, run_starts
from birdsight.measurement import SKELETON, STATURE_SPREAD_M, kernel, lift, project, shared_area, sure_joints

# The Gaussian is over x, y and stature. `facing` is a von Mises direction, whose length is its concentration.
POINT = np.dtype([("mean", "f8", (3,)), ("covariance", "f8", (3, 3)), ("facing", "c16")], align=True)
COS, SIN, RESIDUAL = 3, 4, 5  # columns of the skeleton's normal equations, after those three
_PARTS = {index: part for index, name in enumerate(JOINT_NAMES) if (part := SKELETON.get(name.split("_")[-1]))}
USED = list(_PARTS)
TEMPLATE = np.array([p._replace(left=-p.left) if "right" in JOINT_NAMES[k] else p for k, p in _PARTS.items()])

MOST_POINTS = 30  # of one camera, the nearest: the search costs their fourth power
FEWEST_JOINTS = 6  # twelve coordinates for five unknowns
SCALE_SPREAD_M = 0.25  # of the usual stature: given heights can be off, and everybody can be a child
LARGEST_MISFIT = 25.0  # χ² of a box that a person could fill: five standard deviations
# Tuned on simulated csrd scenes, shelf and terrace.
JOINT_NOISE, JOINT_DOF = 0.0005, 5.0  # as a share of the picture's diagonal, and Student's degrees of freedom
SUREST_FACING = 12.0  # a concentration, about 17°: heads and shoulders twist
SHORT = 0.9  # of the usual stature
DETECTOR_BIAS_M = 0.06  # in stature
APPEARANCE_WEIGHT = 6.0  # nats for each unit of cosine similarity
OVERLAP = 0.6  # the IoU of two boxes on one person, and the share of a lower edge that a nearer box hides
NARROWEST_CROWD_M = 2.5  # a standard deviation


@dataclass(frozen=True, eq=False)
class GroundPoints:
    views: Array  # (C,) VIEW, each in its own frame
    camera: Array  # (N,) sorted; each camera's best-placed people come first
    points: Array  # (N,) POINT
    alike: Array  # (N, N) the log likelihood ratio of two being one person, by their appearance
    stature_m: float  # the usual one
    row: Array  # (N,) of the boxes given

    @classmethod
    def of(
        cls, views: Array, camera: Array, boxes: Array, joints: Array | None = None, appearance: Array | None = None
    ) -> "GroundPoints":
        """From confident boxes, sorted by camera."""
        double, covered = find_overlaps(run_starts(camera, len(views)), np.ascontiguousarray(boxes, float))
        points = np.zeros(len(boxes), POINT)
        points["mean"], points["covariance"], misfit = lift(views, camera, boxes, ASSUMED_STATURE_M, SCALE_SPREAD_M)
        if joints is not None:
            fitted = fit_skeletons(points, views, camera, sure_joints(joints))
            misfit[fitted], covered[fitted] = 0, False
        stature_m = _usual_stature(points[~double & ~covered & (misfit < LARGEST_MISFIT)])
        # Most detectors draw the hidden legs too. A box that does not makes its person short.
        cut = covered & (points["mean"][:, 2] < SHORT * stature_m)
        lifted = lift(views, camera[cut], boxes[cut], ASSUMED_STATURE_M, SCALE_SPREAD_M, feet_hidden=True)
        points["mean"][cut], points["covariance"][cut], misfit[cut] = lifted
        _set_prior(points, stature_m)
        row = np.lexsort((points["covariance"][:, 0, 0] + points["covariance"][:, 1, 1], camera))
        row = row[(~double & (misfit < LARGEST_MISFIT))[row]]
        row = row[np.arange(len(row)) - np.searchsorted(camera[row], camera[row]) < MOST_POINTS]
        alike = appearance_scores(np.empty((len(row), 0)) if appearance is None else appearance[row], camera[row])
        return cls(views, camera[row], points[row], alike, stature_m, row)

    @cached_property
    def starts(self) -> Array:
        return run_starts(self.camera, len(self.views))

    @cached_property
    def area_m2(self) -> Array:
        """(C,) of an even spread with the covariance of each camera's people."""
        own = (self.camera == np.arange(len(self.views))[:, None]).astype(float)
        count, place = own.sum(axis=1), self.points["mean"][:, :2]
        x, y = (place - (own @ place / np.maximum(count, 1)[:, None])[self.camera]).T
        xx, xy, yy = [x * x, x * y, y * y] @ own.T / np.maximum(count - 1, 1)
        return np.asarray(12 * np.sqrt((xx + NARROWEST_CROWD_M**2) * (yy + NARROWEST_CROWD_M**2) - xy**2))


@kernel
def find_overlaps(starts: Array, boxes: Array) -> tuple[Array, Array]:
    """Marks, frame by frame, a second box on one person, and a box whose lower edge is behind somebody nearer."""
    double, covered = np.zeros(len(boxes), np.bool_), np.zeros(len(boxes), np.bool_)
    for frame in range(len(starts) - 1):
        for i in range(starts[frame], starts[frame + 1]):
            for j in range(starts[frame], starts[frame + 1]):
                shared = shared_area(boxes, i, j)
                if i != j and shared > 0:
                    union = shared_area(boxes, i, i) + shared_area(boxes, j, j) - shared
                    shorter = (boxes[j, 3] - boxes[j, 1], j) > (boxes[i, 3] - boxes[i, 1], i)
                    across = min(boxes[i, 2], boxes[j, 2]) - max(boxes[i, 0], boxes[j, 0])
                    double[i] |= shared > OVERLAP * union and shorter
                    covered[i] |= across > OVERLAP * (boxes[i, 2] - boxes[i, 0]) and boxes[j, 3] > boxes[i, 3]
    return double, covered


def _set_prior(points: Array, stature_m: float) -> None:
    """Puts the narrow prior on stature in place of the wide one."""
    information = np.linalg.inv(points["covariance"])
    gradient = np.einsum("nab,nb->na", information, points["mean"])
    information[:, 2, 2] += STATURE_SPREAD_M**-2 - SCALE_SPREAD_M**-2
    gradient[:, 2] += stature_m / STATURE_SPREAD_M**2 - ASSUMED_STATURE_M / SCALE_SPREAD_M**2
    points["covariance"] = np.linalg.inv(information)
    points["mean"] = np.einsum("nab,nb->na", points["covariance"], gradient)


def _usual_stature(points: Array) -> float:
    """What the floor tells of it, as a robust mean over points under the wide prior."""
    told = np.clip(1 - points["covariance"][:, 2, 2] / SCALE_SPREAD_M**2, 1e-3, 1)
    excess = (points["mean"][:, 2] - ASSUMED_STATURE_M) / told
    weight = 1 / (points["covariance"][:, 2, 2] / told + STATURE_SPREAD_M**2)
    usual = 0.0
    for _ in range(4):
        robust = weight / (1 + weight * (excess - usual) ** 2 / 4)
        usual = robust @ excess / (robust.sum() + 1e-9)
    noise = 1 / (weight.sum() + 1e-9) + DETECTOR_BIAS_M**2
    # People are nearly always of the assumed stature, unless the floor clearly says otherwise.
    return float(ASSUMED_STATURE_M + usual * usual**2 / (usual**2 + noise))


def appearance_scores(appearance: Array, camera: Array) -> Array:
    """Nothing has been learnt, so each number counts by how much it varies among the people of this instant."""
    known = np.isfinite(appearance.sum(axis=1, dtype=float))
    if known.sum() < 2 or not appearance.size:
        return np.zeros((len(camera), len(camera)))
    features = np.where(known[:, None], appearance - appearance[known].mean(axis=0, dtype=float), 0.0)
    same_camera = camera == camera[:, None]
    features -= same_camera @ features / (same_camera.sum(axis=1, keepdims=True) + 3)  # its colour cast
    features /= features.std(axis=0) + 0.3 * features.std() + 1e-9
    features /= np.linalg.norm(features, axis=1, keepdims=True) + 1e-9
    nats = APPEARANCE_WEIGHT * features @ features.T
    strangers = np.log((np.exp(nats) * ~same_camera).sum() / max((~same_camera).sum(), 1) + 1e-9)
    return np.asarray((nats - max(strangers, 0) / 2) * np.outer(known, known))


def has_skeleton(joints: Array) -> Array:
    return np.asarray(np.isfinite(joints[:, USED, 0]).sum(axis=1) >= FEWEST_JOINTS)


def fit_skeletons(points: Array, views: Array, camera: Array, joints: Array) -> Array:
    """Changes the points that have enough of the (N, 17, 2) joints, and says which."""
    seen = np.isfinite(joints[:, USED, 0])
    rows = np.flatnonzero(has_skeleton(joints))
    pixels, state = np.nan_to_num(joints[rows][:, USED]).astype(float, order="C"), np.zeros((len(rows), 5))
    state[:, :3] = points["mean"][rows]
    prior = np.array([1e-5, 1e-5, SCALE_SPREAD_M**-2, 2.0, 2.0])  # a unit vector's parts have a variance of a half
    for tolerance in (100.0, 10.0, 1.0):  # graduated non-convexity
        equations = np.zeros((len(rows), 6, 6))
        _linearise(views, camera[rows], pixels, np.ascontiguousarray(seen[rows]), state, tolerance, equations)
        covariance = np.linalg.inv(equations[:, :5, :5] + np.diag(prior))
        gradient = equations[:, :5, RESIDUAL] + prior * ((0, 0, ASSUMED_STATURE_M, 0, 0) - state) * (0, 0, 1, 1, 1)
        step = np.einsum("nab,nb->na", covariance, gradient)
        state += step / np.maximum(3 * np.hypot(step[:, :1], step[:, 1:2]) / np.hypot(state[:, :1], state[:, 1:2]), 1)
    facing = state[:, COS] + 1j * state[:, SIN]
    across = state[:, [SIN, COS]] * (-1, 1) / (abs(facing[:, None]) + 1e-9)
    noise = np.einsum("na,nab,nb->n", across, covariance[:, COS:, COS:], across) + 1 / SUREST_FACING
    points["mean"][rows], points["covariance"][rows] = state[:, :3], covariance[:, :3, :3]
    points["facing"][rows] = facing / np.maximum(abs(facing), 1) / noise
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
            ahead, left, up, level_spread, upright_spread = TEMPLATE[joint]
            ahead, left = ASSUMED_STATURE_M * ahead, ASSUMED_STATURE_M * left
            found = project(view, x + ahead * cos - left * sin, y + ahead * sin + left * cos, up * stature)
            for axis in range(2):
                gx, gy, gz = found[2 + 3 * axis], found[3 + 3 * axis], found[4 + 3 * axis]
                error = pixels[row, joint, axis] - found[axis]
                noise = stature**2 * (level_spread**2 * (gx * gx + gy * gy) + (upright_spread * gz) ** 2)
                noise += JOINT_NOISE**2 * (view.width**2 + view.height**2) + error * error / (JOINT_DOF * tolerance)
                jacobian = gx, gy, gz * up, gx * ahead + gy * left, gy * ahead - gx * left, error
                for a in range(RESIDUAL):
                    for b in range(RESIDUAL + 1):
                        equations[row, a, b] += jacobian[a] * jacobian[b] / noise
