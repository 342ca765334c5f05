"""live, node and keys."""

import signal
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import birdsight
from birdsight.cli.options import OutFolder, takes
from birdsight.settings import InputSettings, LiveSettings, RosSettings, names_in

if TYPE_CHECKING:
    from birdsight.live import LiveMap, Snapshot

STATUS_EVERY_S = 60.0
OF_CAMERAS = "rig", "moving", "odometry"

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


@takes(*OF_CAMERAS, *names_in(InputSettings, RosSettings), but="method model cluster")
def node(
    inputs: Annotated[
        list[str] | None,
        Argument(metavar="INPUT...", help="Whatever `live` takes. NAME=INPUT names its camera.", show_default=False),
    ] = None,
    keys: Keys = None,
    connect: Connect = None,
    listen: Listen = None,
    play_at: Annotated[
        float | None, Option(metavar="S", help="The Unix time at which files start, so that nodes play in step.")
    ] = None,
    **options: Any,
) -> None:
    """Send a camera's sightings, never its pictures, to a swarm's mappers."""
    from birdsight.live import Network, publish

    known = {name: options.pop(name) for name in (*OF_CAMERAS, "duration")}
    network = Network(keys, listen or (), connect or ())
    ros = RosSettings(**{name: options.pop(name) for name in names_in(RosSettings)})
    running = publish(inputs or [], network, InputSettings(**options), play_at=play_at, ros=ros, **known)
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
    from birdsight.live import AUTHORITY, make_keys

    print(*make_keys(folder, members), sep="\n")
    advice = f"Give each member its own file, as --keys FILE. Keep {folder / AUTHORITY} to yourself: it admits members."
    print(advice, file=sys.stderr)


Inputs = Annotated[
    list[str] | None,
    Argument(
        metavar="INPUT...",
        help="An rtsp:// or http:// address, webcam:0, env:VARIABLE for an address in the environment, or whatever "
        "`run` takes, which is played at its own pace. NAME=INPUT names its camera.",
        show_default=False,
    ),
]


@takes(*OF_CAMERAS, "area", "masks", *names_in(InputSettings, LiveSettings, RosSettings), but="method cluster")
def live(
    out: OutFolder,
    inputs: Inputs = None,
    join: Join = False,
    keys: Keys = None,
    listen: Listen = None,
    connect: Connect = None,
    **options: Any,
) -> None:
    """Map cameras as they film."""
    from birdsight.cli import printing
    from birdsight.core import Verdict

    if join or keys or listen or connect:
        from birdsight.live import Network

        options["swarm"] = Network(keys, listen or (), connect or ())
    with birdsight.live_map(inputs or [], out, progress=True, **options) as running:
        print(f"The map is at {running.address} until you press Ctrl-C.", flush=True)
        last, was_stopped = _follow(running)
    if last and last.rig:
        now = {camera.name: replace(camera, verdict=Verdict("placed")) for camera in last.moving if camera.placed}
        final = replace(last.rig, cameras=tuple(now.get(camera.name, camera) for camera in last.rig.cameras))
        printing.show_rig(final, 0.0, "To fix the scale, use `birdsight pin`.")
    printing.say(f"Written to {out}. To look back: birdsight view {out}")
    if not was_stopped and (last is None or _unplaced(last)):
        sys.exit(printing.NOT_ALL_PLACED)


def _follow(running: "LiveMap") -> tuple["Snapshot | None", bool]:
    """Says what changes, until the map ends. Gives the last snapshot, and whether a signal ended it."""
    handlers, signals = {}, []

    def stop(number: int, _: object) -> None:
        signals.append(number)
        signal.signal(number, signal.SIG_DFL)  # a second one does not wait
        running.stop()

    for number in (signal.SIGINT, signal.SIGTERM):
        handlers[number] = signal.signal(number, stop)
    last, said, status_s = None, "", time.monotonic() + STATUS_EVERY_S
    try:
        for last in running:
            if (status := last.waiting_for or ("" if _unplaced(last) else "All cameras are placed.")) != said:
                print(said := status, file=sys.stderr, flush=True, end="\n" if status else "")
            if time.monotonic() > status_s and sys.stderr.isatty():
                status_s += STATUS_EVERY_S
                print(_status(last), file=sys.stderr)
    finally:
        for number in handlers.keys() - signals:
            signal.signal(number, handlers[number])
    return last, bool(signals)


def _unplaced(snapshot: "Snapshot") -> set[str]:
    cameras = (*(snapshot.rig.cameras if snapshot.rig else ()), *snapshot.moving)
    return {state.name for state in snapshot.cameras} - {camera.name for camera in cameras if camera.placed}


def _status(snapshot: "Snapshot") -> str:
    running = [camera for camera in snapshot.cameras if camera.link == "running"]
    rate_hz = min((camera.rate_hz for camera in running), default=0.0)
    cameras = f"{len(running)} of {len(snapshot.cameras)} cameras, {rate_hz:.1f} frames a second"
    return f"{time.strftime('%H:%M')}  {len(snapshot.people)} on the map; {cameras}."
