"""Options that mean the same in every command.

What holds for the options of every command.
Options for where a live map goes: its page and API, and MQTT.
"""

import re
from collections import Counter
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option
from typer.core import TyperCommand, TyperOption

Inputs = Annotated[
    list[str],
    Argument(
        metavar="INPUT...",
        help="A video, a folder of videos, a folder with one folder of pictures per camera, a ROS bag, or a "
        "sightings file. NAME=INPUT names its camera.",
    ),
]
OutFolder = Annotated[Path, Option("--out", metavar="DIR", help="The folder to write.")]
Rig = Annotated[
    Path | None,
    Option(
        metavar="FILE", help="What is known of the cameras: all, some, or only lenses and mounts. The rest is found."
    ),
]
Start = Annotated[float | None, Option(metavar="S", help="Use the inputs from this timestamp on, in seconds.")]
End = Annotated[float | None, Option(metavar="S", help="Use the inputs before this timestamp, in seconds.")]
Rate = Annotated[
    float | None,
    Option(metavar="N", help="Frames a second to look at. By default 4, or all where there are 6 or fewer."),
]
Fps = Annotated[
    list[str] | None,
    Option(
        metavar="[NAME=]N",
        help="Frames a second of pictures or boxes that have no times. NAME=N is one camera's true rate, whatever "
        "its video states. Repeat it for several.",
    ),
]
Topics = Annotated[
    str,
    Option(metavar="TOPIC,...", help="The picture topics of bags to use. NAME=TOPIC names one.", show_default=False),
]
Size = Annotated[
    str | None, Option(metavar="WxH", help="The pictures' size, for other programs' files that do not give it.")
]
Detector = Annotated[str, Option(metavar="MODEL", help="A transformers detection model, by hub name or folder.")]
Appearance = Annotated[
    str | None,
    Option(metavar="MODEL", help="A transformers image model, by hub name or folder, to help tell people apart."),
]
Pose = Annotated[
    str | None,
    Option(metavar="MODEL", help="Finds joints: a transformers pose model, or MediaPipe's landmark file (.tflite)."),
]
Method = Annotated[
    str, Option(metavar="NAME", help="paper: the graph-registration paper's own method, on each instant alone.")
]
Model = Annotated[
    Path | None,
    Option(metavar="DIR", help="For run, a scene model from `adapt` or `train scfusion`; or one for --method paper."),
]
Seed = Annotated[int, Option(metavar="N", min=0, max=2**32, help="The same seed gives the same weights.")]
Device = Annotated[str, Option(metavar="NAME", help="cpu, cuda, cuda:N or mps. auto takes a GPU that passes a trial.")]
Stature = Annotated[float | None, Option(metavar="M", help="Fixes the scale: the people's typical height in metres.")]
CameraHeight = Annotated[
    str | None, Option(metavar="NAME=M", help="Fixes the scale: one camera's height above the floor in metres.")
]
CameraDistance = Annotated[
    str | None, Option(metavar="A,B=M", help="Fixes the scale: the distance between two cameras in metres.")
]
Moving = Annotated[str, Option(metavar="NAME,...", help="The cameras that move, or all.", show_default=False)]
Odometry = Annotated[
    Path | None, Option(metavar="FILE", help="Moving cameras' own motion: time_s,camera,x_m,y_m,heading_deg.")
]
CameraCa = Annotated[
    Path | None,
    Option(metavar="FILE", help="Trust these certificates of rtsps:// and https:// cameras, or of their authority."),
]
Online = Annotated[bool, Option("--online", help="Track with no later frames, as a live system must.")]
Area = Annotated[
    str | None,
    Option(metavar="X0,Y0,X1,Y1", help="Keep only people in this rectangle of the map, or polygon: X,Y,X,Y,X,Y,..."),
]


def known_lengths(stature: float | None, camera_height: str | None, camera_distance: str | None) -> dict[str, Any]:
    """The keywords that the Python functions take."""
    return {
        "stature": stature,
        "camera_height": _cameras_and_length(camera_height, 1, "--camera-height", "door=2.4"),
        "camera_distance": _cameras_and_length(camera_distance, 2, "--camera-distance", "door,window=6.5"),
    }


def frame_rates(texts: list[str] | None) -> float | dict[str, float] | None:
    rates: dict[str, float] = {}
    for text in (part for each in texts or () for part in re.split(r"(?<=\d),(?=[^,]*=)", each)):
        name, _, rate = (part.strip() for part in text.rpartition("="))
        if (name or "*") in rates:
            raise BadParameter(f"it is given more than once for {name or 'all cameras'}", param_hint="--fps")
        try:
            rates[name or "*"] = float(Fraction(rate))
        except (ValueError, ArithmeticError):
            raise BadParameter("write it like 25, 30000/1001 or door=12.5", param_hint="--fps") from None
    return rates if rates.keys() - {"*"} else rates.get("*")


def picture_size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (sides := re.fullmatch(r"\s*(\d+)\s*[xX×,]\s*(\d+)\s*", text)):
        raise BadParameter("write it like 1920x1080", param_hint="--size")
    return int(sides[1]), int(sides[2])


def area_numbers(text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in re.findall(r"[^\s,;()\[\]]+", text)]
    except ValueError:
        raise BadParameter("give numbers in metres, such as -2,0,5,8.5", param_hint="--area") from None


def _cameras_and_length(text: str | None, cameras: int, option: str, example: str) -> tuple[str | float, ...] | None:
    if text is None:
        return None
    named, _, length = text.rpartition("=")
    names = [name.strip() for name in named.split(",", cameras - 1)]
    metres = re.fullmatch(r"\s*(\d*\.?\d+)\s*m?\s*", length)
    if len(names) != cameras or not all(names) or not metres:
        raise BadParameter(f"write it like {example}, in metres", param_hint=option)
    return *names, float(metres[1])


class Command(TyperCommand):
    """Refuses a second value for an option that takes one. Typer would silently keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for option, count in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
            if count > 1 and isinstance(option, TyperOption) and not option.multiple and not option.is_flag:
                ctx.fail(f"{option.opts[0]} takes one value, and is given {count} times.")
        return super().parse_args(ctx, args)


Host = Annotated[
    str, Option(metavar="ADDRESS", help="Where the page and API listen. Any but loopback, as 0.0.0.0, needs a token.")
]
Port = Annotated[int, Option(metavar="N", help="The port of the page. 0 is any that is free.")]
AllowHost = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="Another name by which the page is reached, as a proxy's. Repeat it for several."),
]
TokenFile = Annotated[
    Path | None, Option(metavar="FILE", help="Holds the token of the page and API. Or set BIRDSIGHT_TOKEN.")
]
Zones = Annotated[
    Path | None, Option(metavar="FILE", help="Polygons and lines as GeoJSON. By default, DIR/zones.geojson.")
]
Mqtt = Annotated[
    str | None,
    Option(
        metavar="ADDRESS",
        help="Publish to a broker: mqtt[s]://[USER@]HOST[:PORT][/PREFIX]. Set BIRDSIGHT_MQTT_PASSWORD for a password.",
    ),
]
MqttCa = Annotated[
    Path | None, Option(metavar="FILE", help="The certificate that signed the broker's, if it is not a public one.")
]
MqttDiscovery = Annotated[str, Option(metavar="PREFIX", help="Home Assistant's discovery prefix, or off.")]
