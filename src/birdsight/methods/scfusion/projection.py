"""The sparse projection from a camera's features to the floor, and its density weights: Eq. 2 to 5.

Eq. 3 is read as sending each feature pixel along its ray, through the lens's distortion, into one cell. Here that is
done at several heights, and computed once as a sparse matrix.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.sparse import csr_array

from birdsight.core import Array, Camera
from birdsight.methods.scfusion.model import Design, Grid

BLUR_CELLS, BLUR_REACH_CELLS = 1.0, 2  # the paper's σ, and its 5×5 kernel

Entries = tuple[Array, Array, Array]  # cells, feature pixels, and the share of each pixel in its cell


@dataclass(frozen=True, eq=False)
class Projection:
    table: csr_array  # (cells × heights, pixels × heights)
    mask: Array  # Eq. 4: (rows, columns, heights) whether any feature lands there
    confidence: Array  # Eq. 5, of the same shape: this view's weight in the sum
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
    """Eq. 3. Each pixel goes along its ray into one cell. A cell that gets several takes their mean."""
    width, height = design.feature_size
    places_m = camera.lift(_pixels(camera, width, height * design.rays), height_m)
    down, across = np.nonzero(grid.holds(places_m))
    column, row = np.rint(grid.cells(places_m[down, across])).astype(int).clip(0, (grid.columns - 1, grid.rows - 1)).T
    cell = row * grid.columns + column
    return cell, down // design.rays * width + across, 1 / np.bincount(cell, minlength=1)[cell]


def _dense(camera: Camera, grid: Grid, design: Design, height_m: float) -> Entries:
    """The baseline. Each cell in view mixes the four pixels round its image."""
    size = np.array(design.feature_size)
    places_m = grid.places(np.stack(np.meshgrid(np.arange(grid.columns), np.arange(grid.rows)), -1).reshape(-1, 2))
    shares = camera.project(np.column_stack([places_m, np.full(len(places_m), height_m)])) / camera.image_size
    cell = np.flatnonzero(((shares >= 0) & (shares < 1)).all(axis=1))
    at = shares[cell] * size - 0.5
    corners = np.floor(at) + np.array(list(product((0, 1), repeat=2)))[:, None]
    pixel = corners.clip(0, size - 1).astype(int) @ (1, size[0])
    return np.tile(cell, 4), pixel.ravel(), (1 - np.abs(corners - at)).prod(axis=-1).ravel()
