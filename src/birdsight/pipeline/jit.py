"""JIT warm-up: Numba's kernels are compiled, or read from the cache, before any real work waits for them."""

import logging
import multiprocessing
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from birdsight.core import Camera, Lens, Rig, Sightings, pose_from_angles
from birdsight.mapper import Mapper


def warm_up(sightings: Sightings | None = None) -> None:
    """Of all that a run on such sightings needs. Without any, of a live map's fusion and tracking, on two people."""
    if sightings is not None:
        from birdsight.perception import describe
        from birdsight.pipeline.run import run

        noise = np.random.default_rng(0).integers(0, 256, (*sightings.image_sizes.max(axis=0)[::-1], 3), np.uint8)
        appearance, pose_features = describe(noise, sightings.boxes)
        run(replace(sightings, appearance=appearance, pose_features=pose_features))
        return
    lens, size = Lens("pinhole", 500.0, 500.0, 320.0, 240.0, (0.0,) * 5), (640, 480)
    poses = {"a": pose_from_angles((0, -5, 3), 90, 20, 0), "b": pose_from_angles((-5, 0, 3), 0, 20, 0)}
    rig = Rig(tuple(Camera(name, size, lens, pose) for name, pose in poses.items()))
    mapper = Mapper(rig)
    for time_s in np.arange(8) / 4:
        ends = np.array([[(x, y, 1.7), (x, y, 0)] for x, y in ((time_s - 1, 0), (1.5, 7 * time_s - 3))])  # one cycles
        boxes = np.vstack([camera.project(ends).reshape(2, 4) + np.array([-25, 0, 25, 0]) for camera in rig.cameras])
        boxes = np.sort(boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)
        mapper.update(Sightings.from_arrays(np.repeat(list(poses), 2), time_s, boxes, size))


@contextmanager
def warming_up(sightings: Sightings) -> Iterator[Callable[[Sightings], None]]:
    """In another process, while this one prepares the detector. Gives an `on_detected` that waits for it."""
    process = multiprocessing.get_context("spawn").Process(target=_in_background, args=(sightings,), daemon=True)
    process.start()
    try:
        yield lambda _: process.join()
    finally:
        process.terminate()
        process.join()


def _in_background(sightings: Sightings) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends it
    logging.disable()
    warm_up(sightings)
