"""The user's options, each declared once. The command line, the Python functions and run.json are made from these.

Nothing slow is imported here, so that `--help` is instant.
"""

import math
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from datetime import date, time
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

if TYPE_CHECKING:
    from birdsight.core import Array, Clock, Rig

PathLike: TypeAlias = str | os.PathLike[str]
Fps: TypeAlias = float | Mapping[str, float] | None  # one rate for all that has no times, or rates by camera
Lengths: TypeAlias = Sequence[Any] | None  # any cameras' names and then the metres, or a list of such
Moment: TypeAlias = float | str | date | time | None  # a timestamp in seconds, or a local date, time of day or both
Moving: TypeAlias = Collection[str] | str  # names, or "a,b", or "all"

DEFAULT_DETECTOR = "facebook/detr-resnet-50"
DEFAULT_REID, NO_MODEL = "facebook/dinov2-small", "none"
DEFAULT_BACKBONE = "microsoft/resnet-50"
DEFAULT_EPOCHS = 5
DEFAULT_LOCONET_WIDTH, DEFAULT_LOCONET_STEPS = 256, 8000
DEFAULT_SCENE_BACKBONE, DEFAULT_SCENE_STEPS = "timm/resnet18.a1_in1k", 1600
DEFAULT_MARGIN_M = 0.3  # past a border: half a step, and some three standard deviations of a track's error
ZONE_ROLES, LINE_ROLES = ("queue", "service", "staff"), ("in_on_left", "in_on_right")
DEFAULT_FILM_RATE_HZ = 12.0
LOOPBACK = "127.0.0.1"
DEFAULT_LIVE_HOST, DEFAULT_LIVE_PORT = LOOPBACK, 8470
LAST_ROS_DOMAIN = 232  # a later one's ports would be over 65535
DEFAULT_DISCOVERY_PREFIX = "homeassistant"
FORMATS = {
    "rigs": ("birdsight", "opencv", "colmap", "anipose", "camera-info"),
    "sightings": ("csv", "parquet"),
    "tracks": ("csv", "parquet", "mot", "mot-3d", "geojson", "pedpy", "mcap", "boxes", "mot-boxes"),
}
# A known length outside these is in another unit, or a slip.
LENGTHS_M = {"stature": (0.5, 2.5), "camera height": (0.05, 100.0), "camera distance": (0.05, 1000.0)}


def option(kind: Any, metavar: str, description: str, default: Any = None) -> Any:
    """A field, with the type and the words that it has on the command line."""
    return field(default=default, metadata={"kind": kind, "metavar": metavar, "help": description})


