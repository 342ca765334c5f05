"""Pictures that lie on the map, as PNG files that carry their own place."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, PngImagePlugin

from birdsight.core import Array, InputError
from birdsight.io.files import SIGNATURE, atomic_file
from birdsight.io.formats.parsing import parsing

LONGEST_SIDE_PX = 3000  # enough to read a plan's lettering, and small enough to pass around in a report


@dataclass(frozen=True, eq=False)
class Overlay:
    picture: Array  # (H, W, 4) RGBA
    edge_m: Array  # (2, 2) where its lower left and lower right corners lie


def read_plan(source: Path | BinaryIO, name: str) -> Array:
    """(H, W, 4) a floor plan's picture, upright, on white, and without its file's metadata."""
    try:
        with Image.open(source) as image:
            plan = ImageOps.exif_transpose(image).convert("RGBA")
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{name} cannot be read as a picture. Save the plan as PNG or JPEG.") from error
    plan.thumbnail((LONGEST_SIDE_PX, LONGEST_SIDE_PX))
    return np.asarray(Image.alpha_composite(Image.new("RGBA", plan.size, "white"), plan))


def read_overlay(path: Path) -> tuple[Overlay, dict[str, list[list[float]]]]:
    """With the landmarks of the map that it was laid on."""
    with parsing(path, "a picture of the floor"), Image.open(path) as image:
        about = json.loads(image.info["birdsight"])
        return Overlay(np.asarray(image.convert("RGBA")), np.array(about["edge_m"], float)), about["landmarks"]


def write_overlay(overlay: Overlay, landmarks: Mapping[str, list[list[float]]], path: Path) -> None:
    notes = PngImagePlugin.PngInfo()
    about = {"origin": SIGNATURE, "edge_m": overlay.edge_m.tolist(), "landmarks": landmarks}
    notes.add_text("birdsight", json.dumps(about))
    with atomic_file(path) as staged:
        Image.fromarray(overlay.picture).save(staged, "PNG", pnginfo=notes, compress_level=3)
