"""Another program's cameras in birdsight's conventions.

The world becomes right-handed, in metres and with z up, as far as the cameras' poses tell how. A lens model that
birdsight lacks is replaced by the nearest pinhole or fisheye, by linear least squares on the distortion terms.
"""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from birdsight.core import WIDEST_RAD, Array, Camera, InputError, Lens, fisheye, pinhole
from birdsight.io.names import DISTORTION_TERMS, TYPED_ROTATION_ERROR

log = logging.getLogger(__name__)

UNKNOWN_SIZE = (0, 0)
UNITS_M = {"m": 1.0, "cm": 0.01, "mm": 0.001, "ft": 0.3048, "in": 0.0254}
# How high cameras that watch people are in each unit. Between these ranges, the user is asked.
USUAL_HEIGHTS = {"m": (0.2, 30), "cm": (100, 1000), "mm": (1000, 10_000)}
FLIP_Y, FLIP_Y_AND_Z = np.diag([1.0, -1, 1, 1]), np.diag([1.0, -1, -1, 1])
NEGATED_AXES = np.diag([-1.0, -1, -1, 1])

# The z of a camera's unit axes in a world with z up. Cameras that watch people look level or down, and are upright.
HIGHEST_FORWARD_Z, STEEP_FORWARD_Z = 0.45, -0.7  # 27° up; and 44° down, past which any roll will do
HIGHEST_DOWN_Z, UPSIDE_DOWN_Z = 0.3, 0.5  # the picture's downward direction points 17° and 30° above the horizon

EXACT_PX = 0.1  # a fitted lens this near needs no warning
TOLERABLE_PX = 2.0  # about what a detector's box is off by


@dataclass(frozen=True)
class ImportedRig:
    """Cameras as a file gives them."""

    cameras: list[Camera]
    unit_m: float | None = None  # if the file or its format says
    may_be_left_handed: bool = False


def pose_from_opencv(rotation: ArrayLike, translation: ArrayLike) -> Array:
    """`world_from_camera`, from the rotation vector or matrix and the shift that take the world to the camera."""
    turn, shift = np.asarray(rotation, float).ravel(), np.asarray(translation, float).ravel()
    if len(turn) not in (3, 9) or len(shift) != 3 or not np.isfinite([*turn, *shift]).all():
        raise ValueError("a pose must be a rotation of 3 or 9 numbers and a translation of 3")
    matrix = Rotation.from_rotvec(turn).as_matrix() if len(turn) == 3 else turn.reshape(3, 3)
    left, stretches, right = np.linalg.svd(matrix)
    if np.abs(stretches - 1).max() > TYPED_ROTATION_ERROR:
        raise ValueError("its rotation matrix is not a rotation")
    pose = np.eye(4)
    pose[:3, :3] = (left @ right).T
    pose[:3, 3] = -pose[:3, :3] @ shift
    return pose


def pose_to_opencv(world_from_camera: Array, unit_m: float) -> tuple[Rotation, Array]:
    rotation = Rotation.from_matrix(world_from_camera[:3, :3].T)
    return rotation, -rotation.apply(world_from_camera[:3, 3]) / unit_m


def unit_length_m(units: str | float) -> float:
    try:
        unit_m = UNITS_M.get(str(units).strip().lower()) or float(units)
    except ValueError:
        unit_m = 0.0
    if not 0 < unit_m < np.inf:
        raise InputError(f"--units takes {', '.join(UNITS_M)} or the length of one unit in metres, not {units}.")
    return unit_m