@dataclass(frozen=True)
class InputSettings:
    """How inputs become sightings."""

    start: Moment = option(str, "TIME", "Use the inputs from this time on: seconds, or as in '2027-01-05 09:00'.")
    end: Moment = option(str, "TIME", "Use the inputs before this time. A date alone is the start of that day.")
    rate: float | None = option(float, "N", "Frames a second to look at. By default 4, or all of 6 or fewer.")
    fps: Fps = option(
        list[str],
        "[NAME=]N",
        "Frames a second of pictures or boxes that have no times. NAME=N is one camera's true rate, whatever its video "
        "states. Repeat it for several.",
    )
    detector: str = option(str, "MODEL", "A transformers detection model, by hub name or folder.", DEFAULT_DETECTOR)
    distill: bool = option(bool, "", "On long footage, teach a small, quick detector and audit it.", True)
    student: PathLike | None = option(Path, "DIR", "An earlier run of these cameras, whose small detector goes first.")
    appearance: str | None = option(str, "MODEL", "A transformers image model, to help tell people apart.")
    reid: str = option(
        str, "MODEL", "A DINOv2 model, to know people again after they were out of sight; or none.", DEFAULT_REID
    )
    device: str = option(str, "NAME", "cpu, cuda, cuda:N or mps. auto takes a GPU that passes a trial.", "auto")
    size: tuple[int, int] | None = option(str, "WxH", "The pictures' size, for other programs' files that lack it.")
    pose: str | None = option(str, "MODEL", "Finds joints: a transformers pose model, or MediaPipe's .tflite file.")
    method: str = option(str, "NAME", "paper: the graph-registration paper's own method, on each instant.", "default")
    model: PathLike | None = option(Path, "DIR", "A scene model from `adapt` or `train`, or one for --method paper.")
    topics: Sequence[str] | str = option(str, "TOPIC,...", "The cameras of bags or ROS 2. NAME=TOPIC names one.", "")
    cluster: str | None = option(str, "ADDRESS", "Work on the workers of this Dask scheduler: tcp://... or tls://...")
    camera_ca: PathLike | None = option(Path, "FILE", "Certificates to trust, of TLS cameras or of their authority.")
    duration: float | None = option(float, "S", "Take the streams for this many seconds, and then stop.")
    timezone: str | None = option(
        str, "ZONE", "Where local times are, such as Europe/Berlin. By default, the run's own zone or this machine's."
    )

    def __post_init__(self) -> None:
        rates = self.fps.values() if isinstance(self.fps, Mapping) else [self.fps]
        for name, value in [("--rate", self.rate), *(("--fps", rate) for rate in rates)]:
            check_positive(name, value, "frames a second")
        check_positive("--duration", self.duration, "seconds")
        if self.student and not self.distill:
            _refuse("--student and --no-distill contradict each other. Give one of them.")
        if self.size is not None and (len(self.size) != 2 or min(self.size) < 2):
            _refuse(f"--size is a width and a height in pixels, not {self.size}.")
        if self.cluster is not None and not self.cluster.strip():  # Dask would start a cluster of its own
            _refuse("--cluster needs the address of a Dask scheduler, such as tcp://127.0.0.1:8786.")
        if self.timezone is not None:
            object.__setattr__(self, "timezone", _known_timezone(str(self.timezone)))
        for name in [name for name in ("start", "end") if getattr(self, name) is not None]:
            from birdsight.core import parse_moment

            object.__setattr__(self, name, parse_moment(getattr(self, name), f"--{name}"))
        if not self.has_dates and not self.span_s[0] < self.span_s[1]:
            _refuse(f"--start ({self.span_s[0]:.15g}) must come before --end ({self.span_s[1]:.15g}).")

    @property
    def has_dates(self) -> bool:
        return any(isinstance(each, date | time) for each in (self.start, self.end))

    @property
    def span_s(self) -> tuple[float, float]:
        """Where there is no calendar, or after `on`."""
        return self.span_on(None)

    def span_on(self, clock: "Clock | None", recording_s: tuple[float, float] | None = None) -> tuple[float, float]:
        """`start` and `end` as timestamps. `recording_s` is the first and the last timestamp.

        Those give the day of a time of day. If they are Unix times, small numbers count from the first.
        """
        from birdsight.core import UNIX_TIME_S

        first_s = math.floor(recording_s[0]) if recording_s and recording_s[0] > UNIX_TIME_S else 0

        def seconds(moment: Moment, option: str, default_s: float) -> float:
            if moment is None:
                return default_s
            if not isinstance(moment, date | time):
                return float(moment) + first_s * (float(moment) < UNIX_TIME_S)
            if clock is None:
                _refuse(
                    f"{option} {moment} is a local time, but it is not known when this recording began. Give seconds."
                )
            return clock.typed_s(moment, option, recording_s)

        span_s = seconds(self.start, "--start", -math.inf), seconds(self.end, "--end", math.inf)
        if (self.has_dates or first_s) and not span_s[0] < span_s[1]:
            _refuse(f"--start ({self.start}) must come before --end ({self.end}). A date alone is that day's start.")
        return span_s

    def on(self, clock: "Clock | None", recording_s: tuple[float, float] | None = None) -> "InputSettings":
        """With `start` and `end` in seconds."""
        start_s, end_s = (each if math.isfinite(each) else None for each in self.span_on(clock, recording_s))
        return replace(self, start=start_s, end=end_s)


