"""A scene model, and its folder of JSON and safetensors."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import model_validator
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from birdsight import io
from birdsight.core import Array, InputError, Rig
from birdsight.io import SIGNATURE, Document, atomic_file, atomic_files, existing_file, read_document, write_document
from birdsight.methods.scfusion.design import Design, Grid

MODEL_FILES = ABOUT, RIG, WEIGHTS, VIEWS = "model.json", "rig.json", "network.safetensors", "views.safetensors"
FORMAT = "birdsight.scene-model"
MOST_CELLS = 1_000_000  # 150 m square in the default cells
LONGEST_STEP_S = 0.6  # an instant longer ago is no use as the previous one, and the present stands in for it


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


def write_arrays(arrays: dict[str, Array], path: Path) -> None:
    with atomic_file(path) as staged:
        staged.write_bytes(save(arrays, {"origin": SIGNATURE}))


def read_arrays(path: Path) -> dict[str, Array]:
    try:
        return load_file(existing_file(path))
    except SafetensorError as error:
        raise InputError(f"{path} is damaged, or is not a safetensors file.") from error
