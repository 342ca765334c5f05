"""The samples of a training, held in memory as pictures or as the frozen trunk's features, and their augmentation.

Copy-paste augmentation lays one instant's people over another's, here in feature space and by depth. A short recording
has few crowds and close pairs, and those are what is hard.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import avg_pool2d

from birdsight.core import Array, Camera, InputError, Rig
from birdsight.methods.scfusion.labels import (
    NEAREST_FRAME_S,
    LabelledFootage,
    Labels,
    diverse_subset,
    weighted_by_detections,
)
from birdsight.methods.scfusion.model import LONGEST_STEP_S, MOST_CELLS, STRIDE_PX, Design, Grid, Learnt, resized
from birdsight.methods.scfusion.network import Trunk
from birdsight.methods.scfusion.peaks import boxes_in_view
from birdsight.progress import progress_bar
from birdsight.viewer import Playback

FEATURE_BUDGET, PICTURE_BUDGET = 1.2e9, 12e9  # bytes: a laptop's share, and a GPU machine's
MOST_FROZEN_INSTANTS = 480  # the default steps see each of these about five times, alone or overlaid
MOST_STILLS = 32  # for each camera's median picture
SEEK_S = 12.0  # shorter gaps are decoded through: a seek lands on a key frame, which may be as far back
BLOCKS, HELD_OUT_BLOCKS = 20, (8, 16)  # a tenth, in whole stretches: an instant's neighbours would give it away
GAIN_SPREAD, TINT_SPREAD = 0.15, 0.03  # of the light, as logarithms
CLOSEST_M = 0.38  # two people who brush past each other
BOX_MARGIN = (0.1, 0.08)  # of a box's width and height, for swinging arms and tall people
TRIES = 20  # to find an instant whose people stand elsewhere


@dataclass(frozen=True, eq=False)
class Sample:
    labels: Labels
    cameras: tuple[int, ...]  # those that have a picture
    inputs: tuple[Tensor, ...]  # their pictures, or the three stages in half precision
    before: "Sample | None"


@dataclass(frozen=True, eq=False)
class Dataset:
    """All that is read from the footage. Networks whose design has the same input size can share it."""

    rig: Rig
    grid: Grid
    trunk: Trunk
    training: list[Sample]
    held_out: list[Sample]  # empty if there are too few
    backgrounds: Array

    @property
    def learnt(self) -> Learnt:
        pairs = [(each.labels.id, each.before.labels.id) for each in self.training if each.before]
        return Learnt(
            history=bool(pairs),
            motion=any(np.isin(now[now >= 0], then).any() for now, then in pairs),
            heading=any(np.isfinite(each.labels.heading_deg).any() for each in self.training),
        )


def read_dataset(
    source: LabelledFootage, design: Design, trunk: Trunk, frozen: bool, device: str, progress: bool
) -> Dataset:
    cameras, grid = source.rig.placed, Grid.over(source.area_m, design.cell_m)
    if not 0 < grid.rows * grid.columns <= MOST_CELLS:
        raise InputError(f"The floor has {grid.columns}×{grid.rows} cells. A scene model takes {MOST_CELLS:,}.")
    pixels = len(cameras) * math.prod(design.feature_size)
    feature_bytes, picture_bytes = pixels * 2 * (1 + 1 / 2 + 1 / 4) * design.trunk_width, pixels * 3 * STRIDE_PX**2
    most = min(FEATURE_BUDGET / feature_bytes, MOST_FROZEN_INSTANTS) if frozen else PICTURE_BUDGET / picture_bytes
    chosen = diverse_subset(source.labels, math.ceil(most))
    if source.sightings:
        chosen = weighted_by_detections(chosen, source.sightings, cameras)
    samples: list[Sample] = []
    stills, rng = [list[Array]() for _ in cameras], np.random.default_rng(0)
    for labels, pictures in _pictures(source, chosen, design.input_size, progress):
        for index, picture in pictures.items():
            if not stills[index] or len(samples) % (1 + len(chosen) // MOST_STILLS) == 0:
                stills[index].append(picture)
        inputs: tuple[Tensor, ...] = (torch.tensor(np.array(list(pictures.values()))),)
        if frozen:
            with torch.no_grad():
                inputs = tuple(stage.half() for stage in trunk.to(device)(colour_jitter(inputs[0].to(device), rng)))
        last = samples[-1] if samples else None
        follows = last and last.cameras == tuple(pictures) and labels.time_s - last.labels.time_s <= LONGEST_STEP_S
        samples.append(Sample(labels, tuple(pictures), inputs, last if follows else None))
    if not all(stills):
        blind = cameras[list(map(len, stills)).index(0)]
        raise InputError(f"The footage of camera {blind.name} has no frame at any labelled instant.")
    held = np.isin(np.arange(len(samples)) * BLOCKS // len(samples), HELD_OUT_BLOCKS) & (len(samples) >= BLOCKS)
    backgrounds = np.array([np.median(own, axis=0).astype(np.uint8) for own in stills])
    return Dataset(source.rig, grid, trunk, list(compress(samples, ~held)), list(compress(samples, held)), backgrounds)


def _pictures(
    source: LabelledFootage, chosen: Sequence[Labels], size: tuple[int, int], progress: bool
) -> Iterator[tuple[Labels, dict[int, Array]]]:
    """Each camera's nearest picture, by its index among the placed ones."""
    playbacks = [Playback(camera, source.footage[camera.name], math.inf, SEEK_S) for camera in source.rig.placed]
    with progress_bar("Reading footage", progress, len(chosen)) as advance:
        for done, labels in enumerate(chosen):
            advance(done)
            frames = enumerate(each.at(labels.time_s, NEAREST_FRAME_S) for each in playbacks)
            if pictures := {index: resized(frame[1], size) for index, frame in frames if frame}:
                yield labels, pictures


