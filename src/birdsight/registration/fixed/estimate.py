"""A camera's parameters while it is being fitted: pose, lens, clock, and the shape of its detector's boxes.

The lens is the unified camera model (Geyer and Daniilidis, 2000), in which one number bends a pinhole into a fisheye.
It is saved in whichever of OpenCV's two models holds it better.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.spatial.transform import Rotation

from birdsight.core import Array, Camera, Lens, Sim2, moved_pose
from birdsight.measurement import UNIFIED, View, make_view, rough_rays
from birdsight.registration.fixed.floor_map import FloorMap
from birdsight.registration.fixed.tracklets import Tracklets
from birdsight.registration.graph import mount_pose

# A camera's unknowns. It turns about the world's axes, so that a known mount fixes two of the three turns.
TILT_X, TILT_Y, HEADING, X, Y, Z, LOG_FOCAL, BEND, CENTRE_X, CENTRE_Y, OFFSET, DRIFT, FOOT_RADIUS, BOX_GIRTH = range(14)
UNKNOWNS = 14
MOUNT = [TILT_X, TILT_Y, Z]
PLACE = [HEADING, X, Y]
CENTRE = [CENTRE_X, CENTRE_Y]
LENS = [LOG_FOCAL, BEND, *CENTRE]
CLOCK = [OFFSET, DRIFT]
BOX_SHAPE = [FOOT_RADIUS, BOX_GIRTH]  # the detector's habits, which would otherwise move the camera

BEND_RANGE = (-0.1, 0.8)  # from a slight pincushion to past an equidistant fisheye, which is about 2/3
PINHOLE_WIDEST_RAD = np.radians(70)  # off the axis; the tangent soon outgrows a polynomial
PINHOLE_TOLERANCE = 0.0005  # of the picture's diagonal; a pinhole that is this close is kept, as more programs read it


@dataclass(frozen=True, eq=False)
class Estimate:
    tracklets: Tracklets
    view: Array  # (1,) VIEW
    free: Array  # (UNKNOWNS,) False for what the user gave
    offset_s: float = 0.0  # at the middle of the recording, which keeps it apart from the drift
    drift: float = 0.0
    floor_map: FloorMap = field(default_factory=FloorMap)
    focal_cues: tuple[tuple[float, float], ...] = ()  # focal lengths in pixels, with the spreads of their logarithms

    @property
    def name(self) -> str:
        return self.tracklets.name

    @property
    def pose(self) -> Array:
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = self.view["rotation"][0], self.view["position_m"][0]
        return pose

    @property
    def place(self) -> complex:
        return complex(*self.view["position_m"][0, :2])

    @property
    def is_given(self) -> bool:
        """Whether its place is held."""
        return not self.free[X]

    @property
    def long_side(self) -> int:
        return max(self.tracklets.image_size)

    def common_time(self, own_s: Array) -> Array:
        return own_s + self.offset_s + self.drift * (own_s - self.tracklets.middle_s)

    def own_time(self, common_s: Array) -> Array:
        shifted = common_s - self.offset_s
        return shifted - self.drift / (1 + self.drift) * (shifted - self.tracklets.middle_s)

    def rays(self, pixels: Array) -> Array:
        """(..., 2) → (..., 3) in the world; NaN stays NaN."""
        rays = np.full((*pixels.shape[:-1], 3), np.nan)
        known = ~np.isnan(pixels[..., 0])
        rays[known] = rough_rays(self.view, pixels[known])
        return rays

    def during(self, tracklets: Tracklets) -> "Estimate":
        """The same camera and clock, in another part of its recording."""
        return replace(
            self,
            tracklets=tracklets,
            offset_s=self.offset_s + self.drift * (tracklets.middle_s - self.tracklets.middle_s),
        )

    def fixing(self, unknowns: list[int]) -> "Estimate":
        free = self.free.copy()
        free[unknowns] = False
        return replace(self, free=free)

    def freeing(self, unknowns: list[int]) -> "Estimate":
        """With only these unknowns free."""
        return replace(self, free=np.isin(np.arange(UNKNOWNS), unknowns))

    def posed(self, world_from_camera: Array) -> "Estimate":
        view = self.view.copy()
        view["rotation"], view["position_m"] = world_from_camera[:3, :3], world_from_camera[:3, 3]
        return replace(self, view=view)

    def raised(self, by_m: float) -> "Estimate":
        pose = self.pose
        pose[2, 3] += by_m
        return self.posed(pose)

    def moved(self, move: Sim2) -> "Estimate":
        return self.posed(moved_pose(self.pose, *move))

    def stepped(self, step: Array) -> "Estimate":
        view = self.view.copy()
        view["rotation"] = Rotation.from_rotvec(step[:3]).as_matrix() @ view["rotation"][0]
        view["position_m"] += step[X : Z + 1]
        view["foot_radius_m"] = np.clip(view["foot_radius_m"] + step[FOOT_RADIUS], 0.01, 0.5)
        view["girth"] = np.clip(view["girth"] + step[BOX_GIRTH], 0.06, 0.3)
        if self.free[LENS].any():
            view["cx"] += step[CENTRE_X] * self.long_side
            view["cy"] += step[CENTRE_Y] * self.long_side
            set_unified_lens(view, view["fx"][0] * np.exp(step[LOG_FOCAL]), view["bend"][0] + step[BEND])
        return replace(self, view=view, offset_s=self.offset_s + step[OFFSET], drift=self.drift + step[DRIFT])


def initial_estimate(tracklets: Tracklets, given: Camera | None) -> Estimate:
    """At the origin, looking along +y, with whatever is given fixed."""
    lens, mount = (given.lens, given.mount) if given else (None, None)
    pose = mount_pose(mount) if mount else np.eye(4)
    view = make_view(lens or Lens.ideal(tracklets.image_size, max(tracklets.image_size)), tracklets.image_size, pose)
    fixed = (LENS if lens else []) + (MOUNT if mount else [])
    return Estimate(tracklets, view, np.ones(UNKNOWNS, bool)).fixing(fixed)


def set_unified_lens(view: Array, focal_px: float, bend: float) -> None:
    """Gives a view a UNIFIED lens."""
    bend = min(max(bend, BEND_RANGE[0]), BEND_RANGE[1])
    view["model"], view["fx"], view["fy"], view["bend"] = UNIFIED, focal_px, focal_px, bend
    # Short of where the lens's depth reaches zero, or its radius stops growing.
    widest = 0.93 * np.arccos(-min(bend / (1 - bend), (1 - bend) / max(bend, 1e-9)))
    view["widest_rad"], view["widest_cot"] = widest, 1 / np.tan(widest)


def opencv_lens(view: View) -> Lens:
    angle = np.linspace(0.01, view["widest_rad"], 400)
    radius = np.sin(angle) / ((1 - view["bend"]) * np.cos(angle) + view["bend"])
    corner = np.hypot(max(view["cx"], view["width"] - view["cx"]), max(view["cy"], view["height"] - view["cy"]))
    inside = radius <= 1.1 * corner / view["fx"]
    angle, radius = angle[inside], radius[inside]

    def polynomial(base: np.ndarray, terms: int) -> tuple[list[float], float]:
        powers = base[:, None] ** (3 + 2 * np.arange(terms))
        coefficients = np.linalg.lstsq(powers, radius - base, rcond=None)[0]
        return coefficients.tolist(), abs(base + powers @ coefficients - radius).max() * view["fx"]

    centre = float(view["fx"]), float(view["fy"]), float(view["cx"]), float(view["cy"])
    if angle[-1] < PINHOLE_WIDEST_RAD:
        (k1, k2, k3), error_px = polynomial(np.tan(angle), 3)
        if error_px < PINHOLE_TOLERANCE * 2 * corner:
            return Lens("pinhole", *centre, (k1, k2, 0.0, 0.0, k3))
    return Lens("fisheye", *centre, tuple(polynomial(angle, 4)[0]))
