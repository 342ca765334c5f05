"""One instant's people, each as a Gaussian on the floor of the camera that sees them.

Sharpens spots by their joints, which tell range, stature and facing better than a box, and show what is hidden.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from birdsight.core import ASSUMED_STATURE_M, JOINT_NAMES, Array, run_starts
from birdsight.measurement import SKELETON, inner, kernel, lift, project, sure_joints

USED = [index for index, name in enumerate(JOINT_NAMES) if name.split("_")[-1] in SKELETON]
TEMPLATE = np.array(
    [
        np.multiply(SKELETON[name.split("_")[-1]], (1, 1 - 2 * ("right" in name), 1, 1, 1))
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


SPOT = np.dtype(
    [
        ("mean", "f8", (3,)),  # x, y and stature
        ("covariance", "f8", (3, 3)),
        ("facing", "c16"),  # a von Mises direction: its length is the concentration
    ],
    align=True,
)
STATURE_SPREAD_M = 0.1
SCALE_SPREAD_M = 0.25  # of the usual stature: given heights can be off, and everybody can be a child
PLAUSIBLE_MISFIT = 25.0
SHORT = 0.9  # of the usual stature
BIAS_M = 0.06  # in stature, from a detector's habits
LOOKS_WEIGHT = 6.0  # nats for each unit of cosine between two looks
MOST_SPOTS = 30  # of one camera, the nearest; the search costs their fourth power
SAME_BOX, COVERED = 0.6, 0.6  # an intersection over union, and a share of the bottom edge
PERSONAL_M = 2.5  # a crowd is no narrower than this


@dataclass(frozen=True, eq=False)
class Spots:
    views: Array  # (C,) VIEW, each in its own frame
    camera: Array  # (N,) sorted; each camera's best-placed people come first
    spots: Array  # (N,) SPOT
    looks: Array  # (N, N) nats for two being one person
    stature_m: float  # the usual one
    row: Array  # (N,) of the boxes given

    @classmethod
    def of(
        cls, views: Array, camera: Array, boxes: Array, joints: Array | None = None, appearance: Array | None = None
    ) -> "Spots":
        """From confident boxes, sorted by camera."""
        double, covered = np.zeros((2, len(boxes)), bool)
        find_overlaps(run_starts(camera, len(views)), np.ascontiguousarray(boxes, float), double, covered)
        spots = np.zeros(len(boxes), SPOT)
        spots["mean"], spots["covariance"], misfit = lift(views, camera, boxes, ASSUMED_STATURE_M, SCALE_SPREAD_M)
        if joints is not None:
            sharp = sharpen(spots, views, camera, sure_joints(joints), ASSUMED_STATURE_M, SCALE_SPREAD_M)
            misfit[sharp], covered[sharp] = 0, False
        stature_m = _usual_stature(spots[~double & ~covered & (misfit < PLAUSIBLE_MISFIT)])
        # Most detectors draw the hidden legs too. A box that does not makes its person short.
        cut = covered & (spots["mean"][:, 2] < SHORT * stature_m)
        lifted = lift(views, camera[cut], boxes[cut], ASSUMED_STATURE_M, SCALE_SPREAD_M, feet_hidden=True)
        spots["mean"][cut], spots["covariance"][cut], misfit[cut] = lifted
        _set_prior(spots, stature_m)
        row = np.lexsort((spots["covariance"][:, 0, 0] + spots["covariance"][:, 1, 1], camera))
        row = row[(~double & (misfit < PLAUSIBLE_MISFIT))[row]]
        row = row[np.arange(len(row)) - np.searchsorted(camera[row], camera[row]) < MOST_SPOTS]
        looks = np.zeros((len(row), len(row))) if appearance is None else looks_alike(appearance[row], camera[row])
        return cls(views, camera[row], spots[row], looks, stature_m, row)

    @cached_property
    def starts(self) -> Array:
        return run_starts(self.camera, len(self.views))

    @cached_property
    def area_m2(self) -> Array:
        """(C,) over which each camera's people are spread."""
        own = (self.camera == np.arange(len(self.views))[:, None]).astype(float)
        count, place = own.sum(axis=1), self.spots["mean"][:, :2]
        x, y = (place - (own @ place / np.maximum(count, 1)[:, None])[self.camera]).T
        xx, xy, yy = [x * x, x * y, y * y] @ own.T / np.maximum(count - 1, 1)
        area: Array = 12 * np.sqrt((xx + PERSONAL_M**2) * (yy + PERSONAL_M**2) - xy**2)
        return area


