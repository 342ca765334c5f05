"""One camera's pictures → its sightings."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

import numpy as np

from birdsight.core import Array, Sightings
from birdsight.perception.change import Change
from birdsight.perception.detector import Detector
from birdsight.perception.flow import STILL, Flow
from birdsight.perception.stacking import InputSize, find_people

Describe = Callable[[Array, Array], tuple[Array, ...]]  # picture and boxes → appearance, pose features, any joints
Seen = tuple[Array, ...]  # boxes, scores, and their description


def observe(
    camera: str,
    image_size: tuple[int, int],
    frames: Iterable[tuple[float, Array]],
    detector: Detector,
    input_size: InputSize,
    describe: Describe,
) -> Sightings | None:
    """From rising times and RGB pictures, which are drawn only as fast as they are used. None if there are none."""

    def look(pictures: list[Array]) -> list[Seen]:
        found = zip(pictures, find_people(detector, pictures, input_size), strict=True)
        return [(boxes, scores, *describe(picture, boxes)) for picture, (boxes, scores) in found]

    times_s: list[float] = []
    warps: list[Array] = []
    shown: list[int] = []  # for each frame, the last that was looked at: nothing has changed since

    def changed_frames() -> Iterator[Array]:
        has_changed, flow, last = Change(input_size.size), Flow(image_size), -1
        for time_s, picture in frames:
            if changed := has_changed(time_s, picture):
                last += 1
                yield picture
            warps.append(flow(picture) if changed else STILL)
            times_s.append(time_s)
            shown.append(last)

    looks = list(_overlapped(look, changed_frames(), input_size.stacked, detector.workers))
    seen = [looks[index] for index in shown]
    if not seen:
        return None
    boxes, scores, appearance, pose_features, *joints = zip(*seen, strict=True)
    return Sightings(
        cameras=(camera,),
        image_sizes=np.array([image_size]),
        frame_camera=np.zeros(len(seen), np.int64),
        frame_time_s=np.array(times_s),
        picture_motion=np.array(warps, np.float32),
        frame=np.repeat(np.arange(len(seen)), [len(found) for found in scores]),
        boxes=np.concatenate(boxes),
        score=np.concatenate(scores),
        appearance=np.concatenate(appearance),
        pose_features=np.concatenate(pose_features),
        joints=np.concatenate(joints[0]) if joints else None,
    )


def _overlapped(
    look: Callable[[list[Array]], list[Seen]], pictures: Iterator[Array], at_once: int, workers: int
) -> Iterator[Seen]:
    """This thread decodes the next pictures while the workers look at the last ones."""
    waiting: deque[Future[list[Seen]]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        while batch := list(islice(pictures, at_once)):
            waiting.append(pool.submit(look, batch))
            if len(waiting) > 2 * workers:
                yield from waiting.popleft().result()
        for future in waiting:
            yield from future.result()
