"""Multi-view fusion: one instant's boxes, and the tracker's predictions, become detections on the floor.

The predictions guide the association only. A detection holds what its boxes alone say, so that the tracker does not
count its own evidence twice.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from birdsight.core import ASSUMED_STATURE_M, Array
from birdsight.fusion.association import associate, log_exclusion
from birdsight.fusion.factors import add, birth_prior, clear, solve
from birdsight.fusion.records import BOX, CANDIDATE, WORK, Instant, SensorModel
from birdsight.fusion.schedule import FrameSet
from birdsight.fusion.sensor_model import grown_table, new_noise, score_boxes
from birdsight.measurement import DETECTION, STATURE_SPREAD, Assignment, Lifted, kernel, lift

ANYWHERE_M = 30.0  # a spread that says nothing, but keeps the fit of a lone box regular
WHOLE_BODY_CHI2 = 9.0  # past this, a box is taken to lack its feet: the 99 % quantile, with two degrees of freedom
LEAST_LOG_EVIDENCE = -4.0  # of a detection that is worth passing on; tuned


class Fused(NamedTuple):
    """M detections, and the N boxes that they may come from."""

    detections: Array  # (M,) DETECTION
    prediction: Array  # (M,) the one that each grew from, or -1
    detection_of: Array  # (N,) or -1
    camera: Array  # (N,)
    visible: Array  # (N,) the share of the box's person that nobody hides

    @classmethod
    def concatenate(cls, parts: Sequence["Fused"]) -> tuple["Fused", Array]:
        """Several instants as one, and (M,) the part that each detection is from."""
        offsets = np.cumsum([0, *(len(part.detections) for part in parts)])
        detections = np.frombuffer(bytearray().join(part.detections.data for part in parts), DETECTION)  # far quicker
        prediction, detection_of, camera, visible = map(np.concatenate, zip(*(part[1:] for part in parts), strict=True))
        detection_of += (detection_of >= 0) * np.repeat(offsets[:-1], [len(part.camera) for part in parts])
        whole = cls(detections, prediction, detection_of, camera, visible)
        return whole, np.arange(len(parts)).repeat(np.diff(offsets))


class Fuser:
    """Fuses instants in any order, and learns about the cameras as it goes."""

    def __init__(self) -> None:
        self.model = SensorModel(new_noise(0), np.zeros((1, 2), np.float32), np.array([ASSUMED_STATURE_M, 10.0]))
        self._work = np.zeros(1, WORK)

    @property
    def stature_m(self) -> float:
        return float(self.model.stature[0])

    def rescale(self, factor: float) -> None:
        """After the map's metres have changed."""
        self.model.stature[0] *= factor
        self.model.noise["reach_m"] *= factor

    def fuse(self, seen: FrameSet, predicted: Array, births_per_m2: float, weight: float) -> Fused:
        """`weight` is that of this instant for learning. Fills in `predicted["log_unseen"]`."""
        noise, table, stature = self.model
        if (cameras := int(seen.frames["camera"].max(initial=0)) + 1) > len(noise):
            noise = np.concatenate([noise, new_noise(cameras - len(noise))])
            self.model = SensorModel(noise, grown_table(table, cameras), stature)
        boxes, room = len(seen.pixels), len(predicted) + len(seen.pixels)
        instant = Instant(seen.frames, seen.views, seen.pixels, np.zeros(boxes, BOX), np.zeros(room, CANDIDATE))
        lifted = self._lifted(seen, instant.boxes["floor_m"])
        for platform in seen.platforms:
            instant.candidates["floor_m"][: len(predicted)][platform.holds(predicted["mean"])] = platform.height_m
        score_boxes(self.model, instant, seen.scores, lifted, births_per_m2, self._work)
        associate(self.model, instant, predicted, births_per_m2, weight, self._work, Assignment.of(room, boxes))
        detections, prediction, detection_of = np.zeros(boxes, DETECTION), np.empty(boxes, np.int64), np.full(boxes, -1)
        count = _conclude(instant, predicted, self.stature_m, (detections, prediction, detection_of), self._work)
        visible = 1 - instant.boxes["hidden"]
        return Fused(detections[:count].copy(), prediction[:count], detection_of, seen.camera, visible)

    def _lifted(self, seen: FrameSet, floor_m: Array) -> Lifted:
        """Fills in each box's floor: a platform that its ray meets, unless the ground suits it far better."""
        stature = self.stature_m, STATURE_SPREAD * self.stature_m
        lifted = lift(seen.views, seen.frame, seen.pixels, *stature)
        for platform in seen.platforms:
            raised = lift(seen.views, seen.frame, seen.pixels, *stature, floor_m=platform.height_m)
            rows = platform.holds(raised.mean) & (raised.misfit < lifted.misfit + WHOLE_BODY_CHI2)
            floor_m[rows] = platform.height_m
            for ours, theirs in zip(lifted, raised, strict=True):
                ours[rows] = theirs[rows]
        odd = np.flatnonzero(lifted.misfit > WHOLE_BODY_CHI2)
        if len(odd):
            boxes = seen.views, seen.frame[odd], seen.pixels[odd]
            footless = lift(*boxes, *stature, feet_hidden=True, floor_m=floor_m[odd])
            lifted.mean[odd], lifted.covariance[odd] = footless.mean, footless.covariance
        return lifted


@kernel
def _conclude(instant: Instant, predicted: Array, stature_m: float, out: tuple[Array, ...], works: Array) -> int:
    """Writes the first three parts of a `Fused`, and returns the number of detections."""
    (detections, prediction, detection_of), work, count = out, works[0], 0
    for index in range(len(instant.candidates)):
        candidate, detection = instant.candidates[index], detections[min(count, len(detections) - 1)]
        if candidate.predicted:
            predicted[index].log_unseen = candidate.log_unseen
        if candidate.views == 0:
            continue
        clear(work.factor)
        row, views = candidate.box, 0
        while row >= 0:
            views += not instant.boxes[row].nested
            add(work.factor, instant.boxes[row].factor, 1.0)
            row = instant.boxes[row].sibling
        birth_prior(work.rest, ANYWHERE_M, stature_m - candidate.anchor[2], STATURE_SPREAD * stature_m, 1.0)
        add(work.rest, work.factor, 1.0)
        evidence = solve(work.rest, work.after) + candidate.log_pattern
        if candidate.neighbour >= 0:
            neighbour = instant.candidates[candidate.neighbour]
            if neighbour.views > 0 and neighbour.log_odds > candidate.log_odds:
                evidence += log_exclusion(candidate, neighbour)
        if evidence < LEAST_LOG_EVIDENCE:
            continue
        birth_prior(work.rest, ANYWHERE_M, stature_m - candidate.anchor[2], stature_m, 1.0)
        add(work.rest, work.factor, 1.0)
        solve(work.rest, work.after)
        for i in range(3):
            detection.mean[i] = candidate.anchor[i] + work.after.mean[i]
            for j in range(3):
                detection.covariance[i, j] = work.after.covariance[i, j]
        detection.log_evidence, detection.log_unseen, detection.views = evidence, candidate.log_unseen, views
        detection.cameras = candidate.views
        detection.course[0], detection.course[1] = candidate.velocity[0], candidate.velocity[1]
        prediction[count], row = index if candidate.predicted else -1, candidate.box
        while row >= 0:
            detection_of[row], row = count, instant.boxes[row].sibling
        count += 1
    return count
