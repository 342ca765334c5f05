"""The sizes and switches of the one network, and the floor that it maps.

From a camera's features to the floor (Eq. 2 to 5), as a table that is computed once.
"""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.sparse import csr_array

from birdsight.core import Array, Camera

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


BLUR_CELLS, BLUR_REACH_CELLS = 1.0, 2  # the paper's σ, and its 5×5 kernel

Entries = tuple[Array, Array, Array]  # cells, feature pixels, and the share of each pixel in its cell


@dataclass(frozen=True, eq=False)
class Projection:
    table: csr_array  # (cells × heights, pixels × heights)
    mask: Array  # (rows, columns, heights) whether any feature lands there
    confidence: Array  # the same shape: this view's weight in the sum
    bearings: Array  # (h, w, 2) the way that each feature pixel looks, on the floor

    @classmethod
    def of(cls, camera: Camera, grid: Grid, design: Design) -> "Projection":
        levels, (width, height) = len(design.heights_m), design.feature_size
        parts = [(_sparse if design.sparse else _dense)(camera, grid, design, z_m) for z_m in design.heights_m]
        cell, pixel = (np.concatenate([part[side] * levels + k for k, part in enumerate(parts)]) for side in (0, 1))
        share = np.concatenate([part[2] for part in parts]).astype(np.float32)
        table = csr_array((share, (cell, pixel)), shape=(grid.rows * grid.columns * levels, width * height * levels))
        mask = (np.diff(table.indptr) > 0).reshape(grid.rows, grid.columns, levels)
        confidence = mask.astype(np.float32)
        if design.weighted:
            confidence = gaussian_filter(confidence, BLUR_CELLS, mode="constant", radius=BLUR_REACH_CELLS, axes=(0, 1))
        assert camera.lens is not None and camera.world_from_camera is not None
        rays = camera.lens.rays(_pixels(camera, width, height)) @ camera.world_from_camera[:2, :3].T
        bearings = rays / (np.linalg.norm(rays, axis=-1, keepdims=True) + 1e-9)
        return cls(table, mask, confidence, bearings.astype(np.float32))


def _pixels(camera: Camera, width: int, height: int) -> Array:
    """(height, width, 2) the centres of so many equal parts of the picture."""
    shares = np.meshgrid((np.arange(width) + 0.5) / width, (np.arange(height) + 0.5) / height)
    return np.asarray(np.stack(shares, axis=-1) * camera.image_size)


def _sparse(camera: Camera, grid: Grid, design: Design, height_m: float) -> Entries:
    """Each pixel goes along its ray into one cell. A cell that gets several takes their mean."""
    width, height = design.feature_size
    places_m = camera.lift(_pixels(camera, width, height * design.rays), height_m)
    down, across = np.nonzero(grid.holds(places_m))
    column, row = np.rint(grid.cells(places_m[down, across])).astype(int).clip(0, (grid.columns - 1, grid.rows - 1)).T
    cell = row * grid.columns + column
    return cell, down // design.rays * width + across, 1 / np.bincount(cell, minlength=1)[cell]


def _dense(camera: Camera, grid: Grid, design: Design, height_m: float) -> Entries:
    """Each cell in view mixes the four pixels round its image."""
    size = np.array(design.feature_size)
    places_m = grid.places(np.stack(np.meshgrid(np.arange(grid.columns), np.arange(grid.rows)), -1).reshape(-1, 2))
    shares = camera.project(np.column_stack([places_m, np.full(len(places_m), height_m)])) / camera.image_size
    cell = np.flatnonzero(((shares >= 0) & (shares < 1)).all(axis=1))
    at = shares[cell] * size - 0.5
    corners = np.floor(at) + np.array(list(product((0, 1), repeat=2)))[:, None]
    pixel = corners.clip(0, size - 1).astype(int) @ (1, size[0])
    return np.tile(cell, 4), pixel.ravel(), (1 - np.abs(corners - at)).prod(axis=-1).ravel()
