"""One bird's-eye map of people from any cameras, with no calibration."""

from typing import TYPE_CHECKING

from birdsight._imports import lazy_exports
from birdsight._version import __version__

if TYPE_CHECKING:
    from birdsight import io
    from birdsight.core import InputError, Rig, Sightings, Tracks
    from birdsight.io import Feed
    from birdsight.live import live_map
    from birdsight.mapper import Mapper
    from birdsight.methods import adapt
    from birdsight.pipeline.add import add
    from birdsight.pipeline.calibrate import calibrate
    from birdsight.pipeline.convert import convert
    from birdsight.pipeline.detect import detect
    from birdsight.pipeline.pin import move_zones, pin, unpin
    from birdsight.pipeline.render import render
    from birdsight.pipeline.run import run
    from birdsight.pipeline.stats import stats
    from birdsight.pipeline.track import track
    from birdsight.pipeline.view import view
    from birdsight.store import Result
else:
    __getattr__, __dir__ = lazy_exports(__name__)
