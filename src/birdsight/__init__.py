"""One bird's-eye map of people from any cameras, with no calibration."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from birdsight._version import __version__

if TYPE_CHECKING:
    from birdsight import io
    from birdsight.core import InputError, Rig, Sightings, Tracks
    from birdsight.mapper import Mapper
    from birdsight.pipeline import Result, calibrate, detect, run, track

__all__ = [
    "InputError",
    "Mapper",
    "Result",
    "Rig",
    "Sightings",
    "Tracks",
    "__version__",
    "calibrate",
    "detect",
    "io",
    "run",
    "track",
]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `import birdsight` and `--help` are instant."""
    if name == "io":
        return import_module("birdsight.io")
    if name not in __all__:
        raise AttributeError(f"module 'birdsight' has no attribute {name!r}")
    home = (
        "core" if name in ("InputError", "Rig", "Sightings", "Tracks") else "mapper" if name == "Mapper" else "pipeline"
    )
    return getattr(import_module(f"birdsight.{home}"), name)


def __dir__() -> list[str]:
    return __all__
