"""Files in and out. Footage is in `io.footage`, apart, because its libraries are slow to import."""

from birdsight.io.files import PathLike, check_writable, whole_files, write_text
from birdsight.io.odometry import read_odometry
from birdsight.io.rigs import read_rig, write_rig
from birdsight.io.scenes import SceneTruth, read_scene, write_scene
from birdsight.io.sightings import read_sightings, write_sightings
from birdsight.io.tracks import holds_points, read_points, read_tracks, write_camera_paths, write_tracks
from birdsight.io.video_writer import write_video

__all__ = [
    "PathLike",
    "SceneTruth",
    "check_writable",
    "holds_points",
    "read_odometry",
    "read_points",
    "read_rig",
    "read_scene",
    "read_sightings",
    "read_tracks",
    "whole_files",
    "write_camera_paths",
    "write_rig",
    "write_scene",
    "write_sightings",
    "write_text",
    "write_tracks",
    "write_video",
]
