"""A scene model: the network's sizes, the floor's grid, and the folder of JSON and safetensors that holds them."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from pydantic import model_validator

from birdsight import io
from birdsight.core import Array, InputError, Rig
from birdsight.io import SIGNATURE, Document, atomic_files, read_document, write_document
from birdsight.training import read_arrays, write_arrays

MODEL_FILES = ABOUT, RIG, WEIGHTS, VIEWS = "model.json", "rig.json", "network.safetensors", "views.safetensors"
FORMAT = "birdsight.scene-model"
MOST_CELLS = 1_000_000  # 150 m square in the default cells
LONGEST_STEP_S = 0.6  # an instant longer ago is no use as the previous one, and the present stands in for it
STRIDE_PX = 4  # of the encoder's features
CENTRE, OFFSET, MOTION, FACING, OUTPUTS = 0, slice(1, 3), slice(3, 5), slice(5, 7), 7  # the decoder's channels


@dataclass(frozen=True)
class Design:
    input_size: tuple[int, int] = (192, 160)  # width and height, multiples of 16
    trunk_width: int = 64  # of the ResNet's first stage
    neck_width: int = 32
    heights_m: tuple[float, ...] = (0.0, 0.4, 0.8, 1.2)  # small pictures show too little of the feet alone
    channels: int = 8  # for each height
    rays: int = 3  # down each feature pixel: one would leave a small picture's far rows a metre apart
    cell_m: float = 0.15
    decoder_width: int = 24
    sparse: bool = True  # else the dense bilinear baseline
    weighted: bool = True  # by density
    threshold: float = 0.35  # a peak this high is as likely somebody as not
    last_blocks: int = 1  # of the two in the ResNet's third stage. The second is a sixth of the time, for no gain

    @property
    def feature_size(self) -> tuple[int, int]:
        return self.input_size[0] // STRIDE_PX, self.input_size[1] // STRIDE_PX


PUBLISHED = Design((1280, 720), 64, 128, (0.0,), 128, 1, cell_m=0.1, decoder_width=128, threshold=0.5, last_blocks=2)


@dataclass(frozen=True)
class Grid:
    """Square cells on the floor. Rows run along y, and columns along x."""

    corner_m: tuple[float, float]
    cell_m: float
    rows: int
    columns: int

    @classmethod
    def over(cls, area_m: tuple[float, ...], cell_m: float) -> "Grid":
        x0, y0, x1, y1 = area_m
        return cls((x0, y0), cell_m, math.ceil((y1 - y0) / cell_m), math.ceil((x1 - x0) / cell_m))

    def cells(self, xy_m: Array) -> Array:
        """(..., 2) column and row, with fractions: a cell's centre is whole."""
        return np.asarray((xy_m - self.corner_m) / self.cell_m - 0.5)

    def places(self, cells: Array) -> Array:
        return np.asarray((cells + 0.5) * self.cell_m + self.corner_m)

    def holds(self, xy_m: Array, margin_m: float = 0.0) -> Array:
        inside_m, sides_m = xy_m - self.corner_m, self.cell_m * np.array([self.columns, self.rows])
        return np.asarray(((inside_m >= margin_m) & (inside_m < sides_m - margin_m)).all(axis=-1))


@dataclass(frozen=True)
class Learnt:
    """What the labels could teach."""

    history: bool  # some instants closely followed others
    motion: bool  # and had ids
    heading: bool


class ModelFile(Document):
    format: Literal["birdsight.scene-model"]
    version: Literal[1]
    origin: str
    design: Design
    grid: Grid
    learnt: Learnt

    @model_validator(mode="after")
    def _check_sizes(self) -> "ModelFile":
        grid, design = self.grid, self.design
        positive = min(grid.rows, grid.columns, grid.cell_m, design.rays, design.threshold, 1 - design.threshold) > 0
        if not positive or grid.rows * grid.columns > MOST_CELLS:
            raise ValueError("its sizes are out of range")
        return self


@dataclass(frozen=True, eq=False)
class SceneModel:
    design: Design
    grid: Grid
    learnt: Learnt
    rig: Rig
    weights: dict[str, Array]
    backgrounds: Array  # (cameras, H, W, 3) each view's median, at the design's size

    @classmethod
    def load(cls, folder: Path) -> "SceneModel":
        about, rig = read_document(folder / ABOUT, ModelFile, "a scene model"), io.read_rig(folder / RIG)
        backgrounds = read_arrays(folder / VIEWS).get("backgrounds")
        if backgrounds is None or backgrounds.shape != (len(rig.placed), *about.design.input_size[::-1], 3):
            raise InputError(f"{folder}: its {RIG}, {ABOUT} and {VIEWS} are not of one model.")
        return cls(about.design, about.grid, about.learnt, rig, read_arrays(folder / WEIGHTS), backgrounds)

    def save(self, folder: Path) -> None:
        heading = {"format": FORMAT, "version": 1, "origin": SIGNATURE}
        own = {"design": self.design, "grid": self.grid, "learnt": self.learnt}
        with atomic_files(folder) as staging:
            write_document(ModelFile.model_validate(heading | own), staging / ABOUT)
            io.write_rig(self.rig, staging / RIG)
            write_arrays(self.weights, staging / WEIGHTS)
            write_arrays({"backgrounds": self.backgrounds}, staging / VIEWS)


def is_scene_model(folder: Path) -> bool:
    try:
        return bool(json.loads((folder / ABOUT).read_bytes())["format"] == FORMAT)
    except (OSError, ValueError, KeyError, TypeError):
        return False


def resized(picture: Array, size: tuple[int, int]) -> Array:
    while picture.shape[1] >= 2 * size[0] and picture.shape[0] >= 2 * size[1]:  # halving is the quick way to average
        picture = cv2.resize(picture, (picture.shape[1] // 2, picture.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(picture, size, interpolation=cv2.INTER_LINEAR)
