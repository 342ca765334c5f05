"""ROS's standard messages, decoded: `Image` and `CompressedImage`, `CameraInfo`, and the rigid part of the tf tree."""

import re
from collections.abc import Collection
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from birdsight.core import Array, Lens
from birdsight.io.calibrations.conversion import opencv_lens
from birdsight.io.calibrations.ros import IS_FISHEYE
from birdsight.io.footage.base import SAME_SHAPE, checked_size

# Each encoding without its bits: the numbers for each pixel in a row, and OpenCV's conversion.
LAYOUTS: dict[str, tuple[int, int | None]] = {
    "rgb": (3, None),
    **dict.fromkeys(("bgr", "uc3"), (3, cv2.COLOR_BGR2RGB)),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    **dict.fromkeys(("bgra", "uc4"), (4, cv2.COLOR_BGRA2RGB)),
    **dict.fromkeys(("mono", "uc1"), (1, cv2.COLOR_GRAY2RGB)),
    "bayer_rggb": (1, cv2.COLOR_BayerRGGB2RGB),
    "bayer_bggr": (1, cv2.COLOR_BayerBGGR2RGB),
    "bayer_gbrg": (1, cv2.COLOR_BayerGBRG2RGB),
    "bayer_grbg": (1, cv2.COLOR_BayerGRBG2RGB),
    **dict.fromkeys(("yuv422", "uyvy"), (2, cv2.COLOR_YUV2RGB_UYVY)),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), (2, cv2.COLOR_YUV2RGB_YUY2)),
    "nv12": (1, cv2.COLOR_YUV2RGB_NV12),
    "nv21": (1, cv2.COLOR_YUV2RGB_NV21),
}
BITS = re.compile(r"^(?:8|16)(?=uc)|(?<=[a-z])(?:8|16)$")
DEPTH = re.compile(r"compresseddepth|^(16[us]|32[sf]|64f)c1")
NOT_PICTURES = re.compile(r"compresseddepth|h\.?26[45]|hevc|av1|vp[89]|theora|zstd")
SENSOR_BITS = (8, 10, 12, 14, 16)

RECTIFIED = re.compile(r"(^|[/_])(rect|rectified|undistorted)($|[/_])")
SAME_LENS = 0.01  # of the focal length: cameras that correct for their temperature change less
FOCAL_SIDES, LARGEST_TERM = (0.05, 200.0), 1e5  # focal lengths, in sides of the picture; and of the distortion

SAME_POSE = 2e-3  # in metres, and in a quaternion's numbers: a quarter of a degree


def encoding_of(message: Any) -> str:
    """A compressed picture's is that of the original, a semicolon and the file format; or only the last."""
    return str(message.format if hasattr(message, "format") else message.encoding).strip().lower()


def is_depth(encoding: str) -> bool:
    return DEPTH.search(encoding) is not None


def is_grey(encoding: str) -> bool:
    return re.match(r"mono|(8|16)uc1", encoding) is not None


def is_readable(encoding: str, compressed: bool) -> bool:
    return not NOT_PICTURES.search(encoding) if compressed else BITS.sub("", encoding) in LAYOUTS


def decoded(message: Any, path: Path) -> Array:
    """(H, W, 3). A damaged message raises ValueError."""
    encoding = encoding_of(message)
    kind = BITS.sub("", encoding.partition(";")[0])
    if hasattr(message, "format"):
        values = _unpacked(message.data, path)
        # ROS's subscriber reads files with OpenCV, and takes its order for red first unless the format says bgr.
        is_swapped = ";" in encoding and kind.startswith(("rgb", "bgr")) and "compressed bgr" not in encoding
        kind = ("bgr" if is_swapped else "rgb") if values.ndim == 3 else kind if kind.startswith("bayer") else "mono"
    elif kind in LAYOUTS:
        values = _rows(message, kind, 2 if "16" in encoding else 1, path)
    else:
        raise ValueError(f"its encoding {encoding} is unknown")
    if values.dtype.itemsize > 1:  # most sensors fill only the lower bits
        bits = next(bits for bits in SENSOR_BITS if int(values.max()) >> bits == 0)
        values = (values >> (bits - 8)).astype(np.uint8)
    conversion = LAYOUTS[kind][1]
    try:
        return values.copy() if conversion is None else cv2.cvtColor(values, conversion)
    except cv2.error as error:
        raise ValueError(f"its size does not suit {encoding}") from error


