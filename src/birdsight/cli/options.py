"""The options of `birdsight.settings`, as a command's parameters."""

import inspect
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import fields
from fractions import Fraction
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option
from typer.core import TyperCommand, TyperOption

from birdsight.settings import CalibrationSettings, InputSettings, LiveSettings, RosSettings, TrackingSettings

OutFolder = Annotated[Path, Option("--out", metavar="DIR", help="The folder to write.")]
Videos = Annotated[
    list[str] | None,
    Option(metavar="INPUT", help="The footage, if it is not where the run read it. Repeat it for several."),
]
RECORDS = InputSettings, CalibrationSettings, TrackingSettings, LiveSettings, RosSettings
DECLARED = {each.name: each for record in RECORDS for each in fields(record)}


class Command(TyperCommand):
    """Refuses a second value for an option that takes one. Typer would silently keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for option, count in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
            if count > 1 and isinstance(option, TyperOption) and not option.multiple and not option.is_flag:
                ctx.fail(f"{option.opts[0]} takes one value, and is given {count} times.")
        return super().parse_args(ctx, args)


def takes(*names: str, but: str = "") -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Adds these settings to a command, which gets them in its `**options` as the Python functions take them."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def parsing(**given: Any) -> None:
            command(**given | {name: PARSERS[name](given[name]) for name in PARSERS if given.get(name) is not None})

        *own, _ = inspect.signature(command).parameters.values()
        parameters = [*own, *(_parameter(name) for name in names if name not in but.split())]
        parsing.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        parsing.__annotations__ = {each.name: each.annotation for each in parameters}
        return parsing

    return decorate


def _parameter(name: str) -> inspect.Parameter:
    default, (kind, metavar, description) = DECLARED[name].default, DECLARED[name].metadata.values()
    flag = f"--{name}/--no-{name}" if default is True else f"--{name.replace('_', '-')}"
    option = Option(flag, metavar=metavar or None, help=description, show_default=bool(default))
    annotation = Annotated[kind | None if default is None else kind, option]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _frame_rates(texts: list[str]) -> float | dict[str, float] | None:
    rates: dict[str, float] = {}
    for text in (part for each in texts for part in re.split(r"(?<=\d),(?=[^,]*=)", each)):
        name, _, rate = (part.strip() for part in text.rpartition("="))
        if (name or "*") in rates:
            raise BadParameter(f"it is given more than once for {name or 'all cameras'}", param_hint="--fps")
        try:
            rates[name or "*"] = float(Fraction(rate))
        except (ValueError, ArithmeticError):
            raise BadParameter("write it like 25, 30000/1001 or door=12.5", param_hint="--fps") from None
    return rates if rates.keys() - {"*"} else rates.get("*")


def _picture_size(text: str) -> tuple[int, int]:
    if not (sides := re.fullmatch(r"\s*(\d+)\s*[xX×,]\s*(\d+)\s*", text)):
        raise BadParameter("write it like 1920x1080", param_hint="--size")
    return int(sides[1]), int(sides[2])


def _area(text: str) -> list[float]:
    try:
        return [float(part) for part in re.findall(r"[^\s,;()\[\]]+", text)]
    except ValueError:
        raise BadParameter("give numbers in metres, such as -2,0,5,8.5", param_hint="--area") from None


def _cameras_and_lengths(cameras: int, option: str, example: str, texts: list[str]) -> object:
    lengths = []
    for text in texts:
        named, _, length = text.rpartition("=")
        names = [name.strip() for name in named.split(",", cameras - 1)]
        metres = re.fullmatch(r"\s*(\d*\.?\d+)\s*m?\s*", length)
        if len(names) != cameras or not all(names) or not metres:
            raise BadParameter(f"write it like {example}, in metres", param_hint=option)
        lengths.append((*names, float(metres[1])))
    return lengths[0] if len(lengths) == 1 else lengths or None


def _named_files(texts: list[str]) -> dict[str, str] | None:
    files = {name.strip(): file for name, _, file in (text.partition("=") for text in texts)}
    if len(files) < len(texts) or not all(files) or not all(files.values()):
        raise BadParameter("write it like door=empty.jpg, once for each camera", param_hint="--background")
    return files or None


PARSERS: dict[str, Callable[[Any], object]] = {
    "fps": _frame_rates,
    "size": _picture_size,
    "area": _area,
    "background": _named_files,
    "camera_height": partial(_cameras_and_lengths, 1, "--camera-height", "door=2.4"),
    "camera_distance": partial(_cameras_and_lengths, 2, "--camera-distance", "door,window=6.5"),
}
