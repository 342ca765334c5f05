"""rig.json: the cameras' intrinsics, extrinsics and clocks, as birdsight writes them and as users type them."""

import re
from dataclasses import asdict
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, model_validator

from birdsight.core import GROUND, Array, Camera, Lens, Level, Link, Mount, Move, Platform, Rig, Scale, Verdict
from birdsight.io.documents import Document, read_document, write_document
from birdsight.io.files import SIGNATURE, PathLike
from birdsight.io.names import (
    DISTORTION_TERMS,
    FARTHEST_PLACE_M,
    LATEST_TIME_S,
    LEVEL_NAME,
    LEVEL_RULE,
    LONGEST_NAME,
    LONGEST_SIDE_PX,
    TYPED_ROTATION_ERROR,
    repeated,
    tidy_name,
)

VERSION = 1
OTHER_DISTORTION = re.compile(r"[kp]\d|d|dist(?!ortion$).*", re.IGNORECASE)  # as other programs name it
EXACT_ROTATION_ERROR = 1e-6  # what float32 leaves; a rotation this good is kept as it is
MOST_DRIFT_PPM = 500_000  # room for a video that states a wrong frame rate


def _four_rows(rows: list[list[float]]) -> list[list[float]]:
    if len(rows) not in (3, 4) or any(len(row) != 4 for row in rows):
        raise ValueError("it must be 4 rows of 4 numbers")
    return [*rows, [0.0, 0.0, 0.0, 1.0]][:4]


def _checked_poses(poses: Array) -> Array:
    """(N, 4, 4), with rounded rotations made exact. All at once, as a robot has thousands."""
    if np.abs(poses[:, 3] - (0, 0, 0, 1)).max() > EXACT_ROTATION_ERROR:
        raise ValueError("world_from_camera's last row must be 0, 0, 0, 1. If it is written by columns, transpose it")
    if np.abs(poses).max() > FARTHEST_PLACE_M:
        raise ValueError(f"world_from_camera is more than {FARTHEST_PLACE_M:,.0f} m from the origin")
    left, stretches, right = np.linalg.svd(poses[:, :3, :3])
    errors = np.abs(stretches - 1).max(axis=1)
    if errors.max() > TYPED_ROTATION_ERROR:
        raise ValueError("world_from_camera's upper left 3×3 is not a rotation. It must hold no scale and no lens")
    if np.linalg.det(poses[:, :3, :3]).min() < 0:
        raise ValueError(
            "world_from_camera is mirrored, as in a left-handed world. The world must be right-handed with z up, "
            "and a camera has x right, y down and z forward: negate one world axis, such as the second row"
        )
    rounded = errors > EXACT_ROTATION_ERROR
    poses[rounded, :3, :3], poses[:, 3] = left[rounded] @ right[rounded], (0, 0, 0, 1)
    return poses


def _in_order(corrections: tuple[tuple[float, float], ...]) -> tuple[tuple[float, float], ...]:
    if corrections and (np.diff(np.cumsum(corrections, axis=1), axis=0) <= 0).any():
        raise ValueError("its times must rise, and still rise once they are corrected")
    return corrections


Pose = Annotated[list[list[float]], AfterValidator(_four_rows)]
Side = Annotated[int, Field(gt=0, le=LONGEST_SIDE_PX)]
Seconds = Annotated[float, Field(ge=-LATEST_TIME_S, le=LATEST_TIME_S)]


