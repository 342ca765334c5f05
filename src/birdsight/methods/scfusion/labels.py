"""What each instant teaches: from a scene's truth, or from a run's own tracks.

All cameras' pictures of each instant, side by side.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from birdsight.core import Array, Camera, Rig, Sightings, Tracks, box_iou
from birdsight.io import Footage, Sampling
from birdsight.methods.scfusion.peaks import boxes_in_view, feet_of

SAME_INSTANT_S = 0.02
NEAREST_FRAME_S = 0.26  # half a step of footage at two frames a second
SAME_PERSON_OVERLAP = 0.3  # of a detector's box and one drawn round a place on the floor
SURE_SCORE = 0.9
CONVINCING_VIEWS = 2
LEAST_WEIGHT = 0.3
CLIP = 6  # instants are chosen in runs, so that most have the one before them
PATCH_M = 1.0  # places this near teach much the same


@dataclass(frozen=True, eq=False)
class Labels:
    time_s: float
    xy_m: Array  # (N, 2)
    id: Array  # (N,) -1 where unknown
    heading_deg: Array  # (N,) NaN where unknown
    weight: Array  # (N,) from 0 to 1; 0 leaves that place out of the loss
    doubtful_m: Array = field(default_factory=lambda: np.empty((0, 2)))  # more places to leave out

    @property
    def left_out_m(self) -> Array:
        return np.concatenate([self.xy_m[self.weight == 0], self.doubtful_m])


def labels_at(times_s: Array, people: Tracks) -> list[Labels]:
    people = people[np.argsort(people.time_s, kind="stable")]
    starts, ends = (np.searchsorted(people.time_s, times_s + side * SAME_INSTANT_S / 2) for side in (-1, 1))
    present = (people[start:end] for start, end in zip(starts, ends, strict=True))
    return [
        Labels(float(time_s), each.xy_m, each.id, each.heading_deg, np.ones(len(each)))
        for time_s, each in zip(times_s, present, strict=True)
    ]


def weighed(labels: Sequence[Labels], sightings: Sightings, rig: Rig) -> list[Labels]:
    """A person weighs as much as the boxes on them. A sure box on nobody makes its place doubtful."""
    starts, result = sightings.frame_starts, []
    frames = {
        camera.name: np.flatnonzero(sightings.frame_camera == sightings.cameras.index(camera.name))
        for camera in rig.cameras
    }
    for each in labels:
        support, views, doubtful = np.zeros(len(each.id)), np.zeros(len(each.id)), [each.doubtful_m]
        for camera in rig.cameras:
            away_s = np.abs(camera.reference_time(sightings.frame_time_s[frames[camera.name]]) - each.time_s)
            if away_s.min(initial=np.inf) > NEAREST_FRAME_S:
                continue
            frame = frames[camera.name][away_s.argmin()]
            boxes, score = (column[starts[frame] : starts[frame + 1]] for column in (sightings.boxes, sightings.score))
            who, drawn, _ = boxes_in_view(camera, each.xy_m)
            same = box_iou(drawn, boxes) > SAME_PERSON_OVERLAP
            support[who] += (same * score).max(axis=1, initial=0)
            views[who] += 1
            doubtful.append(camera.lift(feet_of(boxes[(score >= SURE_SCORE) & ~same.any(axis=0)])))
        weight, places_m = (support / views.clip(1, CONVINCING_VIEWS)).clip(0, 1), np.concatenate(doubtful)
        places_m = places_m[np.isfinite(places_m).all(axis=1)]
        result.append(replace(each, weight=weight * (weight >= LEAST_WEIGHT), doubtful_m=places_m))
    return result


def varied(labels: Sequence[Labels], most: int) -> list[Labels]:
    """At most so many, in clips. Each next clip is the one with most people where the others have fewest."""
    if len(labels) <= most:
        return list(labels)
    length = min(CLIP, most)
    clip = np.repeat(np.arange(len(labels)) // length, [len(each.id) for each in labels])
    patches = np.floor(np.concatenate([each.xy_m for each in labels]) / PATCH_M) @ (1, 1j)
    patch = np.unique(patches, return_inverse=True)[1]
    taught, chosen = np.zeros(patch.max(initial=0) + 1), np.zeros(-(-len(labels) // length), bool)
    for _ in range(most // length):
        news = np.bincount(clip, 1 / (1 + taught[patch]) ** 2, len(chosen))
        chosen[best := np.where(chosen, -1, news).argmax()] = True
        np.add.at(taught, patch[clip == best], 1)
    return [each for index, each in enumerate(labels) if chosen[index // length]]


EVERY_FRAME_HZ = 1e6
SEEK_S = 12.0  # shorter gaps are decoded through: a seek lands on a key frame, which may be as far back
LEAD_S = 0.6  # a camera with no frame for so long hands the clock to the next

Frame = tuple[float, Array]  # the time on the camera's own clock, and the picture
Instant = tuple[float, dict[str, Frame]]  # the time on the reference clock, and the frames by their camera's name


class _Reel:
    """One camera's frames, wound forward only."""

    def __init__(self, camera: Camera, frames: Iterator[Frame]) -> None:
        self._camera, self._frames = camera, frames
        self._last: Frame | None = None
        self._next = next(frames, None)

    @property
    def next_s(self) -> float:
        return self._time_s(self._next)

    def nearest(self, time_s: float) -> Frame | None:
        while self.next_s - time_s < abs(self._time_s(self._last) - time_s) and self.next_s < time_s + NEAREST_FRAME_S:
            self._last, self._next = self._next, next(self._frames, None)
        return self._last if abs(self._time_s(self._last) - time_s) <= NEAREST_FRAME_S else None

    def _time_s(self, frame: Frame | None) -> float:
        return math.inf if frame is None else float(self._camera.reference_time(np.array(frame[0])))