@kernel
def find_overlaps(starts: Array, boxes: Array, double: Array, covered: Array) -> None:
    """Marks, frame by frame, a second box on one person, and a box whose lower edge is behind somebody nearer."""
    for frame in range(len(starts) - 1):
        for i in range(starts[frame], starts[frame + 1]):
            width, height = boxes[i, 2] - boxes[i, 0], boxes[i, 3] - boxes[i, 1]
            for j in range(starts[frame], starts[frame + 1]):
                across = min(boxes[i, 2], boxes[j, 2]) - max(boxes[i, 0], boxes[j, 0])
                down = min(boxes[i, 3], boxes[j, 3]) - max(boxes[i, 1], boxes[j, 1])
                if i == j or across <= 0 or down <= 0:
                    continue
                other_height = boxes[j, 3] - boxes[j, 1]
                union = width * height + (boxes[j, 2] - boxes[j, 0]) * other_height - across * down
                double[i] |= across * down > SAME_BOX * union and (other_height, j) > (height, i)
                covered[i] |= across > COVERED * width and boxes[j, 3] > boxes[i, 3]


def _set_prior(spots: Array, stature_m: float) -> None:
    """Puts the narrow prior on stature in place of the wide one."""
    information = np.linalg.inv(spots["covariance"])
    pull = np.einsum("nab,nb->na", information, spots["mean"])
    information[:, 2, 2] += STATURE_SPREAD_M**-2 - SCALE_SPREAD_M**-2
    pull[:, 2] += stature_m / STATURE_SPREAD_M**2 - ASSUMED_STATURE_M / SCALE_SPREAD_M**2
    spots["covariance"] = np.linalg.inv(information)
    spots["mean"] = np.einsum("nab,nb->na", spots["covariance"], pull)


def _usual_stature(spots: Array) -> float:
    """What the floor tells of it, from spots under the wide prior."""
    told = np.clip(1 - spots["covariance"][:, 2, 2] / SCALE_SPREAD_M**2, 1e-3, 1)
    excess = (spots["mean"][:, 2] - ASSUMED_STATURE_M) / told
    weight = 1 / (spots["covariance"][:, 2, 2] / told + STATURE_SPREAD_M**2)
    usual = 0.0
    for _ in range(4):
        trust = weight / (1 + weight * (excess - usual) ** 2 / 4)
        usual = trust @ excess / (trust.sum() + 1e-9)
    noise = 1 / (weight.sum() + 1e-9) + BIAS_M**2
    # People are nearly always of the assumed stature, unless the floor clearly says otherwise.
    return float(ASSUMED_STATURE_M + usual * usual**2 / (usual**2 + noise))


def looks_alike(appearance: Array, camera: Array) -> Array:
    """Nothing has been learnt, so each number counts by how much it varies among the people of this instant."""
    known = np.isfinite(appearance.sum(axis=1, dtype=float))
    if known.sum() < 2 or not appearance.size:
        return np.zeros((len(camera), len(camera)))
    looks = np.where(known[:, None], appearance - appearance[known].mean(axis=0, dtype=float), 0.0)
    same_camera = camera == camera[:, None]
    looks -= same_camera @ looks / (same_camera.sum(axis=1, keepdims=True) + 3)  # its colour cast
    looks /= looks.std(axis=0) + 0.3 * looks.std() + 1e-9
    looks /= np.linalg.norm(looks, axis=1, keepdims=True) + 1e-9
    nats = LOOKS_WEIGHT * looks @ looks.T
    strangers = np.log((np.exp(nats) * ~same_camera).sum() / max((~same_camera).sum(), 1) + 1e-9)
    relative: Array = (nats - max(strangers, 0) / 2) * np.outer(known, known)
    return relative