@dataclass(frozen=True)
class CalibrationSettings:
    """What the user knows of the cameras."""

    rig: "Rig | PathLike | None" = option(
        Path, "FILE", "What is known of the cameras: all, some, or only lenses and mounts. The rest is found."
    )
    stature: float | None = option(float, "M", "Fixes the scale: the people's typical height in metres.")
    camera_height: Lengths = option(list[str], "NAME=M", "A camera's height in metres. Repeat it for several.")
    camera_distance: Lengths = option(list[str], "A,B=M", "Two cameras' distance in metres. Repeat it for several.")
    pins: PathLike | None = option(
        Path, "FILE", "Known spots of the floor, as for `pin`. They help to place the cameras."
    )
    background: Mapping[str, PathLike] | None = option(
        list[str], "NAME=FILE", "A camera's picture, best with nobody in it, for boxes with no footage. Repeatable."
    )
    masks: PathLike | None = option(
        Path, "FILE", "Parts of pictures to ignore: camera,x1,y1,x2,y2 in pixels. By default, DIR/masks.csv."
    )
    moving: Moving = option(str, "NAME,...", "The cameras that move, or all.", "")
    odometry: PathLike | None = option(Path, "FILE", "Moving cameras' own motion: time_s,camera,x_m,y_m,heading_deg.")

    def __post_init__(self) -> None:
        seen = set()
        for kind, *names, length_m in self.lengths:
            least_m, most_m = LENGTHS_M[kind]
            if len(set(names)) < len(names):
                _refuse("--camera-distance needs two different cameras.")
            if not least_m <= length_m <= most_m:
                _refuse(f"A {kind} is in metres, from {least_m:g} to {most_m:g}, not {length_m:g}.")
            if frozenset(names) in seen:
                _refuse(f"The {kind} of {' and '.join(names)} is given twice.")
            seen.add(frozenset(names))

    @property
    def lengths(self) -> list[tuple[Any, ...]]:
        """Each one's kind, any cameras' names, and then its metres."""
        given = None if self.stature is None else [(self.stature,)], self.camera_height, self.camera_distance
        return [
            (kind, *length)
            for kind, each in zip(LENGTHS_M, given, strict=True)
            for length in ([each] if each and isinstance(each[0], str) else each or ())
        ]

    @property
    def is_measured(self) -> bool:
        return bool(self.lengths or self.pins)


@dataclass(frozen=True)
class TrackingSettings:
    online: bool = option(bool, "", "Track with no later frames, as a live system must.", False)
    area: "Sequence[Any] | Array | None" = option(
        str, "X0,Y0,X1,Y1", "Keep only people in this rectangle of the map, or polygon: X,Y,X,Y,X,Y,..."
    )
    polygon: "Array | None" = field(init=False, default=None)  # the area's (N, 2) corners

    def __post_init__(self) -> None:
        if self.area is not None:
            from birdsight.core import area_polygon

            object.__setattr__(self, "polygon", area_polygon(self.area))


@dataclass(frozen=True)
class LiveSettings:
    """What a live map keeps, and where it is published."""

    keep_days: float | None = option(float, "N", "Delete tracks older than this. By default, all are kept.")
    zones: PathLike | None = option(Path, "FILE", "Polygons and lines as GeoJSON. By default, DIR/zones.geojson.")
    host: str = option(str, "ADDRESS", "Where the page listens. Any but loopback needs a token.", DEFAULT_LIVE_HOST)
    port: int = option(int, "N", "The port of the page. 0 is any that is free.", DEFAULT_LIVE_PORT)
    allow_host: Sequence[str] | None = option(list[str], "NAME", "Another name of the page, as a proxy's. Repeatable.")
    token_file: PathLike | None = option(Path, "FILE", "Holds the token of the page and API. Or set BIRDSIGHT_TOKEN.")
    mqtt: str | None = option(
        str,
        "ADDRESS",
        "Publish to a broker: mqtt[s]://[USER@]HOST[:PORT][/PREFIX]. Set BIRDSIGHT_MQTT_PASSWORD for a password.",
    )
    mqtt_ca: PathLike | None = option(Path, "FILE", "The certificate that signed the broker's, if it is not public.")
    mqtt_discovery: str = option(str, "PREFIX", "Home Assistant's discovery prefix, or off.", DEFAULT_DISCOVERY_PREFIX)

    def __post_init__(self) -> None:
        check_positive("--keep-days", self.keep_days, "days")


