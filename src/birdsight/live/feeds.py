"""The cameras that are fed to a live map, by a program or by ROS 2, and what is handed back to them."""

import logging
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace

import numpy as np

from birdsight.core import Array, Camera, Frame, InputError, Rig, Sightings, Tracks, ahead
from birdsight.inputs import SAME_SHAPE, given_rig
from birdsight.io import Feed, Pose, join_ros, now, pose_of, transform_of
from birdsight.live.state import NO_PICTURE_S, CameraState, Snapshot
from birdsight.registration import MOST_MOVING, without_place
from birdsight.settings import InputSettings, RosSettings

log = logging.getLogger(__name__)

FINDING_S = 10.0  # only after this is it worth saying why a camera has no frames yet


class FedCameras:
    """`introduce` gets each camera before its first frame and when it changes, and may refuse it by an InputError."""

    def __init__(
        self, own: Mapping[str, Feed], settings: InputSettings, ros: RosSettings | None, taken: Collection[str]
    ) -> None:
        self.introduce: Callable[[Camera], None] = lambda camera: None
        self.own = own
        for feed in own.values():
            feed.thin_to(settings.rate)
        self.ros = join_ros(ros, settings, (*taken, *own)) if ros and ros.is_on else None
        self._patience_s = max(NO_PICTURE_S, 2 / settings.rate if settings.rate else 0.0)
        self._stated: dict[str, object] = {}
        self._refusals: dict[str, str] = {}
        self._with_odometry: set[str] = set()
        self._said: dict[str, str] = {}
        self._known_s: dict[str, float] = {}

    def __bool__(self) -> bool:
        return bool(self.own or self.ros)

    @property
    def feeds(self) -> Mapping[str, Feed]:
        return {**self.ros.feeds, **self.own} if self.ros else self.own

    @property
    def has_ended(self) -> bool:
        return not self.ros and all(feed.has_ended for feed in self.own.values())

    def take(self) -> tuple[list[Frame[Array]], list[Sightings]]:
        """The new pictures, and the new frames of boxes."""
        if self.ros:
            self.ros.start()
            if self.ros.failure:
                raise self.ros.failure
        pictures, frames = [], []
        for name, feed in self.feeds.items():
            for time_s, (camera, content) in feed.take():
                if not self._is_admitted(name, camera):
                    continue
                if isinstance(content, Sightings):
                    frames.append(
                        self.with_odometry(replace(content, cameras=(name,), frame_time_s=np.array([time_s])))
                    )
                else:
                    pictures.append(Frame(name, time_s, content))
        return pictures, frames

    def with_odometry(self, frame: Sightings) -> Sightings:
        """Odometry makes a camera move, and one more than a map can follow would end it."""
        feed = self.feeds.get(name := frame.cameras[0])
        if not feed or (pose := feed.odometry_of(float(frame.frame_time_s[0]))) is None:
            return frame
        if len(self._with_odometry) < MOST_MOVING:
            self._with_odometry.add(name)
        if name not in self._with_odometry:
            self._refusals[name] = f"one map can follow {MOST_MOVING} cameras with odometry"
            return frame
        return replace(frame, odometry=pose[None])

    def align(self, rig: Rig) -> None:
        for name in (feeds := self.feeds).keys() & rig.names:
            feeds[name].thinning.tick_s = -rig[name].time_offset_s

    def states(self) -> list[CameraState]:
        states = [self._state(name, feed) for name, feed in self.feeds.items()]
        for state in states:
            is_early = state.link == "connecting" and now() < self._known_s.setdefault(state.name, now()) + FINDING_S
            if state.link != "ended" and not is_early and state.note != self._said.get(state.name, ""):
                self._said[state.name] = state.note
                log.warning("Camera %s: %s.", state.name, state.note or "all is well now")
        return states

    def publish(self, snapshot: Snapshot) -> None:
        cameras = placed_now((*(snapshot.rig.cameras if snapshot.rig else ()), *snapshot.moving))
        running = {state.name for state in snapshot.cameras if state.link == "running"}
        shown = {name: (pose, height_m, name in running) for name, (pose, height_m) in cameras.items()}
        found = corrections({name: pose for name, (pose, _) in cameras.items() if name in running}, snapshot.odometry)
        self.hand_back(found, snapshot.people, shown, snapshot.time_s)

    def hand_back(
        self, found: Mapping[str, Pose], people: Tracks, cameras: Mapping[str, tuple[Pose, float, bool]], time_s: float
    ) -> None:
        """`found` are the corrections. `cameras` have their pose, height, and whether they run."""
        for name, feed in self.feeds.items():
            feed.locate(transform_of(found[name]) if name in found else None)
        if self.ros:
            self.ros.publish(people, cameras, time_s)

    def close(self) -> None:
        if self.ros:
            self.ros.close()

    def _is_admitted(self, name: str, camera: Camera) -> bool:
        if self._stated.get(name) != (facts := (camera.image_size, camera.lens, camera.mount)):
            self._stated[name], self._refusals[name] = facts, ""
            try:
                self.introduce(replace(camera, name=name))
            except InputError as error:
                self._refusals[name] = str(error).rstrip(".")
        return not self._refusals[name]

    def _state(self, name: str, feed: Feed) -> CameraState:
        refusal = self._refusals.get(name)
        if feed.has_ended:
            return CameraState(name, "ended")
        if feed.framed_s == -math.inf:
            return CameraState(name, "connecting", note=feed.remark)
        if refusal or now() > feed.framed_s + self._patience_s:
            return CameraState(name, "lost", note=refusal or "it is silent")
        return CameraState(name, "running", note="; ".join(filter(None, [feed.odometry_fault, feed.remark])))


