"""Straight edges in a camera's empty picture, by the line segment detector LSD (Grompone von Gioi et al., 2010)."""

import cv2
import numpy as np

from birdsight.core import Array

SIDE_PX = 1280  # the longer side at which they are sought
SHORTEST, MOST = 0.02, 400  # as a share of that side; the longest are kept


def line_segments(picture: Array, image_size: tuple[int, int]) -> Array:
    """(N, 4) both ends, in the pixels of a picture of that size."""
    size = np.rint(np.multiply(image_size, SIDE_PX / max(image_size))).astype(int)
    blur = cv2.INTER_AREA if picture.shape[1] > size[0] else cv2.INTER_CUBIC
    grey = cv2.resize(cv2.cvtColor(picture[..., :3], cv2.COLOR_RGB2GRAY), size.tolist(), interpolation=blur)
    found = cv2.createLineSegmentDetector().detect(cv2.createCLAHE(2.0, (4, 4)).apply(grey))[0]
    ends = np.empty((0, 2, 2)) if found is None else np.reshape(found, (-1, 2, 2)) + 0.5
    length = np.linalg.norm(ends[:, 1] - ends[:, 0], axis=1)
    # Black bars and burnt-in text run exactly along the rows and columns.
    real = (abs(ends[:, 1] - ends[:, 0]).min(axis=1) > 0.001 * length) & (length > SHORTEST * SIDE_PX)
    longest = ends[real][np.argsort(-length[real], kind="stable")[:MOST]]
    return np.asarray((longest * image_size / size).reshape(-1, 4).round(2))
