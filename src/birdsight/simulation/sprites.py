"""Lays a painted person into a picture.

Crisp, evenly coloured figures look like chairs to a detector. So each is painted small, given folds, and enlarged.
"""

import cv2
import numpy as np

from birdsight.core import Array
from birdsight.simulation.bodies import RADIUS
from birdsight.simulation.clothes import Outfit
from birdsight.simulation.painting import paint_person

PAINTED_STATURE_PX = 100
MARGIN = 0.11  # statures round the middles of the parts, which hold the body and its shadow


def lay_person(
    picture: Array, pixels: Array, radius_px: Array, bearing_rad: float, outfit: Outfit, wall_m: Array, range_m: float
) -> None:
    """The person is `range_m` away, and shows only in pixels whose `wall_m` is further."""
    stature_px = float(np.nanmean(radius_px / RADIUS))
    reach = [np.fmin.reduce(pixels) - MARGIN * stature_px, np.fmax.reduce(pixels) + MARGIN * stature_px]
    (x1, y1), (x2, y2) = np.clip(reach, 0, picture.shape[1::-1]).astype(int).tolist()
    size = np.array([x2 - x1, y2 - y1])
    if not size.all():
        return
    width, height = np.ceil(size * min(PAINTED_STATURE_PX / stature_px, 1)).astype(int).tolist()
    sprite = np.zeros((height, width, 4), np.uint8)  # colours are multiplied by their opacity
    paint_person(
        sprite, (pixels - (x1, y1)) * (width, height) / size, radius_px * height / size[1], bearing_rad, outfit
    )

    sprite = cv2.multiply(sprite, cv2.resize(outfit.folds, (width, height)), dtype=cv2.CV_8U)
    sprite = cv2.resize(cv2.GaussianBlur(sprite, (3, 3), 0.6), (x2 - x1, y2 - y1))
    if wall_m[y1:y2, x1:x2].min() < range_m:
        sprite[wall_m[y1:y2, x1:x2] < range_m] = 0
    behind = cv2.cvtColor(255 - cv2.extractChannel(sprite, 3), cv2.COLOR_GRAY2RGB)
    patch = picture[y1:y2, x1:x2]
    patch[:] = cv2.add(cv2.multiply(patch, behind, scale=1 / 255), cv2.cvtColor(sprite, cv2.COLOR_RGBA2RGB))
