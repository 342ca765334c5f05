"""Made-up pictures for choosing int8 ranges, so that no run depends on the footage that came before it."""

from collections.abc import Iterator

import cv2
import numpy as np

from birdsight.core import Array

SHAPES = 1500


def calibration_pictures(count: int, size: tuple[int, int]) -> Iterator[Array]:
    """Overlapping shapes of all sizes, which have the edges and the spectrum of photographs."""
    random = np.random.default_rng(0)
    width, height = size
    for _ in range(count):
        picture = np.full((height, width, 3), random.uniform(0, 255), np.uint8)
        colourfulness, smallest = random.uniform(10, 70), random.uniform(2, 8)
        radii = np.minimum(smallest / np.sqrt(random.uniform(0, 1, SHAPES)), width / 3)
        radii[:20] = random.uniform(width / 10, width / 2, 20)
        for radius in radii[: random.integers(60, SHAPES)]:
            colour = (random.normal(120, 70) + random.normal(0, colourfulness, 3)).clip(0, 255).tolist()
            centre = random.uniform(0, width), random.uniform(0, height)
            stretch, angle = random.lognormal(0, 0.8), random.choice([0.0, random.uniform(0, 180)])
            outline = centre, (2 * radius / stretch, 2 * radius * stretch), angle
            if random.random() < 0.5:
                cv2.ellipse(picture, outline, colour, cv2.FILLED, cv2.LINE_AA)
            else:
                cv2.fillConvexPoly(picture, cv2.boxPoints(outline).astype(np.int32), colour, cv2.LINE_AA)
        blurred = cv2.GaussianBlur(picture, (0, 0), random.uniform(0.3, 1.2))
        yield (blurred + random.normal(0, random.uniform(0, 6), blurred.shape)).clip(0, 255).astype(np.uint8)
