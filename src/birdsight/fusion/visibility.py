"""What a camera could see: each candidate's outline, how much of it shows, and the chance that it is found."""

import math

from birdsight.core import Array
from birdsight.fusion.sensor_model import (
    BLIND_AREA,
    CAMERA_SHOWN,
    FEATURES,
    RANGE,
    SHARED,
    SHOWN,
    SIZE,
    Instant,
    Lore,
    log_odds,
    slot,
    stance_slot,
)
from birdsight.measurement import PIXEL, Record, body_edges, chance, inner, variable

SUREST_FIND = 0.95
LEAST_FIND = 0.01
ELBOW_ROOM_M = 0.3  # two candidates closer than this are rivals for one person, and neither hides the other
OPACITY = 0.9  # of a box: bodies do not fill their boxes
BLIND_CELLS_M = (3.0, 0.75)


@inner
def draw(view: Record, candidate: Record, lag_s: float, outline: Record) -> None:
    """Fills in the outline's edges at the time of a frame."""
    mean, velocity = candidate.mean, candidate.velocity
    stature = max(mean[2], 0.3)
    body_edges(view, mean[0] + lag_s * velocity[0], mean[1] + lag_s * velocity[1], stature, outline.edges)
    for i in range(3):
        outline.at[i] = (stature if i == 2 else mean[i]) - candidate.anchor[i]
    outline.blur_m2 = candidate.velocity_variance * lag_s * lag_s


@inner
def survey(lore: Lore, instant: Instant, turn: int, places: Array, used: int, outlines: Array, flat: Array) -> int:
    """Fills `outlines` with the candidates in a frame's view, and returns their number.

    `places` (3, count) holds x, y and whether each of the `used` candidates is alive, for speed. `flat` is scratch.
    """
    frame, view, table, count = instant.frames[turn], instant.views[turn], lore.table, 0
    reach2, axis, narrowest = (lore.manners[frame.camera].reach_m + 3) ** 2, view.rotation, math.cos(view.widest_rad)
    for index in range(used):
        dx, dy, dz = places[0, index] - view.position_m[0], places[1, index] - view.position_m[1], view.position_m[2]
        range2 = dx * dx + dy * dy
        if range2 > reach2 or places[2, index] == 0:
            continue
        distance = math.sqrt(range2 + (dz - 1) ** 2)
        if dx * axis[0, 2] + dy * axis[1, 2] + (1 - dz) * axis[2, 2] + 1 < narrowest * distance:
            continue
        candidate, outline = instant.candidates[index], outlines[count]
        draw(view, candidate, frame.lag_s, outline)
        left, top = outline.edges[0, PIXEL], outline.edges[1, PIXEL]
        right, bottom = outline.edges[2, PIXEL], outline.edges[3, PIXEL]
        x1, y1, x2, y2 = max(left, 0.0), max(top, 0.0), min(right, view.width), min(bottom, view.height)
        if min(x2 - x1, y2 - y1) < -0.5 * (right - left):
            continue
        area = max(x2 - x1, 0.0) * max(y2 - y1, 0.0)
        outline.candidate, outline.box, outline.inside = index, -1, area / ((right - left) * (bottom - top) + 1e-9)
        flat[0, count], flat[1, count], flat[2, count], flat[3, count], flat[4, count] = x1, y1, x2, y2, range2
        flat[5, count] = OPACITY * chance(candidate.log_odds)
        flat[6, count], flat[7, count] = places[0, index], places[1, index]
        count += 1

    for row in range(count):
        outline, shown = outlines[row], 1.0
        candidate = instant.candidates[outline.candidate]
        x1, y1, x2, y2 = flat[0, row], flat[1, row], flat[2, row], flat[3, row]
        for other in range(count):
            wide = min(x2, flat[2, other]) - max(x1, flat[0, other])
            if wide <= 0 or other == row:
                continue
            apart2 = (flat[6, row] - flat[6, other]) ** 2 + (flat[7, row] - flat[7, other]) ** 2
            if apart2 < candidate.neighbour_m2 and flat[5, other] > 0.1:
                candidate.neighbour, candidate.neighbour_m2 = outlines[other].candidate, apart2
            tall = min(y2, flat[3, other]) - max(y1, flat[1, other])
            if tall > 0 and flat[4, other] < flat[4, row] and apart2 > ELBOW_ROOM_M**2:
                shown *= 1 - flat[5, other] * wide * tall / ((x2 - x1) * (y2 - y1))
        outline.hidden = 1 - shown

        _chance_found(table, frame, view, outline, flat[6, row], flat[7, row], flat[4, row])
    return count


@inner
def _chance_found(
    table: Array, frame: Record, view: Record, outline: Record, x: float, y: float, range2: float
) -> None:
    """From how much of the body shows, corrected by what the recording has taught."""
    inside, hidden, features, own = outline.inside, outline.hidden, outline.features, float(frame.camera)
    usual = 0.02 + 0.88 * min(1.8 * inside, 1.0) * min(1.35 * (1 - hidden), 1.0) ** 2
    outline.prior = math.log(usual / (1 - usual))
    size = max(outline.edges[3, PIXEL] - outline.edges[1, PIXEL], 1.0) / view.height
    features[0] = slot(table, SHOWN, SHARED, 3.99 * inside + 0.8, 6 * hidden + 0.5)
    features[1] = slot(table, CAMERA_SHOWN, own, inside + 0.5, 2.5 * hidden)
    features[2] = slot(table, SIZE, SHARED, 3 * math.log(size), inside + 0.5)
    features[3] = slot(table, RANGE, own, 2 * math.log(range2 + 1), 0.0)
    for level in range(2):
        cell = BLIND_CELLS_M[level]
        features[4 + level] = stance_slot(table, BLIND_AREA + level, frame, x / cell, y / cell)
    found = chance(log_odds(table, features, outline.prior, variable(FEATURES)))
    found = min(max(found * min(10 * inside, 1.0), LEAST_FIND), SUREST_FIND)
    outline.log_found, outline.log_miss = math.log(found), math.log(1 - found)
