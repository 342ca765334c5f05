"""The user's inputs, opened and checked, as one source; and the rig that is given for them."""

import hashlib
import math
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from birdsight import io
from birdsight.core import MOST_CAMERAS, InputError, Instant, Rig, Sightings, Synchroniser
from birdsight.inputs import Inputs, InputsLike, given_rig, given_students, named_paths, named_texts, read_any_rig
from birdsight.io import Feed, described, is_address, named_streams, poses_at
from birdsight.live.feeds import FedCameras
from birdsight.live.sources import FrameGrabber, Playlist, SightingsPlayer
from birdsight.live.state import CameraState, add_frames
from birdsight.settings import InputSettings, RosSettings

if TYPE_CHECKING:
    from birdsight.live.detection import DetectionWorker

LONGEST_LATENCY_S = 1.0  # a larger offset in a given rig is of its recordings' clocks, and says nothing of streams

LiveInputs: TypeAlias = InputsLike | Mapping[str, io.PathLike | Feed]


class Cameras:
    """Nothing is loaded before `prepare`, and no camera is opened or played before the first `take`."""

    def __init__(
        self,
        inputs: LiveInputs,
        settings: InputSettings,
        odometry: io.PathLike | None = None,
        ros: RosSettings | None = None,
    ) -> None:
        feeds, inputs = _feeds_apart(inputs)
        named = [] if isinstance(inputs, list | tuple) and not inputs else named_texts(inputs)
        paths = [(name, Path(text)) for name, text in named if not is_address(text)]
        files = named_paths(paths) if paths else []
        stored = inputs if isinstance(inputs, Sightings) else files
        opened = Inputs(stored, settings) if stored else None
        tables = [opened.sightings(False, detects=False)] if opened and opened.tables else []
        self.playlist = Playlist(opened.footage, tables, opened.settings.span_s) if opened else Playlist({}, [])
        addresses = [each for each in named if is_address(each[1])]
        self.streams = named_streams(addresses, (*self.playlist.image_sizes, *feeds), settings.camera_ca)
        others, has_ros = (*self.streams, *self.playlist.image_sizes), bool(ros and ros.is_on)
        if twice := feeds.keys() & others:
            raise InputError(f"Two inputs would both be camera {min(twice)}. Give each a name of its own.")
        if len(others) + len(feeds) > MOST_CAMERAS:
            raise InputError(f"There are {len(others) + len(feeds)} cameras. birdsight takes {MOST_CAMERAS}.")
        if (self.streams or feeds or has_ros) and (settings.start, settings.end, odometry) != (None, None, None):
            raise InputError("--start, --end and --odometry go by files' timestamps, which streams do not have.")
        self.described = [str(path.absolute()) for _, path in files]
        self.described += [f"{name}={address}" for name, address in self.streams.items()]
        self.known = {camera.name: camera for table in tables for camera in table.described}
        self.known |= {camera.name: camera for camera in described(self.playlist.footage)}
        self._odometry = {
            name: each.odometry for name, each in self.playlist.footage.items() if each.odometry is not None
        }
        if odometry:
            given = io.read_odometry(odometry)
            if strangers := set(given.camera.tolist()) - {*others}:
                raise InputError(f"{odometry} has odometry for {min(strangers)}, which the inputs do not have.")
            self._odometry |= {name: given.rows[given.camera == name] for name in set(given.camera.tolist())}
        self._settings, self._synchroniser = settings, Synchroniser[Sightings]()
        self.fed = FedCameras(feeds, settings, ros, others)
        self.names: tuple[str, ...] = tuple(sorted((*others, *self.fed.feeds)))
        self.has_unnamed = has_ros and not self.fed.feeds.keys() - feeds.keys()  # which are yet to be found
        self._is_filmed = self.streams or self.playlist.footage or not all(feed.has_boxes for feed in feeds.values())
        self._is_fed = bool(self.fed)
        grabs = self._is_filmed or has_ros
        self.pictures = (
            FrameGrabber(self.streams, self.playlist, settings.rate, lambda: self._is_fed) if grabs else None
        )
        self._worker: DetectionWorker | None = None
        self._loading: Future[DetectionWorker] | None = None
        self._players: list[SightingsPlayer] = []

    @property
    def malformed_messages(self) -> int:
        return self.fed.ros.malformed_messages if self.fed.ros else 0

    def prepare(self) -> None:
        """Loads the detector, if there are pictures."""
        self._players = self._players or [SightingsPlayer(table, self.playlist) for table in self.playlist.tables]
        if self._is_filmed and not self._worker:
            self._worker = self._new_worker({each.image_size for each in self.playlist.footage.values()})

    def align(self, rig: Rig) -> None:
        self._synchroniser.align(rig)
        if self.pictures:
            self.pictures.align(rig)
        self.fed.align(rig)

    def take(self) -> list[Instant[Sightings]]:
        """Pictures were made into instants before their detection. Only boxes call for doing so here."""
        if not self.playlist.tables and not self.fed.ros and not any(each.has_boxes for each in self.fed.own.values()):
            self._take_fed()
            return self._detected()
        add_frames(self._synchroniser, self.frames(), now_s := self.playlist.clock())
        has_ended = all(each.has_ended for each in (*self._players, self._worker, self.fed) if each)
        return self._synchroniser.ready(math.inf if has_ended else now_s)

    def frames(self) -> list[Sightings]:
        """In place of `take`, for a node: it sends each frame by itself."""
        fed, detected = self._take_fed(), [frame.content for instant in self._detected() for frame in instant.frames]
        return fed + detected + [self._with_odometry(frame) for player in self._players for frame in player.take()]

    def states(self) -> list[CameraState]:
        states = [state for each in (*self._players, self._worker or self.pictures) if each for state in each.states()]
        fed = self.fed.states()
        if self.fed.has_ended and (self._is_fed or (self._worker and not self._worker.has_ended)):
            fed = [replace(state, link="running") for state in fed]  # their last frames are still on their way
        return states + fed

    def close(self) -> None:
        self.fed.close()
        if self._loading and not self._loading.exception():
            self._worker = self._loading.result()
        for each in (self._worker, self.pictures):
            if each:
                each.close()

    def _new_worker(self, image_sizes: set[tuple[int, int]]) -> "DetectionWorker":
        from birdsight.live.detection import DetectionWorker  # slow to import, and sightings need none
        from birdsight.live.distillation import OnlineDistillation
        from birdsight.perception import PersonDetector

        assert self.pictures
        students, people = given_students(self._settings), PersonDetector(self._settings)
        distillation = OnlineDistillation(people, students) if self._settings.distill else None
        return DetectionWorker(self.pictures, people, image_sizes, distillation)

    def _take_fed(self) -> list[Sightings]:
        """Passes the pictures on to the detector, which ROS's first one has loaded while the map goes on."""
        pictures, frames = self.fed.take()
        for name, time_s, picture in pictures:
            assert self.pictures
            self.pictures.add(name, time_s, picture.view)
            if not (self._is_filmed or self._loading):
                loader = ThreadPoolExecutor(1, "detector")
                self._loading = loader.submit(self._new_worker, {(picture.shape[1], picture.shape[0])})
                loader.shutdown(wait=False)
        if self._loading and self._loading.done():
            self._worker = self._loading.result()
        self._is_fed = not self.fed.has_ended
        return frames

    def _detected(self) -> list[Instant[Sightings]]:
        self.prepare()
        instants = self._worker.take() if self._worker else []
        for _, frames in instants:
            frames[:] = [frame._replace(content=self._with_odometry(frame.content)) for frame in frames]
        return instants

    def _with_odometry(self, frame: Sightings) -> Sightings:
        if (rows := self._odometry.get(name := frame.cameras[0])) is None:
            return self.fed.with_odometry(frame)
        own_s = frame.frame_time_s - self.playlist.start_s - self.playlist.delay_s(name)
        after = int(np.searchsorted(rows[:, 0], own_s[0]))
        return replace(frame, odometry=poses_at(rows[max(after - 1, 0) : after + 1], own_s))


