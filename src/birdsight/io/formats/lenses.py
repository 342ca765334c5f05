"""Other programs' lens models as birdsight's two."""

import logging
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from birdsight.core import Array, Lens
from birdsight.core.lens import WIDEST_RAD, fisheye, pinhole

log = logging.getLogger(__name__)

EXACT_PX = 0.1
TOLERABLE_PX = 2.0  # about what a detector's box is off by


def opencv_lens(matrix: ArrayLike, distortion: ArrayLike, size: tuple[int, int] | None, is_fisheye: bool) -> Lens:
    (fx, _, cx), (_, fy, cy), last_row = np.asarray(matrix, float).reshape(3, 3).tolist()
    terms = np.asarray(distortion, float).ravel().tolist()
    if not (np.isfinite([fx, fy, cx, cy, *terms]).all() and fx > 0 and fy > 0 and last_row == [0, 0, 1]):
        raise ValueError("its camera matrix must be fx, 0, cx; 0, fy, cy; 0, 0, 1, with fx and fy above 0")
    held = 4 if is_fisheye else 5
    lens = Lens("fisheye" if is_fisheye else "pinhole", fx, fy, cx, cy, (*terms, *[0.0] * held)[:held])
    if not any(terms[held:]):
        return lens
    if is_fisheye or any(terms[8:]):
        raise ValueError(f"its lens has {len(terms)} distortion terms, and birdsight has no such model")
    return _from_rational(lens, (*terms, 0.0, 0.0)[5:8], size or (round(2 * cx), round(2 * cy)))


def camera_matrix(lens: Lens) -> Array:
    return np.array([[lens.fx, 0, lens.cx], [0, lens.fy, lens.cy], [0, 0, 1]], float)


def nearest_lens(lens: Lens, rays: Array, pixels: Array) -> Lens:
    """The lens with this focal length and centre whose distortion best takes (N, 3) rays to (N, 2) pixels."""
    focal = np.array([lens.fx, lens.fy])
    fits = []
    for model, formula, count in (("pinhole", pinhole, 5), ("fisheye", fisheye, 4)):
        # Both models are linear in their terms.
        plain, *bent = (np.stack(formula(*rays.T, *terms), axis=1) * focal for terms in np.eye(count + 1, count, -1))
        slopes, wanted = np.stack([(each - plain).ravel() for each in bent], axis=1), pixels - (lens.cx, lens.cy)
        terms = np.linalg.lstsq(slopes, (wanted - plain).ravel())[0]
        error_px = np.linalg.norm((slopes @ terms).reshape(-1, 2) + plain - wanted, axis=1).max()
        fits.append((error_px, replace(lens, model=model, distortion=tuple(terms.tolist()))))  # type: ignore[arg-type]
    error_px, best = fits[0] if fits[0][0] <= EXACT_PX else min(fits, key=lambda fit: fit[0])
    if error_px > TOLERABLE_PX:
        raise ValueError(f"birdsight's lens models come no nearer to its lens than {error_px:.1f} px")
    if error_px > EXACT_PX:
        log.warning("A lens was fitted with birdsight's %s model, to within %.1f px.", best.model, error_px)
    return best


def _from_rational(lens: Lens, divisor_terms: tuple[float, ...], size: tuple[int, int]) -> Lens:
    bearing = np.linspace(0, 2 * np.pi, 48, endpoint=False)[:, None]
    radius = np.tan(np.linspace(0, WIDEST_RAD["pinhole"], 200))
    x, y = radius * np.cos(bearing), radius * np.sin(bearing)
    k1, k2, p1, p2, k3 = lens.distortion
    radial = np.polyval([k3, k2, k1, 1], radius**2) / np.polyval([*divisor_terms[::-1], 1], radius**2)
    tangential = np.stack(pinhole(x, y, 1.0, 0, 0, p1, p2, 0), axis=-1)
    pixels = (tangential + np.stack([x, y], axis=-1) * (radial - 1)[:, None]) * (lens.fx, lens.fy) + (lens.cx, lens.cy)
    unfolded = np.diff(radius * radial, prepend=-1) > 0
    shown = np.logical_and.accumulate(((pixels >= 0) & (pixels <= size)).all(axis=-1) & unfolded, axis=1)
    return nearest_lens(lens, np.stack([x, y, np.ones_like(x)], axis=-1)[shown], pixels[shown])
