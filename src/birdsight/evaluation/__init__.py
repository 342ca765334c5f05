"""Scores of a run against a scene's truth."""

from birdsight.evaluation.cameras import CameraError, camera_errors, score_rig
from birdsight.evaluation.paths import path_errors, score_paths
from birdsight.evaluation.people import score_headings, score_tracks

__all__ = ["CameraError", "camera_errors", "path_errors", "score_headings", "score_paths", "score_rig", "score_tracks"]