def _rows(message: Any, kind: str, size: int, path: Path) -> Array:
    """Without the padding at their ends."""
    (width, height), channels = checked_size(int(message.width), int(message.height), path), LAYOUTS[kind][0]
    rows, used = height * 3 // 2 if kind.startswith("nv") else height, width * channels * size
    # Some writers leave the step at 0, or count it in pixels.
    step = int(message.step) if used <= message.step <= len(message.data) // rows else used
    if len(message.data) < rows * step or (step != message.step and len(message.data) != rows * step):
        raise ValueError(f"its {len(message.data)} bytes do not make {width}×{height} pixels")
    packed = np.ascontiguousarray(message.data[: rows * step].reshape(rows, step)[:, :used])
    return packed.view(f"{'>' if message.is_bigendian else '<'}u{size}").reshape(rows, width, channels)


def _unpacked(data: Array, path: Path) -> Array:
    try:
        with Image.open(BytesIO(data.tobytes()), formats=("JPEG", "PNG", "TIFF", "WEBP", "BMP")) as image:
            checked_size(*image.size, path)
            return np.asarray(image if image.mode == "L" or image.mode.startswith("I;16") else image.convert("RGB"))
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError("it is no whole JPEG, PNG, TIFF or WebP picture") from error


class CameraInfo(NamedTuple):
    size: tuple[int, int]  # of the whole sensor
    model: str
    distortion: tuple[float, ...]
    matrix: tuple[float, ...]  # K, for raw pictures
    rectifying: tuple[float, ...]  # R
    projection: tuple[float, ...]  # P, for rectified pictures
    window: tuple[int, int, int, int]  # left, top, width and height; zeros for the whole sensor
    binning: tuple[int, int]

    @classmethod
    def of(cls, info: Any) -> "CameraInfo":
        d, k, r, p = (
            tuple(np.nan_to_num(getattr(info, n if hasattr(info, n) else n.upper())).tolist()) for n in "dkrp"
        )
        window = info.roi.x_offset, info.roi.y_offset, info.roi.width, info.roi.height
        binning = max(info.binning_x, 1), max(info.binning_y, 1)
        return cls((info.width, info.height), info.distortion_model.strip().lower(), d, k, r, p, window, binning)

    @property
    def picture_size(self) -> tuple[int, int]:
        width, height = self.window[2:] if all(self.window[2:]) else self.size
        return width // self.binning[0], height // self.binning[1]


