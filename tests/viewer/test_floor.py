import cv2
import numpy as np
import pytest

from birdsight.core import Sightings
from birdsight.perception.appearance import colours
from birdsight.viewer.floor import Stills

LYING, WALKING = (100, 150, 180, 180), (220, 40, 250, 130)


@pytest.mark.parametrize("seen_s", [7.0, 7.75])  # in a still, and between two
def test_somebody_who_lies_still_and_is_seen_once_is_masked(seen_s):
    def picture(time_s):
        pixels = np.random.default_rng(int(4 * time_s)).normal(120, 4, (240, 320, 3)).astype(np.uint8)
        for box in (LYING, WALKING)[: 1 + (time_s == seen_s)]:
            cv2.rectangle(pixels, box[:2], box[2:], (200, 40, 40), -1)
        return pixels

    stills, boxes = Stills(), np.array([LYING, WALKING], float)
    for time_s in np.arange(1.0, 49, 2):
        stills.keep(time_s, picture(time_s))
    appearance = None if seen_s == 7 else colours(picture(seen_s), boxes)
    seen = Sightings.from_rows(["a", "a"], [seen_s] * 2, boxes, [1, 1], (320, 240), appearance=appearance)
    shown = stills.background(seen)[..., 3] > 0
    assert not shown[150:181, 100:181].any()
    assert shown[:135].all()
