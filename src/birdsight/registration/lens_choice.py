"""A fitted lens in whichever of OpenCV's two models holds it better."""

import numpy as np

from birdsight.association.views import View
from birdsight.core import Lens

PINHOLE_WIDEST_RAD = np.radians(70)
CLOSE_ENOUGH = 0.0005  # of the picture's diagonal; a pinhole that is this close is kept, as more programs read it


def standard_lens(view: View) -> Lens:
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
        if error_px < CLOSE_ENOUGH * 2 * corner:
            return Lens("pinhole", *centre, (k1, k2, 0.0, 0.0, k3))
    return Lens("fisheye", *centre, tuple(polynomial(angle, 4)[0]))
