"""What each person wears."""

import colorsys
from dataclasses import dataclass, replace

import numpy as np

from birdsight.core import Array

Colour = tuple[float, ...]

FOLD_DEPTH = 0.24
SKINS = ((236, 192, 166), (219, 168, 135), (190, 138, 102), (146, 98, 68), (104, 70, 50))
HAIRS = ((28, 24, 22), (58, 40, 28), (96, 64, 38), (168, 132, 78), (140, 138, 136))
TROUSERS = ((34, 36, 42), (44, 62, 104), (72, 96, 138), (84, 84, 88), (118, 100, 72), (62, 74, 52), (92, 44, 44))
SHOES = ((26, 26, 28), (62, 42, 30), (222, 222, 218))


@dataclass(frozen=True, eq=False)
class Outfit:
    skin: Colour
    hair: Colour
    top: Colour
    front: Colour  # the shirt under an open jacket
    trousers: Colour
    shoes: Colour
    backpack: Colour | None
    short_sleeves: bool
    folds: Array  # a small RGBA picture of factors near 1, to stretch over the figure


def outfit(seed: int, person: int, alike: float = 0.0) -> Outfit:
    """`alike` is the share of people who are in pairs with the same top and trousers."""
    own = _own_outfit(seed, person)
    if person % 2 == 0 or np.random.default_rng([seed, person, 1]).random() >= alike:
        return own
    other = _own_outfit(seed, person - 1)
    return replace(own, top=other.top, trousers=other.trousers)


def _own_outfit(seed: int, person: int) -> Outfit:
    rng = np.random.default_rng([seed, person])
    skin, hair, trousers, shoes = (choices[rng.integers(len(choices))] for choices in (SKINS, HAIRS, TROUSERS, SHOES))

    def dyed(hue: float, saturation: float, value: float) -> Colour:
        return tuple(255 * channel for channel in colorsys.hsv_to_rgb(hue % 1, saturation, value))

    hue = (seed + person) * 0.381966  # the golden angle keeps the first few people apart
    top = dyed(hue, rng.uniform(0.35, 0.85), rng.uniform(0.35, 0.85))
    front = dyed(rng.random(), rng.uniform(0, 0.25), rng.uniform(0.75, 0.95))
    backpack = dyed(rng.random(), rng.uniform(0.1, 0.6), rng.uniform(0.15, 0.4)) if rng.random() < 0.35 else None
    folds = (1 + rng.normal(0, FOLD_DEPTH, (44, 18, 1)) * (1, 1, 1, 0)).astype(np.float32)
    return Outfit(skin, hair, top, front, trousers, shoes, backpack, rng.random() < 0.35, folds)
