"""Scores of a run against a scene's truth."""

from birdsight.evaluation.cameras import CameraError, camera_errors, score_rig
from birdsight.evaluation.people import score_headings, score_tracks

__all__ = ["CameraError", "camera_errors", "score_headings", "score_rig", "score_tracks"]
