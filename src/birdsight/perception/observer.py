"""One camera's pictures → its sightings."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

import numpy as np

from birdsight.core import Array, Sightings
from birdsight.perception.detector import Detector
from birdsight.perception.input_size import InputSize, find_people

Describe = Callable[[Array, Array], tuple[Array, Array]]  # picture and boxes → appearance and pose features
Frame = tuple[float, Array]  # time and RGB picture
Seen = tuple[float, Array, Array, Array, Array]  # time, boxes, scores, appearance, pose features


def observe(
    camera: str,
    image_size: tuple[int, int],
    frames: Iterable[Frame],
    detector: Detector,
    input_size: InputSize,
    describe: Describe,
) -> Sightings | None:
    """From rising times and RGB pictures, which are drawn only as fast as they are used. None if there are none."""

    def look(batch: list[Frame]) -> list[Seen]:
        found = find_people(detector, [picture for _, picture in batch], input_size)
        return [
            (time_s, boxes, scores, *describe(picture, boxes))
            for (time_s, picture), (boxes, scores) in zip(batch, found, strict=True)
        ]

    seen = list(_overlapped(look, iter(frames), input_size.abreast, detector.workers))
    if not seen:
        return None
    times_s, boxes, scores, appearance, pose_features = zip(*seen, strict=True)
    return Sightings(
        cameras=(camera,),
        image_sizes=np.array([image_size]),
        frame_camera=np.zeros(len(seen), np.int64),
        frame_time_s=np.array(times_s),
        frame=np.repeat(np.arange(len(seen)), [len(found) for found in scores]),
        boxes=np.concatenate(boxes),
        score=np.concatenate(scores),
        appearance=np.concatenate(appearance),
        pose_features=np.concatenate(pose_features),
    )


def _overlapped(
    look: Callable[[list[Frame]], list[Seen]], frames: Iterator[Frame], at_once: int, workers: int
) -> Iterator[Seen]:
    """This thread decodes the next pictures while the workers look at the last ones."""
    waiting: deque[Future[list[Seen]]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        while batch := list(islice(frames, at_once)):
            waiting.append(pool.submit(look, batch))
            if len(waiting) > 2 * workers:
                yield from waiting.popleft().result()
        for future in waiting:
            yield from future.result()