class LensEntry(Document):
    model: Annotated[Literal["pinhole", "fisheye"], BeforeValidator(lambda name: str(name).strip().lower())] = "pinhole"
    fx: PositiveFloat
    fy: PositiveFloat
    cx: float
    cy: float
    distortion: tuple[float, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _refuse_loose_terms(cls, content: object) -> object:
        if isinstance(content, dict) and "distortion" not in content:
            for key in filter(OTHER_DISTORTION.fullmatch, content):
                raise ValueError(f"it has a key {key}, where birdsight reads the list distortion")
        return content

    @model_validator(mode="after")
    def _pad_distortion(self) -> Self:
        terms = DISTORTION_TERMS[self.model]
        if any(self.distortion[terms:]):
            raise ValueError(f"a {self.model} lens has at most {terms} distortion terms")
        self.distortion = (*self.distortion, *[0.0] * terms)[:terms]
        return self


class MountEntry(Document):
    height_m: PositiveFloat
    pitch_deg: float = Field(ge=-90, le=90)
    roll_deg: float = 0.0


class MoveEntry(Document):
    time_s: Seconds
    world_from_camera: Pose | None
    position_m: float | None = None
    heading_deg: float | None = None


class CameraEntry(Document):
    name: Annotated[str, Field(min_length=1, max_length=LONGEST_NAME), AfterValidator(tidy_name)]
    image_size: tuple[Side, Side]
    lens: LensEntry | None = None
    world_from_camera: Pose | None = None
    time_offset_s: Seconds = 0.0
    clock_drift_ppm: float = Field(0.0, ge=-MOST_DRIFT_PPM, le=MOST_DRIFT_PPM)
    mount: MountEntry | None = None
    moves: list[MoveEntry] = Field(default_factory=list)
    verdict: Verdict | None = None
    clock_corrections: Annotated[tuple[tuple[Seconds, Seconds], ...], AfterValidator(_in_order)] = ()
    group: Annotated[str, Field(max_length=LONGEST_NAME)] = ""
    level: Level = GROUND

    @model_validator(mode="after")
    def _check_poses(self) -> Self:
        entries: list[CameraEntry | MoveEntry] = [self, *self.moves]
        if given := [entry.world_from_camera for entry in entries if entry.world_from_camera]:
            for rows, checked in zip(given, _checked_poses(np.array(given)).tolist(), strict=True):
                rows[:] = checked
        return self


class RigFile(Document):
    format: Literal["birdsight.rig"] = "birdsight.rig"
    version: int = VERSION
    origin: str = ""
    scale: Scale = Scale()
    origin_deg: tuple[Annotated[float, Field(ge=-90, le=90)], float] | None = None
    cameras: list[CameraEntry] = Field(min_length=1)
    links: tuple[Link, ...] = ()
    platforms: tuple[Platform, ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.version > VERSION:
            raise ValueError("it comes from a later birdsight. Upgrade to read it")
        if any(len(platform.corners_m) < 3 for platform in self.platforms):
            raise ValueError("a platform needs at least 3 corners")
        levels = {camera.level for camera in self.cameras} - {GROUND}
        if not all(LEVEL_NAME.fullmatch(level.name) for level in levels):
            raise ValueError(LEVEL_RULE)
        if twice := repeated(level.name for level in levels):
            raise ValueError(f"level {twice[0]} has more than one height")
        if twice := repeated(camera.name for camera in self.cameras):
            raise ValueError(f"more than one camera is named {', '.join(sorted(twice))}")
        return self


def read_rig(path: PathLike) -> Rig:
    return rig_from(read_document(path, RigFile, "a rig"))


def write_rig(rig: Rig, path: PathLike) -> None:
    write_document(rig_document(rig), path)


def rig_from(file: RigFile) -> Rig:
    return Rig(tuple(_camera(entry) for entry in file.cameras), file.links, file.scale, file.origin_deg, file.platforms)


def rig_document(rig: Rig) -> RigFile:
    heading = {"format": "birdsight.rig", "version": VERSION, "origin": SIGNATURE}
    content = {"scale": rig.scale, "cameras": [_entry(camera) for camera in rig.cameras], "links": rig.links}
    if_any = {key: value for key in ("origin_deg", "platforms") if (value := getattr(rig, key))}
    return RigFile.model_validate(heading | if_any | content)


def _camera(entry: CameraEntry) -> Camera:
    return Camera(
        name=entry.name,
        image_size=entry.image_size,
        lens=Lens(**dict(entry.lens)) if entry.lens else None,
        world_from_camera=_matrix(entry.world_from_camera),
        time_offset_s=entry.time_offset_s,
        clock_drift_ppm=entry.clock_drift_ppm,
        mount=Mount(**dict(entry.mount)) if entry.mount else None,
        moves=tuple(
            Move(move.time_s, _matrix(move.world_from_camera), move.position_m, move.heading_deg)
            for move in sorted(entry.moves, key=lambda move: move.time_s)
        ),
        verdict=entry.verdict,
        clock_corrections=entry.clock_corrections,
        group=entry.group,
        level=entry.level,
    )


def _entry(camera: Camera) -> dict[str, object]:
    always = {
        "name": camera.name,
        "image_size": [int(side) for side in camera.image_size],
        "lens": asdict(camera.lens) if camera.lens else None,
        "world_from_camera": _rows(camera.world_from_camera),
        "time_offset_s": camera.time_offset_s,
    }
    if_any = {
        "clock_drift_ppm": camera.clock_drift_ppm,
        "clock_corrections": camera.clock_corrections,
        "mount": asdict(camera.mount) if camera.mount else None,
        "moves": [_move_entry(move) for move in camera.moves],
        "verdict": asdict(camera.verdict) if camera.verdict else None,
        "group": camera.group,
        "level": camera.level.name and asdict(camera.level),
    }
    return always | {key: value for key, value in if_any.items() if value}


def _move_entry(move: Move) -> dict[str, object]:
    bounds = {} if move.position_m is None else {"position_m": move.position_m, "heading_deg": move.heading_deg}
    return {"time_s": move.time_s, "world_from_camera": _rows(move.world_from_camera), **bounds}


def _matrix(rows: list[list[float]] | None) -> Array | None:
    return None if rows is None else np.array(rows)


def _rows(pose: Array | None) -> object:
    return None if pose is None else pose.tolist()