def normalised_cameras(
    imported: ImportedRig, path: Path, unit_m: float | None, left_handed: bool | None, needs_floor: bool
) -> list[Camera]:
    """The cameras in a right-handed world in metres, with z up if it has a floor. What is settled is logged."""
    placed = [camera for camera in imported.cameras if camera.world_from_camera is not None]
    if not placed:
        return imported.cameras
    poses = _right_handed(np.array([camera.world_from_camera for camera in placed]), imported, path, left_handed)
    if _over_a_floor(FLIP_Y_AND_Z @ poses):
        log.warning("%s: z points down into the floor, so y and z are negated.", path)
        poses = FLIP_Y_AND_Z @ poses
    has_floor = _over_a_floor(poses)
    if needs_floor and not has_floor:
        log.warning("%s: its z = 0 is not a floor under the cameras, so only its lenses are used.", path)
        return [replace(camera, world_from_camera=None) for camera in imported.cameras]
    poses[:, :3, 3] *= unit_m or imported.unit_m or _unit_by_height(poses, path, has_floor, imported.may_be_left_handed)
    if not has_floor:
        log.warning("%s: its z = 0 is not a floor under the cameras. Its frame is kept, but cannot be a map's.", path)
    found = dict(zip(placed, poses, strict=True))
    return [replace(camera, world_from_camera=found.get(camera)) for camera in imported.cameras]


def _right_handed(poses: Array, imported: ImportedRig, path: Path, left_handed: bool | None) -> Array:
    mirrored = np.linalg.det(poses) < 0
    if mirrored.any() != mirrored.all():
        raise InputError(f"{path}: some of its rotations are mirrored, and some are not.")
    # A solver that is given a left-handed world finds a true rotation, with everything behind the camera.
    if left_handed is None:
        upside_down = bool((poses[:, 2, 1] > UPSIDE_DOWN_Z).any())
        left_handed = imported.may_be_left_handed and upside_down and _over_a_floor(poses @ NEGATED_AXES)
    if not left_handed and not mirrored.any():
        return poses
    log.warning("%s: its world is left-handed, so y is negated.", path)
    return np.asarray(FLIP_Y @ (poses if mirrored.any() else poses @ NEGATED_AXES))


def _over_a_floor(poses: Array) -> bool:
    """Whether every camera is above z = 0 and, as cameras that watch people do, looks level or down."""
    down_z, forward_z, height = poses[:, 2, 1], poses[:, 2, 2], poses[:, 2, 3]
    spread = np.ptp(poses[:, :3, 3], axis=0).max()
    upright = ((forward_z < HIGHEST_FORWARD_Z) & (down_z < HIGHEST_DOWN_Z)) | (forward_z < STEEP_FORWARD_Z)
    return bool(upright.all() and (height > 1e-3 * spread + 1e-6).all())


def _unit_by_height(poses: Array, path: Path, has_floor: bool, may_be_left_handed: bool) -> float:
    height = float(np.median(poses[:, 2, 3]))
    for unit, (lowest, highest) in USUAL_HEIGHTS.items() if has_floor else ():
        if lowest <= height < highest:
            log.warning("%s: its unit is taken to be %s, as the cameras are about %.4g up.", path, unit, height)
            return UNITS_M[unit]
    handedness = " If its world is left-handed, add --left-handed." if may_be_left_handed and not has_floor else ""
    raise InputError(
        f"{path} does not say what unit its lengths are in, and the cameras' heights do not settle it.\n"
        f"Convert it with --units m, cm, mm, ft, in or the length of one unit in metres.{handedness}"
    )


def opencv_lens(matrix: ArrayLike, distortion: ArrayLike, size: tuple[int, int] | None, is_fisheye: bool) -> Lens:
    (fx, _, cx), (_, fy, cy), last_row = np.asarray(matrix, float).reshape(3, 3).tolist()
    terms = np.asarray(distortion, float).ravel().tolist()
    if not (np.isfinite([fx, fy, cx, cy, *terms]).all() and fx > 0 and fy > 0 and last_row == [0, 0, 1]):
        raise ValueError("its camera matrix must be fx, 0, cx; 0, fy, cy; 0, 0, 1, with fx and fy above 0")
    held = DISTORTION_TERMS["fisheye" if is_fisheye else "pinhole"]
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
        design, wanted = np.stack([(each - plain).ravel() for each in bent], axis=1), pixels - (lens.cx, lens.cy)
        terms = np.linalg.lstsq(design, (wanted - plain).ravel())[0]
        error_px = np.linalg.norm((design @ terms).reshape(-1, 2) + plain - wanted, axis=1).max()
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