def _feeds_apart(inputs: LiveInputs) -> tuple[dict[str, Feed], InputsLike]:
    if not isinstance(inputs, Mapping):
        if isinstance(inputs, Feed) or (isinstance(inputs, list | tuple) and any(isinstance(e, Feed) for e in inputs)):
            raise InputError('A feed needs a name for its camera, as in {"door": feed}.')
        return {}, inputs
    feeds = {io.tidy_name(name): each for name, each in inputs.items() if isinstance(each, Feed)}
    if len({id(feed) for feed in feeds.values()}) < len(feeds) or "" in feeds:
        raise InputError("Each camera needs a name and a feed of its own.")
    return feeds, {name: each for name, each in inputs.items() if not isinstance(each, Feed)} or []


def open_cameras(
    inputs: LiveInputs, settings: InputSettings, odometry: io.PathLike | None = None, ros: RosSettings | None = None
) -> Cameras:
    cameras = Cameras(inputs, settings, odometry, ros)
    if not cameras.names and not cameras.has_unnamed:
        raise InputError("An input is missing. Give a stream's address, a webcam, footage, a sightings file or --ros.")
    return cameras


def read_given(rig: Rig | io.PathLike | None, cameras: Cameras, has_others: bool) -> Rig | None:
    """Checked against the inputs, and with its clocks made fit for them. `has_others` keeps the other cameras."""
    if rig is None:
        return None
    sizes = cameras.playlist.image_sizes
    whole = rig if isinstance(rig, Rig) else read_any_rig(Path(rig), dict.fromkeys(cameras.names, (0, 0)) | sizes)
    if not has_others:
        stated = {camera.name: camera.image_size for camera in whole.cameras}
        sizes = {name: stated.get(name, (1, 1)) for name in cameras.names} | sizes
        whole = given_rig(whole, sizes) or whole
    return on_live_clock(whole, cameras)


def on_live_clock(rig: Rig, cameras: Cameras) -> Rig:
    """Files are played in step by the rig's clocks. Streams are timed by this machine's, and only differ in latency."""
    cameras.playlist.follow(rig)
    streamed = [camera for camera in rig.cameras if camera.name not in cameras.playlist.image_sizes]
    are_latencies = all(abs(camera.time_offset_s) <= LONGEST_LATENCY_S for camera in streamed)
    kept = {camera.name: camera.time_offset_s for camera in streamed if are_latencies}
    timed = (
        replace(each, time_offset_s=kept.get(each.name, 0.0), clock_drift_ppm=0.0, clock_corrections=())
        for each in rig.cameras
    )
    return replace(rig, cameras=tuple(timed))


def rig_digest(rig: Rig) -> str:
    poses = [None if each.world_from_camera is None else each.world_from_camera.tolist() for each in rig.cameras]
    facts = [(each.name, each.lens, each.mount) for each in rig.cameras], poses
    levels = [(each.name, each.group, each.level) for each in rig.cameras if each.group or each.level.name]
    return hashlib.sha256(repr((*facts, *levels)).encode()).hexdigest()[:16]


def check_kept(kept: Rig | None, cameras: Cameras, folder: Path) -> None:
    placed = [camera.name for camera in kept.placed] if kept else []
    if placed and not set(placed) & set(cameras.names):
        raise InputError(
            f"{folder} is the map of other cameras: {', '.join(placed[:8])}. "
            "Choose another --out, or give the same names, as in NAME=INPUT."
        )
