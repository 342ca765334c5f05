"""Scenes with truth: saving simulated ones, and scoring runs against any."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from birdsight import evaluation, io
from birdsight.core import Array, InputError, Rig
from birdsight.progress import progress_bar

if TYPE_CHECKING:
    from birdsight.simulation import Scene


@dataclass(frozen=True)
class Scores:
    fitted: bool  # whether the run was turned, shifted and scaled onto the truth first
    people: dict[str, float] = field(default_factory=dict)
    facing: dict[str, float] = field(default_factory=dict)
    cameras: dict[str, float] = field(default_factory=dict)

    def flat(self) -> dict[str, float | None]:
        scores = self.people | {f"facing_{name}": score for name, score in self.facing.items()} | self.cameras
        rounded = {name: round(score, 3) if math.isfinite(score) else None for name, score in scores.items()}
        return rounded | {"fitted": self.fitted}


def save_scene(scene: "Scene", folder: io.PathLike, *, videos: bool = False, progress: bool = False) -> None:
    from birdsight import simulation  # slow to import, and scoring needs none

    with progress_bar("Drawing videos", progress and videos, len(scene.sightings.frame_time_s)) as advance:
        drawn = count(1)

        def frames(name: str) -> Iterator[tuple[float, Array]]:
            for frame in simulation.pictures(scene, name):
                advance(next(drawn))
                yield frame

        footage = {name: frames(name) for name in scene.rig.names if videos}
        io.write_scene(
            folder, scene.rig, scene.truth, scene.with_odometry, scene.area_m, footage, scene.scenario.labelled
        )


def score_run(
    scene: io.PathLike,
    run: io.PathLike,
    *,
    start: float | None = None,
    end: float | None = None,
    fit: bool | None = None,
) -> Scores:
    """`run` is a folder with tracks.csv, rig.json or both, or a tracks file."""
    true, run = io.read_scene(scene), Path(run)
    rig = io.read_rig(run / "rig.json") if (run / "rig.json").exists() else None
    cameras = _camera_scores(rig, true.rig, np.unique(true.truth.time_s)) if rig and true.rig else {}
    if cameras and not (run / "tracks.csv").exists():
        return Scores(False, cameras=cameras)
    tracks = io.read_tracks(run / "tracks.csv" if run.is_dir() else run)
    rigs = (rig, true.rig) if rig and true.rig else None
    if fit and not rigs:
        raise InputError(f"--fit needs a rig.json in both {scene} and {run}.")
    rigs = rigs if rigs and (not _share_a_frame(*rigs) if fit is None else fit) else None
    span_s = true.score_from_s if start is None else start, math.inf if end is None else end
    people = evaluation.score_tracks(
        tracks, true.truth, area_m=true.area_m, span_s=span_s, positions=true.positions, fit=rigs
    )
    return Scores(bool(rigs), people, evaluation.score_headings(tracks, true.truth, span_s=span_s, fit=rigs), cameras)


def _camera_scores(found: Rig, true: Rig, times_s: Array) -> dict[str, float]:
    if any(camera.travels for camera in true.cameras):
        return evaluation.score_paths(found, true, times_s)
    return evaluation.score_rig(found, true)


def _share_a_frame(found: Rig, true: Rig) -> bool:
    """Only a pose that was given can equal the true one."""
    poses = {camera.name: camera.world_from_camera for camera in true.cameras}
    pairs = [(camera.world_from_camera, poses.get(camera.name)) for camera in found.cameras]
    return any(own is not None and other is not None and np.allclose(own, other, atol=1e-4) for own, other in pairs)
