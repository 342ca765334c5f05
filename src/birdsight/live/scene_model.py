"""`live --model`: a scene model in place of the detector and the mapper, for as long as it can be trusted."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from birdsight.core import Camera, Frame, InputError, Instant, Rig, Sightings, Tracks
from birdsight.io import Picture, now
from birdsight.live.cameras import Cameras, on_live_clock
from birdsight.live.state import CameraState, MapperLike, single_frame
from birdsight.methods import ModelMismatchError, SceneMapper, SceneModel, clocked_rig
from birdsight.settings import InputSettings

log = logging.getLogger(__name__)


class SceneModelMapper:
    """Both the source and the mapper: it gives frames with no boxes, and then maps their pictures."""

    def __init__(
        self, cameras: Cameras, settings: InputSettings, given: Rig | None, general: Callable[[Rig | None], MapperLike]
    ) -> None:
        if cameras.pictures is None or cameras.playlist.tables:
            raise InputError("A scene model looks at pictures. Give streams or footage, not sightings.")
        self._cameras, self._pictures = cameras, cameras.pictures
        self._folder, self._make_general = settings.model, general
        self._general: MapperLike | None = None
        self._scene: SceneMapper | None = None
        self._instant: Instant[Picture] | None = None
        self._last_id, self._zero_s = 0, float(round(now()))  # its messages then count from the start
        model, self._rig = SceneModel.load(Path(settings.model or "")), given
        try:
            if strangers := sorted(set(cameras.names) - set(model.rig.names)):
                raise ModelMismatchError(f"it has no camera {strangers[0]}, but {', '.join(model.rig.names)}")
            rig, timed = clocked_rig(model, given), {camera.name for camera in given.placed} if given else set()
            rest = on_live_clock(Rig(tuple(camera for camera in rig.cameras if camera.name not in timed)), cameras)
            kept = (each if each.name in timed else rest[each.name] for each in rig.cameras)
            self._rig = replace(rig, cameras=tuple(kept))
            self._scene = SceneMapper(model, settings, self._rig)
            blank = {each.name: np.zeros((*each.image_size[::-1], 3), np.uint8) for each in model.rig.placed}
            self._scene.encode(blank)  # the first pass is slow
        except ModelMismatchError as mismatch:
            self._fall_back(mismatch)

    @property
    def rig(self) -> Rig | None:
        return self._general.rig if self._general else self._rig

    @property
    def moving(self) -> tuple[Camera, ...]:
        return self._general.moving if self._general else ()

    @property
    def waiting_for(self) -> str:
        return self._general.waiting_for if self._general else ""

    def align(self, rig: Rig) -> None:
        self._cameras.align(rig)

    def take(self) -> list[Instant[Sightings]]:
        if self._general or not self._rig:
            return self._cameras.take()
        if (instant := self._pictures.latest()) is None:
            return []
        self._instant, nobody = instant, {"boxes": np.empty((0, 4)), "score": np.empty(0)}
        frames = [
            Frame(name, at_s, single_frame(name, self._rig[name].image_size, at_s, nobody))
            for name, at_s, _ in instant.frames
        ]
        return [Instant(instant.time_s, frames)]

    def update(self, sightings: Sightings) -> Tracks:
        if self._general:
            people = self._general.update(sightings)
            return replace(people, id=people.id + self._last_id)
        instant, self._instant = self._instant, None
        if instant and self._scene:
            pictures = {name: picture() for name, _, picture in instant.frames}
            try:
                people = self._scene.update(instant.time_s - self._zero_s, pictures)
            except ModelMismatchError as mismatch:
                self._fall_back(mismatch)
            else:
                self._last_id = max(self._last_id, int(people.id.max(initial=0)))
                return replace(people, time_s=people.time_s + self._zero_s)
        return Tracks.concatenate([])

    def states(self) -> list[CameraState]:
        return self._cameras.states()

    def close(self) -> None:
        if self._scene:
            self._scene.close()

    def _fall_back(self, mismatch: ModelMismatchError) -> None:
        log.warning("The model %s is not used: %s. The general detector takes over.", self._folder, mismatch)
        self.close()
        self._scene, self._general = None, self._make_general(self._rig)
