"""One instant's people, each as a Gaussian on the floor of the camera that sees them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from birdsight.association.compiled import kernel
from birdsight.association.lifting import lift
from birdsight.core import ASSUMED_STATURE_M, Array
from birdsight.core.arrays import run_starts
from birdsight.registration.facing import sure_joints
from birdsight.registration.instant.skeletons import sharpen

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
