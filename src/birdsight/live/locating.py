"""What places the people of a live map, and the rig that it starts from.

`--model`: a scene model in place of the detector and the mapper, for as long as it can be trusted.
"""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from birdsight import io
from birdsight.core import Camera, InputError, Instant, Lens, Rig, Sightings, Tracks, pose_from_angles
from birdsight.inputs import given_rig, read_any_rig
from birdsight.io import Picture, now
from birdsight.live.cameras import Cameras
from birdsight.live.state import CameraState, Locator, Wrapper
from birdsight.mapper import Mapper
from birdsight.methods import ModelMismatchError, SceneMapper, SceneModel, clocked_rig
from birdsight.settings import InputSettings
from birdsight.tracking import join_tracks

log = logging.getLogger(__name__)

LONGEST_LATENCY_S = 1.0  # a larger offset in a given rig is of its recordings' clocks, and says nothing of streams


def read_given(rig: Rig | io.PathLike | None, cameras: Cameras, has_others: bool) -> Rig | None:
    """Checked against the inputs, and with its clocks made fit for them. `has_others` keeps the other cameras."""
    if rig is None:
        return None
    sizes = cameras.playlist.image_sizes
    whole = rig if isinstance(rig, Rig) else read_any_rig(Path(rig), dict.fromkeys(cameras.streams, (0, 0)) | sizes)
    if not has_others:
        stated = {camera.name: camera.image_size for camera in whole.cameras}
        sizes = {name: stated.get(name, (1, 1)) for name in cameras.streams} | sizes
        whole = given_rig(whole, sizes) or whole
    return in_step(whole, cameras)


def in_step(rig: Rig, cameras: Cameras) -> Rig:
    """Files are played in step by the rig's clocks. Streams are timed by this machine's, and only differ in latency."""
    cameras.playlist.follow(rig)
    streamed = [camera for camera in rig.cameras if camera.name not in cameras.playlist.image_sizes]
    are_latencies = all(abs(camera.time_offset_s) <= LONGEST_LATENCY_S for camera in streamed)
    kept = {camera.name: camera.time_offset_s for camera in streamed if are_latencies}
    timed = (replace(each, time_offset_s=kept.get(each.name, 0.0), clock_drift_ppm=0.0) for each in rig.cameras)
    return replace(rig, cameras=tuple(timed))


def digest(rig: Rig) -> str:
    poses = [None if each.world_from_camera is None else each.world_from_camera.tolist() for each in rig.cameras]
    facts = [(each.name, each.lens, each.mount) for each in rig.cameras], poses
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def check_kept(kept: Rig | None, cameras: Cameras, folder: Path) -> None:
    placed = [camera.name for camera in kept.placed] if kept else []
    if placed and not set(placed) & set(cameras.names):
        raise InputError(
            f"{folder} is the map of other cameras: {', '.join(placed[:8])}. "
            "Choose another --out, or give the same names, as in NAME=INPUT."
        )


def rehearse() -> None:
    """Tracking is compiled, or read from the cache, before any frame waits for it."""
    lens, size = Lens("pinhole", 500.0, 500.0, 320.0, 240.0, (0.0,) * 5), (640, 480)
    poses = {"a": pose_from_angles((0, -5, 3), 90, 20, 0), "b": pose_from_angles((-5, 0, 3), 0, 20, 0)}
    rig = Rig(tuple(Camera(name, size, lens, pose) for name, pose in poses.items()))
    mapper = Mapper(rig)
    for time_s in np.arange(8) / 4:
        ends = np.array([(time_s - 1, 0, 1.7), (time_s - 1, 0, 0)])
        boxes = [camera.project(ends).ravel() + np.array([-25, 0, 25, 0]) for camera in rig.cameras]
        mapper.update(Sightings.from_arrays(list(poses), time_s, boxes, size))


class Renumbered(Wrapper):
    """A mapper counts its people from the start, but a folder must not have one id for two."""

    def __init__(self, mapper: Locator, last_id: int) -> None:
        self._mapper, self._offset = mapper, last_id

    def update(self, sightings: Sightings) -> Tracks:
        people = self._mapper.update(sightings)
        return replace(people, id=people.id + self._offset)


class Modelled:
    """Both the feed and the mapper: it feeds frames with no boxes, and then maps their pictures."""

    def __init__(
        self, cameras: Cameras, reading: InputSettings, given: Rig | None, general: Callable[[Rig | None], Locator]
    ) -> None:
        if cameras.pictures is None or cameras.playlist.tables:
            raise InputError("A scene model looks at pictures. Give streams or footage, not sightings.")
        self._cameras, self._pictures, self._folder, self._make_general = (
            cameras,
            cameras.pictures,
            reading.model,
            general,
        )
        self._general: Locator | None = None
        self._scene: SceneMapper | None = None
        self._instant: Instant[Picture] | None = None
        self._last_id, self._zero_s = 0, float(round(now()))  # its messages then count from the start
        model, self._rig = SceneModel.load(Path(reading.model or "")), given
        try:
            if strangers := sorted(set(cameras.names) - set(model.rig.names)):
                raise ModelMismatchError(f"it has no camera {strangers[0]}, but {', '.join(model.rig.names)}")
            rig, timed = clocked_rig(model, given), {camera.name for camera in given.placed} if given else set()
            rest = in_step(Rig(tuple(camera for camera in rig.cameras if camera.name not in timed)), cameras)
            self._rig = replace(
                rig, cameras=tuple(each if each.name in timed else rest[each.name] for each in rig.cameras)
            )
            self._scene = SceneMapper(model, reading, self._rig)
            self._scene.encode(
                {each.name: np.zeros((*each.image_size[::-1], 3), np.uint8) for each in model.rig.placed}
            )
        except ModelMismatchError as unfit:
            self._give_up(unfit)

    @property
    def rig(self) -> Rig | None:
        return self._general.rig if self._general else self._rig

    @property
    def moving(self) -> tuple[Camera, ...]:
        return self._general.moving if self._general else ()

    @property
    def waiting_for(self) -> str:
        return self._general.waiting_for if self._general else ""

    def take(self) -> list[Sightings]:
        if self._general:
            return self._cameras.take()
        if (instant := self._pictures.latest()) is None:
            return []
        self._instant = instant
        names, times_s, _ = zip(*instant.frames, strict=True)
        sizes = np.array([self._rig[name].image_size for name in names] if self._rig else [])
        nobody = np.empty(0, np.int64), np.empty((0, 4)), np.empty(0)
        return [Sightings(names, sizes, np.arange(len(names)), np.array(times_s), *nobody)]

    def update(self, sightings: Sightings) -> Tracks:
        if self._general:
            return self._general.update(sightings)
        instant, self._instant = self._instant, None
        if instant and self._scene:
            try:
                people = self._scene.update(
                    instant.time_s - self._zero_s, {name: picture() for name, _, picture in instant.frames}
                )
            except ModelMismatchError as unfit:
                self._give_up(unfit)
            else:
                self._last_id = max(self._last_id, int(people.id.max(initial=0)))
                return replace(people, time_s=people.time_s + self._zero_s)
        return join_tracks([])

    def states(self) -> list[CameraState]:
        return self._cameras.states()

    def close(self) -> None:
        if self._scene:
            self._scene.close()

    def _give_up(self, unfit: ModelMismatchError) -> None:
        log.warning("The model %s is not used: %s. The general detector takes over.", self._folder, unfit)
        self.close()
        self._scene, self._general = None, Renumbered(self._make_general(self._rig), self._last_id)
