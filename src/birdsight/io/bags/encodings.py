"""`Image` and `CompressedImage` messages → RGB pictures."""

import re
from io import BytesIO
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from birdsight.core import Array
from birdsight.io.footage.sampling import checked_size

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
