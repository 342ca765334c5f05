"""live.

node and keys, and the options with which `live` joins a swarm.
"""

import signal
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import birdsight
from birdsight.cli import options
from birdsight.cli import options as publishing
from birdsight.defaults import DEFAULT_DETECTOR, DEFAULT_DISCOVERY_PREFIX, DEFAULT_LIVE_HOST, DEFAULT_LIVE_PORT

if TYPE_CHECKING:
    from birdsight.live import LiveMap, Network, Snapshot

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
    from birdsight.live import Network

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
    from birdsight.inputs import InputSettings
    from birdsight.live import Network, publish

    pixels, rates = options.picture_size(size), options.frame_rates(fps)
    reading = InputSettings(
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
Duration = Annotated[float | None, Option(metavar="S", help="Stop after this many seconds.")]
KeepDays = Annotated[float | None, Option(metavar="N", help="Delete tracks older than this. By default, all are kept.")]
STATUS_EVERY_S = 60.0


def live(
    out: options.OutFolder,
    inputs: Inputs = None,
    rig: options.Rig = None,
    model: Annotated[Path | None, Option(metavar="DIR", help="A scene model from `adapt`.")] = None,
    moving: options.Moving = "",
    odometry: options.Odometry = None,
    area: options.Area = None,
    duration: Duration = None,
    keep_days: KeepDays = None,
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
    join: Join = False,
    keys: Keys = None,
    listen: Listen = None,
    connect: Connect = None,
    zones: publishing.Zones = None,
    host: publishing.Host = DEFAULT_LIVE_HOST,
    port: publishing.Port = DEFAULT_LIVE_PORT,
    allow_host: publishing.AllowHost = None,
    token_file: publishing.TokenFile = None,
    mqtt: publishing.Mqtt = None,
    mqtt_ca: publishing.MqttCa = None,
    mqtt_discovery: publishing.MqttDiscovery = DEFAULT_DISCOVERY_PREFIX,
) -> None:
    """Map cameras as they film."""
    from birdsight.cli import printing
    from birdsight.core import Verdict

    with birdsight.live_map(
        inputs or [],
        out,
        rig=rig,
        model=model,
        moving=moving,
        odometry=odometry,
        area=options.area_numbers(area),
        duration=duration,
        keep_days=keep_days,
        camera_ca=camera_ca,
        start=start,
        end=end,
        rate=rate,
        fps=options.frame_rates(fps),
        size=options.picture_size(size),
        topics=topics,
        detector=detector,
        appearance=appearance,
        pose=pose,
        device=device,
        swarm=network(join, keys, listen, connect),
        progress=True,
        zones=zones,
        host=host,
        port=port,
        allow_host=allow_host,
        token_file=token_file,
        mqtt=mqtt,
        mqtt_ca=mqtt_ca,
        mqtt_discovery=mqtt_discovery,
    ) as running:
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
            if (news := last.waiting_for or ("" if _unplaced(last) else "All cameras are placed.")) != said:
                print(said := news, file=sys.stderr, flush=True, end="\n" if news else "")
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