def instants(cameras: Sequence[Camera], frames: Mapping[str, Iterator[Frame]]) -> Iterator[Instant]:
    """At the frames of the first camera that is recording."""
    reels = {camera.name: _Reel(camera, frames[camera.name]) for camera in cameras}
    while (soonest_s := min(reel.next_s for reel in reels.values())) < math.inf:
        time_s = next(reel.next_s for reel in reels.values() if reel.next_s <= soonest_s + LEAD_S)
        yield time_s, _nearest(reels, time_s)


def instants_at(cameras: Sequence[Camera], footage: Mapping[str, Footage], times_s: Array) -> Iterator[Instant]:
    for stretch_s in np.split(times_s, np.flatnonzero(np.diff(times_s) > SEEK_S) + 1):
        reels = {}
        for camera in cameras:
            start_s = (stretch_s[0] - camera.time_offset_s) / (1 + camera.clock_drift_ppm * 1e-6) - NEAREST_FRAME_S
            reels[camera.name] = _Reel(camera, footage[camera.name].frames(Sampling(EVERY_FRAME_HZ, start_s)))
        for time_s in stretch_s.tolist():
            yield time_s, _nearest(reels, time_s)


def in_step(sampling: Sampling, camera: Camera) -> Sampling:
    """So that thinning picks the same instants in all cameras."""
    return replace(sampling, tick_s=-camera.time_offset_s)


def shrunk(pictures: Mapping[int, Array], size: tuple[int, int]) -> dict[int, Array]:
    return {index: _resized(picture, size) for index, picture in pictures.items()}


def _resized(picture: Array, size: tuple[int, int]) -> Array:
    while picture.shape[1] >= 2 * size[0] and picture.shape[0] >= 2 * size[1]:  # halving is the quick way to average
        picture = cv2.resize(picture, (picture.shape[1] // 2, picture.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(picture, size, interpolation=cv2.INTER_LINEAR)


def _nearest(reels: Mapping[str, _Reel], time_s: float) -> dict[str, Frame]:
    return {name: frame for name, reel in reels.items() if (frame := reel.nearest(time_s))}
