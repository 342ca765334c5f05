"""People's colours, the same in the page, the video and the exports."""

import numpy as np

from birdsight.core.arrays import Array

GOLDEN_ANGLE_DEG = 137.5  # so that any few neighbours are far apart in hue
LIGHTNESS, CHROMA = 0.68, 0.15
# Björn Ottosson's OKLab.
CONES_FROM_OKLAB = [[1, 0.39633778, 0.21580376], [1, -0.10556135, -0.06385417], [1, -0.08948418, -1.29148555]]
RGB_FROM_CONES = [[4.076742, -3.307712, 0.23097], [-1.268438, 2.609757, -0.341319], [-0.004196, -0.703419, 1.707615]]


def person_colours(count: int) -> Array:
    """(count, 3) RGB bytes, for the people in the order of their ids. The hues are those of the page's CSS."""
    hue = np.radians(25 + GOLDEN_ANGLE_DEG * np.arange(count))
    oklab = np.stack([np.full(count, LIGHTNESS), CHROMA * np.cos(hue), CHROMA * np.sin(hue)])
    linear = np.clip(np.dot(RGB_FROM_CONES, np.dot(CONES_FROM_OKLAB, oklab) ** 3), 0, 1)
    return np.asarray(255 * linear.T ** (1 / 2.2)).round().astype(np.uint8)
