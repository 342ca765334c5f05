"""Scores of a run against a scene's truth."""

from typing import TYPE_CHECKING

from birdsight._imports import lazy_exports

if TYPE_CHECKING:
    from birdsight.evaluation.cameras import CameraError, camera_errors, path_errors, score_paths, score_rig
    from birdsight.evaluation.metrics import DETECTION_GATE_M, closest_pairs
    from birdsight.evaluation.people import score_headings, score_tracks
else:
    __getattr__, __dir__ = lazy_exports(__name__)
