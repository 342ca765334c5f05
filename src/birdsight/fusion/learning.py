"""What one instant teaches about the cameras: where they are blind, which boxes are false, and how edges stray."""

import numpy as np

from birdsight.association.compiled import Record, chance, inner, variable
from birdsight.association.people import STANDING_M_S
from birdsight.core import Array
from birdsight.fusion.boxes import PLACELESS
from birdsight.fusion.factors import PARTLY_HIDDEN, add, edge_misfit, fit_box, solve, times
from birdsight.fusion.odds import log_odds, teach
from birdsight.fusion.records import MANNER, Instant, Lore

SURE_LOG_ODDS = 2.0
MOST_BOXES = 400.0
PRIOR_REGION_BOXES = 15.0
BIAS_DECAY = 0.02  # or the cameras could agree to shift the whole map
MOST_STATURES = 3000.0
LEAST_VARIANCE = 0.15
RAREST_WILD = 0.005
COMMONEST_WILD = 0.45


def new_manners(count: int) -> Array:
    manners = np.zeros(count, MANNER)
    manners["variance"], manners["wild"], manners["boxes"] = 1.3, 0.02, 30
    manners["wild"][:, 1, :, 1] = 0.08
    manners["wild"][:, :, 3, 1] = 0.08, 0.3
    return manners


@inner
def learn(lore: Lore, instant: Instant, turn: int, outlines: Array, news: float, work: Record) -> None:
    """From one frame, once its boxes are dealt. `news` is the frame's weight."""
    frame, view = instant.frames[turn], instant.views[turn]
    for index in range(len(outlines)):
        outline = outlines[index]
        candidate, found = instant.candidates[outline.candidate], outline.box >= 0
        if not candidate.walked and candidate.views - found < 2:
            continue  # it may be a poster, which would teach that the other cameras are blind
        if found and candidate.views < 2 and instant.boxes[outline.box].nested:
            continue  # or a second box on somebody, which would teach that hidden people are found
        work.rest = candidate.total
        if found:
            add(work.rest, instant.boxes[outline.box].factor, -1.0)
        own = 0.0 if found else outline.log_miss
        if solve(work.rest, work.before) + min(candidate.log_turnout - own, 0.0) < SURE_LOG_ODDS:
            continue  # judged without this camera, so that its finds and misses count alike
        if outline.inside > 0.05:
            teach(lore.table, outline.features, outline.prior, 1.0 * found, news)
        if found:
            manner, pixels = lore.manners[frame.camera], instant.pixels[outline.box]
            _learn_edges(
                lore.table, view, manner, instant.boxes[outline.box], pixels, outline, candidate.views, news, work
            )
            lore.stature[1] = min(lore.stature[1] + news, MOST_STATURES)
            lore.stature[0] += news * (candidate.mean[2] - lore.stature[0]) / lore.stature[1]

    for row in range(frame.first, frame.end):
        box, real = instant.boxes[row], 0.0
        if box.owner >= 0:
            owner = instant.candidates[box.owner]
            real = chance(owner.log_odds)
            if owner.views < 2 and (box.nested or not owner.walked):  # being there every time proves nothing
                real = chance(log_odds(lore.table, box.features, box.prior, variable(PLACELESS)) + owner.log_turnout)
            elif owner.views < 2 and owner.velocity[0] ** 2 + owner.velocity[1] ** 2 < STANDING_M_S**2:
                continue  # somebody has stopped here, or their track has caught on a poster
        teach(lore.table, box.features, box.prior, real, news)


@inner
def _learn_edges(
    table: Array,
    view: Record,
    manner: Record,
    box: Record,
    pixels: Array,
    outline: Record,
    views: int,
    news: float,
    work: Record,
) -> None:
    """A step of expectation maximisation, against the body `work.before`."""
    fit_box(view, manner, box, pixels, outline, work)
    manner.boxes = min(manner.boxes + news, MOST_BOXES)
    for edge in range(4):
        trust, rate = work.trust[edge], news / manner.boxes
        if trust < 0:
            continue
        error, jx, jy, js = edge_misfit(view, box, pixels, outline, edge, work.after)
        gain = times(work.after.covariance, jx, jy, js)
        square = error * error + jx * gain[0] + jy * gain[1] + js * gain[2] - outline.blur_m2 * (jx * jx + jy * jy)
        variance = manner.variance[edge] + rate * trust * (square - manner.variance[edge])
        manner.variance[edge] = max(variance, LEAST_VARIANCE)
        if views > 1:
            manner.bias[edge] += rate * (trust * error - BIAS_DECAY * manner.bias[edge])
            local = table[box.region + edge]
            local[1] = min(local[1] + news, MOST_BOXES / 2)
            local[0] += news * (trust * error - 2.5 * BIAS_DECAY * local[0]) / (PRIOR_REGION_BOXES + local[1])
        rates = manner.wild[int(outline.hidden > PARTLY_HIDDEN), edge]
        for inwards in range(2):
            wild = (1 - trust) * (((error > 0) == (edge < 2)) == inwards)
            rates[inwards] = min(max(rates[inwards] + rate * (wild - rates[inwards]), RAREST_WILD), COMMONEST_WILD)