def placed_now(cameras: Iterable[Camera]) -> dict[str, tuple[Pose, float]]:
    """Each one's pose on the floor, and its height. A later camera goes before an earlier one with its name."""
    return {
        name: (
            (float(pose[0, 3]), float(pose[1, 3]), float(np.angle(ahead(pose), deg=True))),
            pose[2, 3] + each.level.height_m,
        )
        for name, each in {camera.name: camera for camera in cameras}.items()
        if (pose := each.world_from_camera) is not None
    }


def corrections(poses: Mapping[str, Pose], odometry: Mapping[str, Pose | None]) -> dict[str, Pose]:
    """Where each odometry's frame lies on the map, from a camera's pose in both at one moment."""
    return {
        name: pose_of(transform_of(pose) @ transform_of(own).inverse)
        for name, pose in poses.items()
        if (own := odometry.get(name))
    }


def latest_odometry(sightings: Sightings) -> dict[str, Pose | None]:
    """Of each camera's last frame."""
    poses = np.full((len(sightings.frame_camera), 3), np.nan) if sightings.odometry is None else sightings.odometry
    return {
        sightings.cameras[camera]: None if math.isnan(x_m) else (x_m, y_m, heading_deg)
        for camera, (x_m, y_m, heading_deg) in zip(sightings.frame_camera.tolist(), poses.tolist(), strict=True)
    }


def at_size(camera: Camera, image_size: tuple[int, int]) -> Camera | None:
    """With its lens scaled. Pictures of another shape are another camera's."""
    across, down = (new / old for new, old in zip(image_size, camera.image_size, strict=True))
    rig = given_rig(Rig((camera,)), {camera.name: image_size}) if abs(across / down - 1) <= SAME_SHAPE else None
    return rig[camera.name] if rig else None


def overridden(stated: Camera, given: Rig | None) -> Camera:
    """The user's lens and mount go before a camera's own word."""
    if not given or stated.name not in given.names:
        return stated
    told = without_place(given[stated.name])
    lens = (at_size(told, stated.image_size) or stated).lens
    return replace(stated, lens=lens or stated.lens, mount=told.mount or stated.mount)
