"""The jobs that the commands do. `run` is the main one: footage → sightings → rig → tracks."""

from typing import TYPE_CHECKING

from birdsight._imports import lazy_exports

if TYPE_CHECKING:
    from birdsight.pipeline.add import Added
    from birdsight.pipeline.calibrate import calibrate_into
    from birdsight.pipeline.detect import detect_lazily
    from birdsight.pipeline.jit import warm_up, warming_up
    from birdsight.pipeline.scenes import Scores, save_scene, save_shop, score_run
    from birdsight.pipeline.track import track_into
else:
    __getattr__, __dir__ = lazy_exports(__name__)
