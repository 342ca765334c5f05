"""Pictures → sightings: the one detection path of files and streams."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from birdsight.core import SPARSE_COLUMNS, Array, InputError, Sightings
from birdsight.perception.appearance import Embedder, describe, thumbnails
from birdsight.perception.detector import Detector, InputSize, find_people
from birdsight.perception.motion import GatedFrame
from birdsight.perception.pose import PoseModel
from birdsight.perception.reid import ReidNetwork, is_due, reid_checkpoint
from birdsight.settings import InputSettings

SAME_FRAME_S = 0.02  # half a frame of ordinary video, and more than any file rounds its times by

Detections: TypeAlias = dict[str, Array]  # one picture's boxes and their descriptions, by the columns of Sightings
Appearance: TypeAlias = Callable[[Array, Array], Array]  # a picture and (N, 4) boxes → (N, D)


class PersonDetector:
    """The detector, and the models that describe its boxes. A method's own `appearance` replaces birdsight's."""

    def __init__(self, settings: InputSettings, appearance: Appearance | None = None) -> None:
        self.detector, self._appearance = Detector(settings.detector, settings.device), appearance
        self._embed = Embedder(settings.appearance, settings.device) if settings.appearance else None
        self._pose = PoseModel(settings.pose, settings.device) if settings.pose else None
        checkpoint = None if appearance else reid_checkpoint(settings.reid)
        self._reid = checkpoint and ReidNetwork(checkpoint, settings.device)

    def __call__(self, pictures: Sequence[Array], input_size: InputSize) -> list[Detections]:
        """For as many pictures as go into the detector at once."""
        found = zip(pictures, find_people(self.detector, pictures, input_size), strict=True)
        return [self.described(picture, boxes, score) for picture, (boxes, score) in found]

    def described(self, picture: Array, boxes: Array, score: Array) -> Detections:
        columns = dict(
            zip(
                ("boxes", "score", "appearance", "pose_features"),
                (boxes, score, *describe(picture, boxes)),
                strict=True,
            )
        )
        if self._embed:
            columns["appearance"] = np.hstack([columns["appearance"], self._embed(picture, boxes)])
        if self._appearance:
            columns["appearance"] = self._appearance(picture, boxes)
        return columns | ({"joints": self._pose(picture, boxes)} if self._pose else {})

    def embedded(self, found: Detections, frame: GatedFrame) -> Detections:
        """With the sparse columns, which few pictures get."""
        blank = np.full(len(found["score"]), b"", object)
        found = found | {"thumbnail": blank} | ({"embedding": blank} if self._reid else {})
        if frame.changed and is_due(frame.time_s, frame.before_s):
            found["thumbnail"] = thumbnails(frame.picture, found["boxes"])
            if self._reid:
                found["embedding"] = self._reid.of_one(frame.time_s, frame.picture, found["boxes"], found["score"])
        return found


def with_sparse_blank(found: Detections) -> Detections:
    """For a frame that repeats the last one's."""
    return found | {name: np.full(len(found["score"]), b"", object) for name in SPARSE_COLUMNS if name in found}


def sightings_of(
    camera: str, image_size: tuple[int, int], frames: Sequence[tuple[float, Array, Detections]]
) -> Sightings:
    """From the time, the background's motion and the detections of each of one camera's frames."""
    times_s, motions, found = zip(*frames, strict=True)
    columns: dict[str, Any] = {name: np.concatenate([each[name] for each in found]) for name in found[0]}
    columns["frame"] = np.repeat(np.arange(len(frames)), [len(each["score"]) for each in found])
    columns["picture_motion"] = np.array(motions, np.float32)
    return Sightings((camera,), np.array([image_size]), np.zeros(len(frames), np.int64), np.array(times_s), **columns)


def detect_sequence(
    camera: str, image_size: tuple[int, int], frames: Iterable[GatedFrame], people: PersonDetector, size: InputSize
) -> Sightings | None:
    """An unchanged frame repeats the last detections. None if there are no frames.

    This thread decodes the next pictures while the workers detect the last ones, and no faster.
    """
    rows: list[tuple[float, Array, int]] = []  # each frame's time and motion, and the number of its detections

    def detect(batch: list[GatedFrame]) -> list[Detections]:
        return list(map(people.embedded, people([frame.picture for frame in batch], size), batch))

    def changed_pictures() -> Iterator[GatedFrame]:
        last = -1
        for frame in frames:
            if frame.changed or last < 0:
                last += 1
                yield frame
            rows.append((frame.time_s, frame.motion, last))

    pictures, found, waiting = changed_pictures(), list[Detections](), deque[Future[list[Detections]]]()
    with ThreadPoolExecutor(people.detector.workers) as pool:
        while batch := list(islice(pictures, size.stacked)):
            waiting.append(pool.submit(detect, batch))
            if len(waiting) > 2 * people.detector.workers:
                found += waiting.popleft().result()
        found += [each for future in waiting for each in future.result()]
    detected = []
    for time_s, motion, number in rows:
        detected.append((time_s, motion, found[number]))
        found[number] = with_sparse_blank(found[number])
    return sightings_of(camera, image_size, detected) if detected else None


def pictures_with_boxes(
    sightings: Sightings, frames_of: Callable[[str], Iterable[tuple[float, Array]]]
) -> Iterator[tuple[Array, Array]]:
    """The picture and the boxes of each frame that has any, in the sightings' order."""
    starts = sightings.frame_starts
    for index, name in enumerate(sightings.cameras):
        frames, time_s, picture = iter(frames_of(name)), -np.inf, None
        for frame in np.unique(sightings.frame[sightings.camera == index]):
            wanted_s = sightings.frame_time_s[frame]
            while time_s < wanted_s - SAME_FRAME_S:
                time_s, picture = next(frames, (np.inf, None))
            if picture is None or time_s > wanted_s + SAME_FRAME_S:
                raise InputError(f"Camera {name} has boxes at {wanted_s:g} s, but no picture then.")
            if picture.shape[1::-1] != tuple(sightings.image_sizes[index]):
                raise InputError(f"The boxes of camera {name} are for pictures of another size than its own.")
            yield picture, sightings.boxes[starts[frame] : starts[frame + 1]]
