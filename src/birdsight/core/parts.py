"""A site's parts, laid far apart on one plane, so that one tracker serves them all and never mixes them.

A part is a level of the map, or a group of cameras that is not joined to it.
"""

import numpy as np

from birdsight.core.arrays import Array

APART_M = 1e9  # along x. It is ten times the farthest place, and still leaves micrometres of precision


def part_of(xy_m: Array) -> Array:
    return np.asarray(np.rint(xy_m[..., 0] / APART_M), np.int64)


def part_origin_m(part: Array | int) -> Array:
    return np.asarray(np.multiply.outer(part, (APART_M, 0.0)))
