"""One camera's pictures → its sightings."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from birdsight.core import Array, Sightings
from birdsight.perception.detector import Detector

Describe = Callable[[Array, Array], tuple[Array, Array]]  # picture and boxes → appearance and pose features
Seen = tuple[float, Array, Array, Array, Array]  # time, boxes, scores, appearance, pose features


def observe(
    camera: str,
    image_size: tuple[int, int],
    frames: Iterable[tuple[float, Array]],
    detector: Detector,
    input_size: tuple[int, int],
    describe: Describe,
) -> Sightings | None:
    """From rising times and RGB pictures, which are drawn only as fast as they are used. None if there are none."""

    def look(time_s: float, picture: Array) -> Seen:
        boxes, scores = detector(picture, input_size)
        return time_s, boxes, scores, *describe(picture, boxes)

    seen = list(_overlapped(look, frames, detector.workers))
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
    look: Callable[[float, Array], Seen], frames: Iterable[tuple[float, Array]], workers: int
) -> Iterator[Seen]:
    """This thread decodes the next pictures while the workers look at the last ones."""
    waiting: deque[Future[Seen]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for time_s, picture in frames:
            waiting.append(pool.submit(look, time_s, picture))
            if len(waiting) > 2 * workers:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)