@dataclass(frozen=True)
class RosSettings:
    """How ROS 2 is reached. Any of these turns it on."""

    ros: bool = option(bool, "", "Take cameras from ROS 2, and publish there. It stays on this machine.", False)
    ros_domain: int | None = option(int, "N", "ROS 2's domain. By default, ROS_DOMAIN_ID or 0.")
    ros_network: str | None = option(
        str, "NAME", "Reach ROS 2 on this network interface, such as wlan0. No encryption."
    )
    ros_peers: Sequence[str] | str = option(str, "HOST,...", "Robots to call, if that network has no multicast.", "")
    ros_frame: str | None = option(str, "NAME", "The map's frame in ROS 2. By default map, unless another node has it.")
    person_class: str | None = option(str, "CLASS", "The class_id of people in ROS 2's detections, if it is unusual.")

    def __post_init__(self) -> None:
        if self.peers and self.ros_network is None:
            _refuse("--ros-peers needs --ros-network, which names the interface that reaches them.")
        for name in (*self.peers, *([] if self.ros_network is None else [self.ros_network])):
            if not re.fullmatch(r"[\w.:@-][\w .:@-]*", name, re.ASCII):
                _refuse(f"{name!r} is neither a host nor a network interface.")
        if self.ros_frame is not None and not re.fullmatch(r"\w[\w/]*", self.ros_frame, re.ASCII):
            _refuse(f"--ros-frame takes a name like map, not {self.ros_frame!r}.")
        if self.person_class is not None:
            object.__setattr__(self, "person_class", str(self.person_class))

    @property
    def is_on(self) -> bool:
        return self != RosSettings()

    @property
    def peers(self) -> list[str]:
        return (
            (self.ros_peers if isinstance(self.ros_peers, str) else ",".join(self.ros_peers)).replace(",", " ").split()
        )

    @property
    def domain(self) -> int:
        text = str(os.environ.get("ROS_DOMAIN_ID", "") if self.ros_domain is None else self.ros_domain).strip() or "0"
        if not text.isdecimal() or int(text) > LAST_ROS_DOMAIN:
            _refuse(f"--ros-domain and ROS_DOMAIN_ID take a number from 0 to {LAST_ROS_DOMAIN}, not {text!r}.")
        return int(text)


@dataclass(frozen=True)
class Settings:
    """All that a map's making depends on."""

    inputs: InputSettings
    calibration: CalibrationSettings
    tracking: TrackingSettings

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Settings":
        """From a Python function's keywords. An unknown one is a TypeError, as it would be in any call."""
        calibration, tracking = (among(options, record) for record in (CalibrationSettings, TrackingSettings))
        inputs = {name: value for name, value in options.items() if name not in calibration | tracking}
        return cls(InputSettings(**inputs), CalibrationSettings(**calibration), TrackingSettings(**tracking))

    def stored(self) -> dict[str, Any]:
        """As run.json and live.json have them."""
        rig, polygon = self.calibration.rig, self.tracking.polygon
        rig = rig if rig is None or isinstance(rig, str | os.PathLike) else "given in Python"
        tracking = {"online": self.tracking.online, "area": None if polygon is None else polygon.tolist()}
        return asdict(self.inputs) | vars(self.calibration) | {"rig": rig} | tracking


def names_in(*records: Any) -> list[str]:
    return [each.name for record in records for each in fields(record) if each.init]


def among(options: Mapping[str, Any], record: Any) -> dict[str, Any]:
    return {name: options[name] for name in names_in(record) if name in options}


def check_positive(name: str, value: float | None, unit: str) -> None:
    if value is not None and not 0 < value < math.inf:
        _refuse(f"{name} must be a number of {unit} above 0, not {value:g}.")


def machine_timezone() -> str:
    from tzlocal import get_localzone_name

    try:
        return get_localzone_name() or "UTC"
    except LookupError:  # its settings contradict each other. That must not stop work that needs no zone
        return "UTC"


@cache
def _known_timezone(name: str) -> str:
    from zoneinfo import available_timezones

    known = {each.lower(): each for each in sorted(available_timezones())}
    if (typed := name.strip().lower().replace(" ", "_")) not in known:
        near = get_close_matches(typed, known, 1, 0.8) or [each for each in known if each.endswith(f"/{typed}")]
        _refuse(f"--timezone takes an IANA name, such as {known[near[0]] if near else 'Europe/Berlin'}, not {name!r}.")
    return known[typed]


def _refuse(cause: str) -> NoReturn:
    from birdsight.core import InputError

    raise InputError(cause)
