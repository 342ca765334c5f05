"""One bird's-eye map of people from any cameras, with no calibration."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from birdsight._version import __version__

if TYPE_CHECKING:
    from birdsight import io
    from birdsight.core import InputError, Rig, Sightings, Tracks
    from birdsight.live.session import live_map
    from birdsight.mapper import Mapper
    from birdsight.pipeline.converting import convert
    from birdsight.pipeline.counting import stats
    from birdsight.pipeline.pinning import move_zones, pin, unpin
    from birdsight.pipeline.rendering import render
    from birdsight.pipeline.result import Result
    from birdsight.pipeline.scene.teaching import adapt
    from birdsight.pipeline.stages import calibrate, detect, run, track
    from birdsight.pipeline.viewing import view

__all__ = [
    "InputError",
    "Mapper",
    "Result",
    "Rig",
    "Sightings",
    "Tracks",
    "__version__",
    "adapt",
    "calibrate",
    "convert",
    "detect",
    "io",
    "live_map",
    "move_zones",
    "pin",
    "render",
    "run",
    "stats",
    "track",
    "unpin",
    "view",
]
_HOMES = {
    **dict.fromkeys(("InputError", "Rig", "Sightings", "Tracks"), "core"),
    **dict.fromkeys(("calibrate", "detect", "run", "track"), "pipeline.stages"),
    "Mapper": "mapper",
    "Result": "pipeline.result",
    "adapt": "pipeline.scene.teaching",
    "convert": "pipeline.converting",
    "live_map": "live.session",
    **dict.fromkeys(("move_zones", "pin", "unpin"), "pipeline.pinning"),
    "render": "pipeline.rendering",
    "stats": "pipeline.counting",
    "view": "pipeline.viewing",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `import birdsight` and `--help` are instant."""
    if name == "io":
        return import_module("birdsight.io")
    if name not in __all__:
        raise AttributeError(f"module 'birdsight' has no attribute {name!r}")
    return getattr(import_module(f"birdsight.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
