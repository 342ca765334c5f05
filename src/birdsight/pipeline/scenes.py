"""Scenes with truth: saving simulated ones, and scoring runs against any."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import shapely

from birdsight import evaluation, io
from birdsight.core import Array, InputError, Rig, Sightings, Tracks
from birdsight.progress import progress_bar
from birdsight.settings import Moment
from birdsight.store import FinishedRun

if TYPE_CHECKING:
    from birdsight.simulation import Day, Scene, Shop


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


def save_shop(shop: "Shop", folder: io.PathLike, *, progress: bool = False) -> None:
    """A few minutes are in memory at a time. Each day's sightings get a file of their own."""
    from PIL import Image

    from birdsight.simulation import DOOR_LINE, ROLES, STRETCH_S, ZONES_M, floor_plan

    shapes = {name: shapely.box(*box_m) for name, box_m in ZONES_M.items()} | {"door": shapely.LineString(DOOR_LINE)}
    x_m, y_m = np.array([camera.stays()[0][2][:2, 3] for camera in shop.rig.cameras]).T
    with (
        io.writing_shop(folder, ZONES_M["shop"]) as staging,
        progress_bar("Simulating", progress, 3600 * shop.hours) as advance,
    ):
        io.write_rig(shop.rig, staging / "rig.json")
        io.write_drawing(io.Drawing({**shapes}, roles=ROLES), staging / "zones.geojson")
        io.write_table({"camera": np.array(shop.rig.names), "x_m": x_m, "y_m": y_m}, staging / "pins.csv")
        Image.fromarray(floor_plan()).save(staging / "plan.png")
        truths, tracks, stretches = [], list[Tracks](), count(1)

        def filmed(day: "Day") -> Iterator[Sightings]:
            for crowd in day.stretches():
                advance(STRETCH_S * next(stretches))
                tracks.append(day.tracks(crowd))
                yield day.sightings(crowd)

        def true_tracks() -> Iterator[dict[str, Array]]:
            for day in shop.days():
                tracks.clear()
                pieces = filmed(day)
                io.write_sightings(next(pieces), staging / "sightings" / f"{day.date}.parquet", pieces)
                truths.append(day.truth())
                yield _rounded(dict(islice(Tracks.concatenate(tracks).to_columns().items(), 6)))

        io.write_pieces(true_tracks(), staging / "truth.csv")
        for name, table in truths[0].items():
            columns = {key: np.concatenate([each[name][key] for each in truths]) for key in table}
            io.write_table(_rounded(columns), staging / "truth" / f"{name}.csv")


def _rounded(columns: dict[str, Array]) -> dict[str, Array]:
    return {name: each.round(3) if each.dtype.kind == "f" else each for name, each in columns.items()}


def score_run(
    scene: io.PathLike,
    run: io.PathLike,
    *,
    start: Moment = None,
    end: Moment = None,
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
    start_s, end_s = FinishedRun(run).chosen_s(start, end)
    span_s = true.score_from_s if start is None else start_s, end_s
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
