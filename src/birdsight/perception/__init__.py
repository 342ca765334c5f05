"""Pictures → sightings."""

from typing import TYPE_CHECKING

from birdsight._imports import lazy_exports

if TYPE_CHECKING:
    from birdsight.perception.appearance import colour_distance, colours, describe
    from birdsight.perception.detector import Detector, InputSize, choose_input_size, find_people, resized
    from birdsight.perception.embedding import Embedder
    from birdsight.perception.motion import (
        STILL,
        TICKING_RATE_HZ,
        TICKING_S,
        UNKNOWN,
        Change,
        Flow,
        Patch,
        ticking_patches,
    )
    from birdsight.perception.observer import (
        FLOW_GAP_S,
        SAME_FRAME_S,
        Describe,
        Noticed,
        Seen,
        crops,
        noticed,
        observe,
        pictures_with_boxes,
    )
    from birdsight.perception.pose import PoseModel
    from birdsight.perception.runtime.checkpoint import (
        IMAGENET_MEAN,
        IMAGENET_SPREAD,
        cached,
        find_checkpoint,
        find_weights,
    )
    from birdsight.perception.runtime.conversion import CALIBRATION_PICTURES, calibration_pictures, quantised, traced
    from birdsight.perception.runtime.modules import load_module
    from birdsight.perception.runtime.running import DEVICE_LOCK, best_device, cpu_workers, torch_device
    from birdsight.perception.sound import SAMPLE_RATE_HZ, onsets, sound_clocks
else:
    __getattr__, __dir__ = lazy_exports(__name__)
