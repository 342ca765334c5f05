"""`birdsight live`: the sources, the mapper and the sinks, put together."""

import json
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from birdsight import io
from birdsight.core import Camera, InputError, Rig
from birdsight.inputs import given_masks, moving_cameras
from birdsight.live.cameras import Cameras, LiveInputs, check_kept, open_cameras, read_given, rig_digest
from birdsight.live.engine import Engine
from birdsight.live.feeds import at_size, overridden
from birdsight.live.recorder import FolderFrame, Recorder, locked_folder
from birdsight.live.state import NO_RIG, MapperLike, Sink, Snapshot, Source
from birdsight.mapper import Mapper
from birdsight.methods import has_scene_model
from birdsight.pipeline import warm_up
from birdsight.progress import progress_bar
from birdsight.settings import InputSettings, LiveSettings, Moving, RosSettings, Settings, among, machine_timezone
from birdsight.store import Manifest

if TYPE_CHECKING:
    from birdsight.live.swarm.transport import Network


@dataclass(frozen=True)
class Start:
    stack: ExitStack
    cameras: Cameras
    reading: InputSettings
    moving: Moving
    given: Rig | None
    folder_frame: FolderFrame
    earlier: Manifest

    def mapping(self, network: "Network | None", folder: Path) -> tuple[Source, MapperLike]:
        warm_up()
        kept, last_id = self.folder_frame.kept, self.earlier.last_id
        if self.reading.model:
            from birdsight.live.scene_model import SceneModelMapper

            by_model = SceneModelMapper(self.cameras, self.reading, self.given, lambda rig: self._mapper(rig or kept))
            return self.stack.enter_context(closing(by_model)), by_model
        self.cameras.prepare()
        # The kept rig goes before the one that it stems from: it knows of the knocks since.
        is_new = self.given is not None and (kept is None or rig_digest(self.given) != self.earlier.given_rig)
        mapper = self._mapper(rig := self.given if is_new else kept)
        if not network:
            sizes = {camera.name: camera.image_size for camera in (rig or NO_RIG).cameras if camera.lens}
            self.cameras.fed.introduce = partial(self._introduce, mapper, sizes)
            return self.cameras, mapper
        from birdsight.live.swarm.member import Swarm
        from birdsight.live.swarm.node import Node

        has_own = self.cameras.names or self.cameras.fed
        own = Node(self.cameras, self.given, self.moving, self.reading.appearance) if has_own else None
        changed = self.folder_frame.note_change
        swarm = Swarm(network, mapper, folder, given=is_new, first_id=last_id, own=own, on_new_frame=changed)
        self.stack.callback(swarm.close)
        self.folder_frame.share_pin = swarm.pin
        return swarm, swarm

    def _introduce(self, mapper: Mapper, sizes: dict[str, tuple[int, int]], stated: Camera) -> None:
        """A camera keeps the size that the map has for it, to which the engine brings frames of the same shape."""
        camera = overridden(stated, self.given)
        camera = at_size(camera, sizes.get(camera.name, camera.image_size)) or camera
        mapper.introduce(camera)
        sizes[camera.name] = camera.image_size

    def _mapper(self, rig: Rig | None) -> Mapper:
        survey = ThreadPoolExecutor(1, "survey")
        self.stack.callback(survey.shutdown, wait=False, cancel_futures=True)
        mapper = Mapper(rig, moving=self.moving, survey=survey)
        for camera in self.cameras.known.values():
            if not (rig and camera.name in rig.names and rig[camera.name].lens):
                mapper.introduce(camera)
        return mapper


@dataclass(frozen=True)
class LiveMap:
    """Iterating runs the map. While the loop's body is busy, frames are dropped."""

    engine: Engine
    duration_s: float | None
    address: str | None  # of the page

    def __iter__(self) -> Iterator[Snapshot]:
        return self.engine.run(self.duration_s)

    def step(self) -> list[Snapshot]:
        """In place of iterating, for a program with a loop of its own: maps what has come, and does not wait."""
        return self.engine.step()

    def stop(self) -> None:
        """Ends the iteration. Safe to call from another thread."""
        self.engine.stop()


@contextmanager
def live_map(
    inputs: LiveInputs,
    out: io.PathLike,
    *,
    swarm: "Network | None" = None,
    outlets: Iterable[Sink] = (),
    progress: bool = False,
    **options: Any,
) -> Iterator[LiveMap]:
    """Maps cameras as they film, into the folder `out`, for as long as the `with` block lasts.

    The keywords are the command's options. The page is served if any of its own is given, such as `port`.
    """
    publishing, of_ros = among(options, LiveSettings), among(options, RosSettings)
    settings = Settings.of({name: value for name, value in options.items() if name not in publishing | of_ros})
    keep_days = LiveSettings(keep_days=publishing.pop("keep_days", None)).keep_days
    reading, known = settings.inputs, settings.calibration
    if known.is_measured or reading.cluster or reading.method != "default":
        raise InputError("A live map takes no known length, cluster or method. To fix its scale, pin it.")
    if has_scene_model(reading) and any(
        (known.moving, known.odometry, known.masks, reading.pose, reading.appearance, swarm)
    ):
        raise InputError("A scene model takes no moving cameras, odometry, masks, --pose, --appearance or swarm.")
    with ExitStack() as stack:
        ros = RosSettings(**of_ros)
        cameras = (Cameras if swarm else open_cameras)(inputs, replace(reading, model=None), known.odometry, ros)
        stack.callback(cameras.close)
        if reading.model and cameras.fed:
            raise InputError("A scene model takes no feeds or ROS topics.")
        has_others = bool(swarm) or cameras.has_unnamed  # cameras that have yet to join
        moving = known.moving if has_others or known.moving == "all" else moving_cameras(known.moving, cameras.names)
        given = read_given(known.rig, cameras, has_others)
        if has_others and known.masks:
            masks = io.read_masks(known.masks)
        else:
            masks = given_masks(known.masks, Path(out), dict.fromkeys(cameras.names, (0, 0)))
        folder = stack.enter_context(locked_folder(Path(out)))
        folder_frame, earlier = FolderFrame(folder, settings.tracking.polygon), folder.manifest()
        if not (has_others or given or reading.model):
            check_kept(folder_frame.kept, cameras, folder.path)
        outlets, address = [cameras.fed, *outlets] if cameras.fed else list(outlets), None
        if publishing:
            from birdsight.live.server import Publisher  # slow to import

            outlets.append(publisher := stack.enter_context(closing(Publisher(folder.path, **publishing))))
            address = publisher.address
        with progress_bar("Getting ready", progress):
            source, mapper = Start(stack, cameras, reading, moving, given, folder_frame, earlier).mapping(
                swarm, folder.path
            )
        timezone = reading.timezone or earlier.settings.get("timezone") or machine_timezone()
        manifest = Manifest(
            last_id=earlier.last_id,
            given_rig=rig_digest(given) if given else earlier.given_rig,
            inputs=cameras.described,
            settings=json.loads(
                json.dumps(settings.stored() | {"keep_days": keep_days, "timezone": timezone}, default=str)
            ),
        )
        recorder = stack.enter_context(closing(Recorder(folder, manifest, folder_frame, keep_days)))

        def edit(snapshot: Snapshot) -> Snapshot:
            return replace(folder_frame(snapshot), recording_fault=recorder.fault)

        engine = Engine(
            source, mapper, [recorder, *outlets], last_id=0 if swarm else earlier.last_id, edit=edit, masks=masks
        )
        yield LiveMap(engine, reading.duration, address)
