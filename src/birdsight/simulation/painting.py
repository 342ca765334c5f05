"""One person, as shaded limbs, torso and head. Places in the picture are complex numbers x + iy."""

from collections.abc import Sequence

import cv2
import numpy as np

from birdsight.core import Array
from birdsight.simulation.bodies import PART
from birdsight.simulation.clothes import Colour, Outfit

SHIFT = 4  # OpenCV draws in sixteenths of a pixel
# Each shape is painted dark and then again, narrower and lighter, towards the light: brightness and width.
COATS = ((0.7, 1.0), (0.92, 0.76), (1.08, 0.4))
SHADOW = ((7.5, 20), (6, 40), (4.5, 60))  # widths in ankle radii, and opacities
LIGHT = -0.6 - 0.35j
FURTHEST_PX = 20_000  # a part beyond this, or at NaN, lies beside the lens and not in the picture
RING = np.exp(2j * np.pi * np.arange(12) / 12)

Ball = tuple[complex, float]


def paint_person(picture: Array, pixels: Array, radius_px: Array, bearing_rad: float, outfit: Outfit) -> None:
    """On RGBA, from each body part's place and radius. The camera lies `bearing_rad` to the left of their heading."""
    places, radii = (pixels @ (1, 1j)).tolist(), radius_px.tolist()

    def ball(part: str, size: float = 1.0, towards: str | None = None, share: float = 0.0) -> Ball:
        place = places[PART[part]]
        return place + share * (places[PART[towards or part]] - place), size * radii[PART[part]]

    def leg(side: str) -> None:
        ankle, knee = side + "ankle", side + "knee"
        _solid(picture, [ball(ankle, 0.75, knee, -0.05), ball(side + "toe")], outfit.shoes)
        _solid(picture, [ball(knee, 1.08), ball(ankle, 0.85, knee, 0.1)], outfit.trousers)
        _solid(picture, [ball(side + "hip", 1.05), ball(knee, 1.08)], outfit.trousers)

    def arm(side: str) -> None:
        elbow, wrist = side + "elbow", side + "wrist"
        _solid(picture, [ball(wrist, 0.7), ball(wrist, 0.6, elbow, -0.15)], outfit.skin)
        _solid(
            picture,
            [ball(elbow, 0.92), ball(wrist, 0.72, elbow, 0.2)],
            outfit.skin if outfit.short_sleeves else outfit.top,
        )
        _solid(picture, [ball(side + "shoulder", 1, elbow, 0.1), ball(elbow, 1.1)], outfit.top)

    near, far = ("left_", "right_") if np.sin(bearing_rad) > 0 else ("right_", "left_")
    facing, head = np.cos(bearing_rad), ball("head")
    forward = (ball("left_eye", 1, "right_eye", 0.5)[0] - head[0]) / 0.05  # one stature ahead, in pixels
    upper, lower = ball("chest", 0.72, "head", 0.1), ball("belly", 0.7)
    pack = [(place - 0.07 * forward, radius) for place, radius in (upper, lower)]

    _shadow(picture, *ball("left_ankle", 1, "right_ankle", 0.5))
    if outfit.backpack and facing > 0:
        _solid(picture, pack, outfit.backpack)
    arm(far)
    leg(far)
    leg(near)
    _solid(picture, [ball("head", 0.42, "chest", 0.15), ball("head", 0.46, "chest", 0.55)], outfit.skin)
    shoulders = [ball(side + "shoulder", 1, side + "elbow", 0.1) for side in (near, far)]
    waist = [ball(side + "hip", 1.05, "belly", 0.3) for side in (near, far)]
    _solid(picture, [ball("chest"), ball("chest", 0.55, "head", 0.4), *shoulders, *waist], outfit.top)
    if facing > 0.15:
        shirt = [
            (place + 0.06 * forward, 0.4 * facing * radius) for place, radius in (ball("chest", 1, "head", 0.25), lower)
        ]
        _solid(picture, shirt, outfit.front)
    if outfit.backpack and facing <= 0:
        _solid(picture, pack, outfit.backpack)
    arm(near)

    up = (head[0] - places[PART["chest"]]) / 0.193
    _solid(
        picture,
        [(head[0] + 0.008 * up, 0.86 * head[1]), (head[0] - 0.008 * (up + forward), 0.8 * head[1])],
        outfit.hair,
    )
    if facing > -0.55:
        size = head[1] * min(0.62 + 0.3 * facing, 0.72)
        face = head[0] + (0.03 - 0.012 * facing) * forward
        _solid(picture, [(face - 0.006 * up, size), (face - 0.03 * up, 0.8 * size)], outfit.skin)
    for side, turn_rad in (("left_", 0.4), ("right_", -0.4)):
        if np.cos(bearing_rad - turn_rad) > 0.2:
            _solid(picture, [(ball(side + "eye")[0] - 0.008 * up, 0.11 * head[1])], (40, 30, 28), coats=1)


def _shadow(picture: Array, feet: complex, size_px: float) -> None:
    if abs(feet) < FURTHEST_PX:
        for width, opacity in SHADOW:
            cv2.ellipse(
                picture, ((feet.real, feet.imag), (width * size_px, width * size_px / 3), 0), (0, 0, 0, opacity), -1
            )


def _solid(picture: Array, balls: Sequence[Ball], colour: Colour, coats: int = len(COATS)) -> None:
    """The hull of the balls."""
    centres = np.array([centre for centre, _ in balls]) - (0.5 + 0.5j)  # OpenCV counts from a pixel's middle
    rim = (centres[:, None] + np.array([max(radius - 0.5, 0.1) for _, radius in balls])[:, None] * RING).ravel()
    if not abs(rim).max() < FURTHEST_PX:
        return
    spine = np.repeat(centres + LIGHT * 0.6 * balls[0][1], len(RING))
    for coat, (brightness, width) in enumerate(COATS[:coats]):
        corners = ((spine + width * (rim - spine)) * 2**SHIFT).view(float).astype(np.int32).reshape(-1, 2)
        shade = [*(channel * brightness for channel in colour), 255]
        cv2.fillConvexPoly(picture, cv2.convexHull(corners), shade, cv2.LINE_8 if coat else cv2.LINE_AA, SHIFT)
