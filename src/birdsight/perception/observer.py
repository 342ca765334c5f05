"""One camera's pictures → its sightings.

More about boxes that are already known, from their pictures.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

import numpy as np

from birdsight.core import Array, InputError, Sightings
from birdsight.perception.detector import Detector, InputSize, find_people, resized
from birdsight.perception.motion import STILL, UNKNOWN, Change, Flow

Describe = Callable[[Array, Array], tuple[Array, ...]]  # picture and boxes → appearance, pose features, any joints
Seen = tuple[Array, ...]  # boxes, scores, and their description

FLOW_GAP_S = 1.5  # between frames further apart, the background cannot be followed


class Noticed(NamedTuple):
    time_s: float
    picture: Array
    changed: bool
    warp: Array  # (9,) of the background, from the frame before
    before_s: float  # that frame's time, or -inf


def noticed(
    frames: Iterable[tuple[float, Array]], image_size: tuple[int, int], has_changed: Change, start_s: float = -np.inf
) -> Iterator[Noticed]:
    """From rising times and RGB pictures. Those before `start_s` only show how the background moved since."""
    flow, last_s = Flow(image_size), -np.inf
    passed: Array | None = None  # the last picture, if the flow has not had it
    for time_s, picture in frames:
        changed, warp = time_s >= start_s and has_changed(time_s, picture), STILL
        if changed:
            if passed is not None:
                flow = Flow(image_size)
                flow(passed)
            warp = flow(picture)
        if time_s >= start_s:
            yield Noticed(
                time_s, picture, changed, UNKNOWN if changed and time_s - last_s > FLOW_GAP_S else warp, last_s
            )
        passed, last_s = None if changed else picture, time_s


def observe(
    camera: str,
    image_size: tuple[int, int],
    frames: Iterable[Noticed],
    detector: Detector,
    input_size: InputSize,
    describe: Describe,
) -> Sightings | None:
    """The frames are drawn only as fast as they are used, and the first counts as changed. None if there are none."""

    def look(pictures: list[Array]) -> list[Seen]:
        found = zip(pictures, find_people(detector, pictures, input_size), strict=True)
        return [(boxes, scores, *describe(picture, boxes)) for picture, (boxes, scores) in found]

    times_s: list[float] = []
    warps: list[Array] = []
    shown: list[int] = []  # for each frame, the last that was looked at: nothing has changed since

    def changed_frames() -> Iterator[Array]:
        last = -1
        for time_s, picture, changed, warp, _ in frames:
            if changed or last < 0:
                last += 1
                yield picture
            warps.append(warp)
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


SAME_FRAME_S = 0.02  # half a frame of ordinary video, and more than any file rounds its times by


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


def crops(picture: Array, boxes: Array, size: tuple[int, int]) -> Array:
    """(N, height, width, 3): each box's part of the picture, stretched to one size."""
    limits = np.array(picture.shape[1::-1])
    first = np.clip(np.floor(boxes[:, :2]), 0, limits - 1).astype(int)
    end = np.clip(np.ceil(boxes[:, 2:]), first + 1, limits).astype(int)
    parts = [resized(picture[y1:y2, x1:x2], size) for (x1, y1), (x2, y2) in zip(first, end, strict=True)]
    return np.array(parts, np.uint8).reshape(len(boxes), size[1], size[0], 3)
