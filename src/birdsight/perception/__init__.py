"""Pictures → sightings."""

from typing import TYPE_CHECKING

from birdsight._imports import lazy_exports

if TYPE_CHECKING:
    from birdsight.perception.appearance import colour_distance, colours, crops, describe
    from birdsight.perception.audio_sync import SAMPLE_RATE_HZ, audio_offsets, onsets
    from birdsight.perception.detector import (
        MOST_SAMPLES,
        SAMPLE_EVERY_S,
        Detector,
        InputSize,
        choose_input_size,
        find_people,
        resized,
    )
    from birdsight.perception.lines import line_segments
    from birdsight.perception.motion import (
        CLOCK_SEARCH_RATE_HZ,
        CLOCK_SEARCH_S,
        FLOW_GAP_S,
        GatedFrame,
        MotionGate,
        Patch,
        clock_patches,
        is_blank,
    )
    from birdsight.perception.people import (
        SAME_FRAME_S,
        Appearance,
        Detections,
        PersonDetector,
        detect_sequence,
        pictures_with_boxes,
        sightings_of,
        with_sparse_blank,
    )
    from birdsight.perception.pose import PoseModel
    from birdsight.perception.reid import reid_checkpoint
    from birdsight.perception.runtime.checkpoint import (
        IMAGENET_MEAN,
        IMAGENET_SPREAD,
        cached,
        find_checkpoint,
        find_weights,
    )
    from birdsight.perception.runtime.conversion import CALIBRATION_PICTURES, calibration_pictures, quantised, traced
    from birdsight.perception.runtime.inference import (
        DEVICE_LOCK,
        best_device,
        cpu_workers,
        one_thread_each,
        torch_device,
    )
    from birdsight.perception.runtime.modules import load_module
else:
    __getattr__, __dir__ = lazy_exports(__name__)