def colour_jitter(pictures: Tensor, rng: Generator) -> Tensor:
    """Each camera's picture in other light."""
    gain = rng.normal(0, GAIN_SPREAD, (len(pictures), 1, 1, 1)) + rng.normal(0, TINT_SPREAD, (len(pictures), 1, 1, 3))
    return (pictures * torch.tensor(np.exp(gain), dtype=torch.float32, device=pictures.device)).clamp(0, 255).byte()


def copy_paste(sample: Sample, others: Sequence[Sample], cameras: Sequence[Camera], rng: Generator) -> Sample:
    """With the people of another sample, if one is found whose people stand elsewhere. Both hold the trunk's stages."""
    for index in rng.integers(len(others), size=TRIES):
        other = others[index]
        apart_m = np.linalg.norm(sample.labels.xy_m[:, None] - other.labels.xy_m, axis=2).min(initial=np.inf)
        if other.cameras == sample.cameras and len(other.labels.id) and apart_m > CLOSEST_M:
            before = sample.before and other.before and _overlaid(sample.before, other.before, cameras)
            return replace(_overlaid(sample, other, cameras), before=before)
    return sample


def _overlaid(under: Sample, over: Sample, cameras: Sequence[Camera]) -> Sample:
    """In each picture, a pixel comes from the instant whose person is nearer there."""
    shape = tuple(under.inputs[0].shape[2:])
    over_m, under_m = (
        np.array([_range_m(cameras[at], each.labels.xy_m, shape) for at in each.cameras]) for each in (over, under)
    )
    share = torch.tensor((over_m < under_m)[:, None], dtype=torch.float32, device=under.inputs[0].device)
    stages = enumerate(zip(under.inputs, over.inputs, strict=True))
    mixed = tuple(torch.lerp(low, top, avg_pool2d(share, 2**stage).to(low.dtype)) for stage, (low, top) in stages)
    one, other = under.labels, over.labels
    labels = Labels(
        one.time_s,
        np.vstack([one.xy_m, other.xy_m]),
        np.append(2 * one.id, np.where(other.id < 0, -1, 2 * other.id + 1)),  # somebody may be there twice
        np.append(one.heading_deg, other.heading_deg),
        np.append(one.weight, other.weight),
        one.doubtful_m,
    )
    return Sample(labels, under.cameras, mixed, None)


def _range_m(camera: Camera, xy_m: Array, shape: tuple[int, ...]) -> Array:
    """For each of so many rows and columns of the picture, how far away its person is, or infinity."""
    assert camera.world_from_camera is not None
    (who, boxes, _), result = boxes_in_view(camera, xy_m), np.full(shape, np.inf)
    margin = (boxes[:, 2:] - boxes[:, :2]) * BOX_MARGIN
    corners = (boxes + np.hstack([-margin, margin])) * np.tile(np.divide(shape[::-1], camera.image_size), 2)
    ranges_m = np.linalg.norm(xy_m[who] - camera.world_from_camera[:2, 3], axis=1)
    for (left, top, right, bottom), range_m in zip(np.rint(corners).astype(int).clip(0), ranges_m, strict=True):
        result[top:bottom, left:right] = np.minimum(result[top:bottom, left:right], range_m)
    return result
