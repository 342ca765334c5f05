"""A scene's folder: its truth, and what its cameras saw."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from birdsight.core import Array, InputError, Rig, Sightings, Tracks
from birdsight.io.documents import Document, read_document, write_document
from birdsight.io.files import SIGNATURE, PathLike, atomic_files, check_writable, is_own
from birdsight.io.rigs import read_rig, write_rig
from birdsight.io.sightings import read_ids, write_sightings
from birdsight.io.tables import open_table, write_table
from birdsight.io.tracks import read_camera_paths, read_points, read_tracks, write_camera_paths, write_odometry

TABLES = ("rig.json", "truth.csv", "headings.csv", "detections.csv", "cameras.csv", "odometry.csv")
SHOP_FILES = ("sightings", "truth", "zones.geojson", "pins.csv", "plan.png")


class SceneFile(Document):
    origin: str = ""
    area_m: tuple[float, float, float, float]
    score_from_s: float = 0.0
    positions: str | None = None


@dataclass(frozen=True, eq=False)
class SceneTruth:
    truth: Tracks
    positions: tuple[Array, Array] | None  # denser times and places, for the detection scores
    rig: Rig | None
    area_m: tuple[float, float, float, float]
    score_from_s: float


def read_scene(folder: PathLike) -> SceneTruth:
    folder = Path(folder)
    about = read_document(folder / "scene.json", SceneFile, "a scene's description")
    rig = read_rig(folder / "rig.json") if (folder / "rig.json").exists() else None
    if rig and (folder / "cameras.csv").exists() and not any(camera.moves for camera in rig.cameras):
        rig = read_camera_paths(rig, folder / "cameras.csv")
    return SceneTruth(
        truth=_with_headings(read_tracks(folder / "truth.csv"), folder / "headings.csv"),
        positions=read_points(folder / about.positions) if about.positions else None,
        rig=rig,
        area_m=about.area_m,
        score_from_s=about.score_from_s,
    )


def write_scene(
    folder: PathLike,
    rig: Rig,
    truth: Tracks,
    sightings: Sightings,
    area_m: Iterable[float],
    videos: Mapping[str, Iterable[tuple[float, Array]]] | None = None,
    labelled: bool = False,
) -> None:
    """`videos` gives each camera's times and RGB pictures. An earlier scene of birdsight's is replaced."""
    folder, videos = Path(folder), videos or {}
    earlier = is_own(folder / "scene.json")
    check_writable([folder / "scene.json", *(folder / "videos" / f"{name}.mp4" for name in videos)])
    if not earlier and (taken := [name for name in TABLES if (folder / name).exists()]):
        raise InputError(f"{folder} holds a {taken[0]} that is no part of a simulated scene. Choose another --out.")
    own = [folder / "cameras.csv", folder / "odometry.csv", *filter(is_own, folder.glob("videos/*.mp4"))]
    with atomic_files(folder) as staging:
        about = {"origin": SIGNATURE, "area_m": tuple(area_m), "score_from_s": 0.0}
        write_document(SceneFile.model_validate(about), staging / "scene.json")
        write_rig(rig, staging / "rig.json")
        people, places = {"time_s": truth.time_s, "id": truth.id}, truth.xy_m.round(4)
        write_table(people | {"x_m": places[:, 0], "y_m": places[:, 1]}, staging / "truth.csv")
        headings, known = people | {"heading_deg": truth.heading_deg.round(2)}, ~np.isnan(truth.heading_deg)
        write_table({name: column[known] for name, column in headings.items()}, staging / "headings.csv")
        rounded = replace(sightings, boxes=sightings.boxes.round(2), score=sightings.score.round(4), odometry=None)
        if sightings.odometry is not None:
            write_odometry(sightings, staging / "odometry.csv")
        write_sightings(rounded if labelled else replace(rounded, person_id=None), staging / "detections.csv")
        if any(camera.moves for camera in rig.cameras):
            write_camera_paths(rig, np.unique(truth.time_s), staging / "cameras.csv")
        for name, frames in videos.items():
            from birdsight.io.footage.video import write_video  # slow to import, and most scenes have none

            write_video(staging / "videos" / f"{name}.mp4", frames)
        for path in own if earlier else ():
            path.unlink(missing_ok=True)


@contextmanager
def writing_shop(folder: PathLike, area_m: Iterable[float]) -> Iterator[Path]:
    """A folder to write the simulated shop in. It takes the place of an earlier scene's files of the same names."""
    folder = Path(folder)
    check_writable([folder / "scene.json"])
    earlier = is_own(folder / "scene.json")
    if not earlier and (taken := [name for name in (*TABLES, *SHOP_FILES) if (folder / name).exists()]):
        raise InputError(f"{folder} holds a {taken[0]} that is no part of a simulated scene. Choose another --out.")
    old = [*(folder / name for name in TABLES), *filter(is_own, folder.glob("sightings/*.parquet"))]
    with atomic_files(folder, {file.relative_to(folder).as_posix(): None for file in old}) as staging:
        write_document(SceneFile.model_validate({"origin": SIGNATURE, "area_m": tuple(area_m)}), staging / "scene.json")
        yield staging


def _with_headings(truth: Tracks, path: Path) -> Tracks:
    if not path.exists():
        return truth
    with open_table(path, ("time_s", "id", "heading_deg")) as table:
        columns, ids = table.numbers(["time_s", "heading_deg"]), read_ids(table)
    known = dict(zip(zip(columns["time_s"].tolist(), ids.tolist(), strict=True), columns["heading_deg"], strict=True))
    keys = zip(truth.time_s.tolist(), truth.id.tolist(), strict=True)
    return replace(truth, heading_deg=np.array([known.get(key, np.nan) for key in keys]))
