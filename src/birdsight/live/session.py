"""`birdsight live`: the parts, put together."""

import json
import math
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from birdsight import io
from birdsight.core import InputError, Rig
from birdsight.defaults import DEFAULT_DETECTOR
from birdsight.io.rates import Fps
from birdsight.live.engine import Engine
from birdsight.live.feeding import Cameras, open_cameras
from birdsight.live.framing import Framing
from birdsight.live.journal import Journal, claimed
from birdsight.live.locating import check_kept, digest, read_given
from birdsight.live.starting import Start
from birdsight.live.state import Outlet, Snapshot
from birdsight.pipeline.given import Moving, moving_cameras
from birdsight.pipeline.inputs import InputsLike
from birdsight.pipeline.journal import Ledger
from birdsight.pipeline.methods import has_scene_model
from birdsight.pipeline.progress import progress_bar
from birdsight.pipeline.settings import Area, Reading, area_polygon

if TYPE_CHECKING:
    from birdsight.live.swarm import Network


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
    reading = Reading(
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
        framing, earlier = Framing(folder, polygon), folder.ledger()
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
        ledger = Ledger(
            last_id=earlier.last_id,
            given_rig=digest(given) if given else earlier.given_rig,
            inputs=cameras.described,
            settings=json.loads(json.dumps(asdict(reading) | settings, default=str)),
        )
        journal = stack.enter_context(closing(Journal(folder, ledger, framing, keep_days)))
        engine = Engine([feed], mapper, [journal, *outlets], edit=framing, on_rig=cameras.align)
        yield LiveMap(engine, duration, address)
