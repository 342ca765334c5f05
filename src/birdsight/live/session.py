"""`birdsight live`: the parts, put together.

Which feed and which mapper a live map starts with.
"""

import json
import math
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from birdsight import io
from birdsight.core import InputError, Rig
from birdsight.defaults import DEFAULT_DETECTOR
from birdsight.inputs import Area, InputSettings, InputsLike, Moving, area_polygon, moving_cameras
from birdsight.io import Fps
from birdsight.live.cameras import Cameras, open_cameras
from birdsight.live.engine import Engine
from birdsight.live.locating import Renumbered, check_kept, digest, read_given, rehearse
from birdsight.live.recorder import Framing, Journal, claimed
from birdsight.live.state import Feed, Locator, Outlet, Snapshot
from birdsight.mapper import Mapper
from birdsight.methods import has_scene_model
from birdsight.progress import progress_bar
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
    framing: Framing
    earlier: Manifest

    def mapping(self, network: "Network | None", folder: Path) -> tuple[Feed, Locator]:
        rehearse()
        kept, last_id = self.framing.kept, self.earlier.last_id
        if self.reading.model:
            from birdsight.live.locating import Modelled

            modelled = Modelled(self.cameras, self.reading, self.given, lambda rig: self._mapper(rig or kept))
            return self.stack.enter_context(closing(modelled)), Renumbered(modelled, last_id)
        self.cameras.prepare()
        # The kept rig goes before the one that it stems from: it knows of the knocks since.
        is_new = self.given is not None and (kept is None or digest(self.given) != self.earlier.given_rig)
        mapper = self._mapper(self.given if is_new else kept)
        if not network:
            return self.cameras, Renumbered(mapper, last_id)
        from birdsight.live.swarm.member import Swarm
        from birdsight.live.swarm.node import Share

        own = Share(self.cameras, self.given, self.moving, self.reading.appearance) if self.cameras.names else None
        swarm = self.stack.enter_context(
            closing(Swarm(network, mapper, folder, given=is_new, first_id=last_id, own=own))
        )
        swarm.on_new_frame(self.framing.give_way)
        self.framing.share_pin = swarm.pin
        return swarm, swarm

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

    def stop(self) -> None:
        """Ends the iteration. Safe to call from another thread."""
        self.engine.stop()


@contextmanager
def live_map(
    inputs: InputsLike,
    out: io.PathLike,
    *,
    rig: Rig | io.PathLike | None = None,
    model: io.PathLike | None = None,
    moving: Moving = (),
    odometry: io.PathLike | None = None,
    area: Area | None = None,
    duration: float | None = None,
    keep_days: float | None = None,
    camera_ca: io.PathLike | None = None,
    start: float | None = None,
    end: float | None = None,
    rate: float | None = None,
    fps: Fps = None,
    size: tuple[int, int] | None = None,
    topics: Iterable[str] | str = (),
    detector: str = DEFAULT_DETECTOR,
    appearance: str | None = None,
    pose: str | None = None,
    device: str = "auto",
    swarm: "Network | None" = None,
    outlets: Iterable[Outlet] = (),
    progress: bool = False,
    **publishing: Any,
) -> Iterator[LiveMap]:
    """Maps cameras as they film, into the folder `out`, for as long as the `with` block lasts.

    The keywords are the command's options. The page is served if any of its own is given, such as `port`.
    """
    for option, value in (("--duration", duration), ("--keep-days", keep_days)):
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{option} must be a number above 0, not {value:g}.")
    topics = topics if isinstance(topics, str) else tuple(topics)
    reading = InputSettings(
        start, end, rate, fps, detector, appearance, device, size, pose, model=model, topics=topics, camera_ca=camera_ca
    )
    if has_scene_model(reading) and (moving or odometry or pose or appearance or swarm):
        raise InputError("A scene model takes no moving cameras, odometry, --pose, --appearance or swarm.")
    polygon = area_polygon(area)
    with ExitStack() as stack:
        cameras = (Cameras if swarm else open_cameras)(inputs, replace(reading, model=None), odometry)
        stack.callback(cameras.close)
        moving = moving if swarm or moving == "all" else moving_cameras(moving, cameras.names)
        given = read_given(rig, cameras, has_others=bool(swarm))
        folder = stack.enter_context(claimed(Path(out)))
        framing, earlier = Framing(folder, polygon), folder.manifest()
        if not (swarm or given or model):
            check_kept(framing.kept, cameras, folder.path)
        outlets, address = list(outlets), None
        if publishing:
            from birdsight.live.server import Publisher  # slow to import

            outlets.append(publisher := stack.enter_context(closing(Publisher(folder.path, **publishing))))
            address = publisher.address
        with progress_bar("Getting ready", progress):
            feed, mapper = Start(stack, cameras, reading, moving, given, framing, earlier).mapping(swarm, folder.path)
        settings: dict[str, object] = {"rig": "given in Python" if isinstance(rig, Rig) else rig, "moving": moving}
        settings |= {"area": None if polygon is None else polygon.tolist(), "keep_days": keep_days}
        manifest = Manifest(
            last_id=earlier.last_id,
            given_rig=digest(given) if given else earlier.given_rig,
            inputs=cameras.described,
            settings=json.loads(json.dumps(asdict(reading) | settings, default=str)),
        )
        journal = stack.enter_context(closing(Journal(folder, manifest, framing, keep_days)))
        engine = Engine([feed], mapper, [journal, *outlets], edit=framing, on_rig=cameras.align)
        yield LiveMap(engine, duration, address)