def lens_of(calibrations: Collection[CameraInfo], topic: str, size: tuple[int, int]) -> tuple[Lens | None, Array]:
    """The lens, or None for a camera that was never calibrated; and (3, 3) `frame_from_pictures`.

    ValueError says why a calibration cannot be used.
    """
    known = sorted(each for each in calibrations if each.matrix[0] or each.projection[0])
    if not known:
        return None, np.eye(3)
    if np.ptp([each.matrix for each in known], axis=0).max() > SAME_LENS * abs(known[0].matrix[0]):
        raise ValueError("it changes")
    info, is_rectified = known[0], RECTIFIED.search(topic) is not None
    whole = info.size if all(info.size) else size
    left, top, width, height = info.window if all(info.window[2:]) else (0, 0, *whole)
    # Binning, and any other resizing, shows in the pictures' own size.
    across, down = size[0] / width, size[1] / height
    if abs(across / down - 1) > SAME_SHAPE:
        raise ValueError(f"it is for pictures of {width}×{height}, and these are {size[0]}×{size[1]}")
    matrix, terms, turn = np.reshape(info.matrix, (3, 3)), info.distortion, np.eye(3)
    if is_rectified:
        if (width, height) != whole and any(terms):
            raise ValueError("it does not say which part of the rectified picture is shown")
        matrix, terms = np.reshape(info.projection, (3, 4))[:, :3] if info.projection[0] else matrix, ()
        turn = np.reshape(info.rectifying, (3, 3)).T if any(info.rectifying) else turn
    elif info.model not in IS_FISHEYE and any(terms):
        raise ValueError(f"birdsight has no distortion model like {info.model!r}")
    pictures_from_sensor = np.array([[across, 0, -left * across], [0, down, -top * down], [0, 0, 1]])
    is_fisheye = not is_rectified and IS_FISHEYE.get(info.model, False)
    matrix = pictures_from_sensor @ matrix
    focal, centre = np.diag(matrix)[:2] / size, matrix[:2, 2] / size
    is_possible = (focal > FOCAL_SIDES[0]).all() and (np.abs([*focal, *centre]) < FOCAL_SIDES[1]).all()
    if not (is_possible and (np.abs(terms) < LARGEST_TERM).all() and np.allclose(turn @ turn.T, np.eye(3), atol=0.01)):
        raise ValueError("no camera has such numbers")
    return opencv_lens(matrix, terms, size, is_fisheye), turn


class TransformTree:
    """Each frame's parent, and its pose there. A link that was ever told otherwise is a joint, and has no pose."""

    def __init__(self) -> None:
        self.parents: dict[str, tuple[str, tuple[float, ...] | None]] = {}

    def add(self, child: str, parent: str, pose: tuple[float, ...] | None) -> None:
        known_parent, known = self.parents.setdefault(child, (parent, pose))
        if known and (parent != known_parent or not pose or not _same(pose, known)):
            self.parents[child] = known_parent, None

    def extend(self, other: "TransformTree") -> None:
        for child, link in other.parents.items():
            self.add(child, *link)

    def root(self, frame: str) -> str:
        return list(self._ancestors(frame))[-1]

    def between(self, base: str, frame: str) -> Array | None:
        """(4, 4) `base_from_frame`, if rigid links join them."""
        ours, theirs = self._ancestors(frame), self._ancestors(base)
        common = next((name for name in ours if name in theirs), None)
        if common is None or not np.isfinite([ours[common], theirs[common]]).all():
            return None
        return np.asarray(np.linalg.inv(theirs[common]) @ ours[common])

    def _ancestors(self, frame: str) -> dict[str, Array]:
        """From the frame itself upwards, each with `ancestor_from_frame`: NaN beyond a joint."""
        found = {frame: np.eye(4)}
        while frame in self.parents and self.parents[frame][0] not in found:
            parent, pose = self.parents[frame]
            found[parent] = (matrices(np.array([pose]))[0] if pose else np.full((4, 4), np.nan)) @ found[frame]
            frame = parent
        return found


def pose_numbers(place: Any, turn: Any) -> tuple[float, ...]:
    return place.x, place.y, place.z, turn.x, turn.y, turn.z, turn.w


def matrices(poses: Array) -> Array:
    """(N, 7) places and quaternions → (N, 4, 4); NaN where a quaternion was left unset."""
    valid = np.isfinite(poses).all(axis=1) & (np.linalg.norm(poses[:, 3:], axis=1) > 0.5)
    found = np.tile(np.eye(4), (len(poses), 1, 1))
    found[:, :3, :3] = Rotation.from_quat(np.where(valid[:, None], poses[:, 3:], (0, 0, 0, 1))).as_matrix()
    found[:, :3, 3] = poses[:, :3]
    return np.where(valid[:, None, None], found, np.nan)


def _same(pose: tuple[float, ...], other: tuple[float, ...]) -> bool:
    """A quaternion and its negative are one turn."""
    negated = (*other[:3], *(-number for number in other[3:]))
    return any(all(abs(a - b) <= SAME_POSE for a, b in zip(pose, each, strict=True)) for each in (other, negated))
