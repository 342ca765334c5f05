"""node and keys, and the options with which `live` joins a swarm."""

import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from birdsight.cli import options
from birdsight.defaults import DEFAULT_DETECTOR

if TYPE_CHECKING:
    from birdsight.live.swarm import Network

Join = Annotated[bool, Option("--swarm", help="Map the sightings of `birdsight node`s, together with other mappers.")]
Keys = Annotated[
    Path | None, Option(metavar="FILE", help="This member's file from `birdsight keys`. Other machines need it.")
]
Listen = Annotated[
    list[str] | None,
    Option(metavar="HOST[:PORT]", help="Where the swarm reaches this member, such as 0.0.0.0. The port is 7471."),
]
Connect = Annotated[
    list[str] | None,
    Option(metavar="HOST[:PORT],...", help="The swarm's mappers. With no address, those on this machine."),
]


def network(join: bool, keys: Path | None, listen: list[str] | None, connect: list[str] | None) -> "Network | None":
    if not (join or keys or listen or connect):
        return None
    from birdsight.live.swarm import Network

    return Network(keys, listen or (), connect or ())


def node(
    inputs: Annotated[
        list[str], Argument(metavar="INPUT...", help="Whatever `live` takes. NAME=INPUT names its camera.")
    ],
    keys: Keys = None,
    connect: Connect = None,
    listen: Listen = None,
    rig: Annotated[Path | None, Option(metavar="FILE", help="The camera's lens and mount, if they are known.")] = None,
    moving: options.Moving = "",
    odometry: options.Odometry = None,
    duration: Annotated[float | None, Option(metavar="S", help="Stop after this many seconds.")] = None,
    play_at: Annotated[
        float | None, Option(metavar="S", help="The Unix time at which files start, so that nodes play in step.")
    ] = None,
    camera_ca: options.CameraCa = None,
    start: options.Start = None,
    end: options.End = None,
    rate: options.Rate = None,
    fps: options.Fps = None,
    size: options.Size = None,
    topics: options.Topics = "",
    detector: options.Detector = DEFAULT_DETECTOR,
    appearance: options.Appearance = None,
    pose: options.Pose = None,
    device: options.Device = "auto",
) -> None:
    """Send a camera's sightings, never its pictures, to a swarm's mappers."""
    from birdsight.live.swarm import Network
    from birdsight.live.swarm.node import publish
    from birdsight.pipeline.settings import Reading

    pixels, rates = options.picture_size(size), options.frame_rates(fps)
    reading = Reading(
        start, end, rate, rates, detector, appearance, device, pixels, pose, topics=topics, camera_ca=camera_ca
    )
    joined = Network(keys, listen or (), connect or ())
    running = publish(
        inputs, joined, reading, rig=rig, moving=moving, odometry=odometry, duration=duration, play_at=play_at
    )
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            for status in running:
                print(status, file=sys.stderr, flush=True)
    finally:
        signal.signal(signal.SIGTERM, before)


def keys(
    folder: Annotated[Path, Argument(metavar="DIR", help="Where the swarm's authority is kept, or is to be made.")],
    members: Annotated[list[str], Argument(metavar="NAME...", help="The robots and mappers that get a file each.")],
) -> None:
    """Make certificates for a swarm's members. Run it again to add more."""
    from birdsight.live.swarm.keys import AUTHORITY, make_keys

    print(*make_keys(folder, members), sep="\n")
    advice = f"Give each member its own file, as --keys FILE. Keep {folder / AUTHORITY} to yourself: it admits members."
    print(advice, file=sys.stderr)
