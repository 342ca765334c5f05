"""The steps of training, one instant each.

Labelled instants, held in memory as pictures or as the frozen trunk's features.
Two instants laid over each other. A short recording has few crowds and close pairs, and those are what is hard.
Eq. 9 to 11, and the losses of the other heads.
A network against labels that it did not learn from, and its second opinion on those that it did.
A training's state, to resume from, and the plot of its losses.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, logsigmoid

from birdsight.core import Array, Camera, InputError, Rig
from birdsight.evaluation import DETECTION_GATE_M, closest_pairs
from birdsight.io import SIGNATURE, atomic_file
from birdsight.methods.scfusion.design import CENTRE, FACING, MOTION, OFFSET, Design, Grid, Projection
from birdsight.methods.scfusion.labels import Labels
from birdsight.methods.scfusion.model import LONGEST_STEP_S, Learnt, read_arrays, write_arrays
from birdsight.methods.scfusion.network import Projector, SCFusion, Trunk, fused, mixed_precision
from birdsight.methods.scfusion.peaks import AROUND, boxes_in_view, find_peaks
from birdsight.settings import DEFAULT_SCENE_STEPS

GAIN_SPREAD, TINT_SPREAD = 0.15, 0.03  # of the light, as logarithms
MOST_STILLS = 32
BLOCKS, HELD_OUT_BLOCKS = 20, (8, 16)  # whole stretches: an instant's neighbours would give it away


@dataclass(frozen=True, eq=False)
class Lesson:
    labels: Labels
    cameras: tuple[int, ...]  # those that have a picture
    seen: tuple[Tensor, ...]  # their pictures, or the three stages in half precision
    before: "Lesson | None"


def bytes_per_picture(design: Design, frozen: bool) -> int:
    width, height = design.feature_size
    return round(width * height * (2 * 1.75 * design.trunk_width if frozen else 3 * 16))


def relit(pictures: Tensor, rng: Generator) -> Tensor:
    """Each camera's picture in other light."""
    gain = rng.normal(0, GAIN_SPREAD, (len(pictures), 1, 1, 1)) + rng.normal(0, TINT_SPREAD, (len(pictures), 1, 1, 3))
    return (pictures * torch.tensor(np.exp(gain), dtype=torch.float32, device=pictures.device)).clamp(0, 255).byte()


def gather_lessons(
    instants: Iterable[tuple[Labels, Mapping[int, Array]]], count: int, frozen: Trunk | None, device: str
) -> tuple[list[Lesson], dict[int, Array]]:
    """From about `count` instants' pictures at the design's size. Also gives each camera's median picture."""
    lessons: list[Lesson] = []
    stills: dict[int, list[Array]] = {}
    rng = np.random.default_rng(0)
    for labels, pictures in instants:
        for camera, picture in pictures.items():
            if camera not in stills or len(lessons) % (1 + count // MOST_STILLS) == 0:
                stills.setdefault(camera, []).append(picture)
        seen: tuple[Tensor, ...] = (torch.tensor(np.array(list(pictures.values()))),)
        if frozen is not None:
            with torch.no_grad():
                seen = tuple(stage.half() for stage in frozen(relit(seen[0].to(device), rng)))
        last = lessons[-1] if lessons else None
        follows = last and last.cameras == tuple(pictures) and labels.time_s - last.labels.time_s <= LONGEST_STEP_S
        lessons.append(Lesson(labels, tuple(pictures), seen, last if follows else None))
    return lessons, {camera: np.median(own, axis=0).astype(np.uint8) for camera, own in stills.items()}


def split(lessons: Sequence[Lesson]) -> tuple[list[Lesson], list[Lesson]]:
    """Those to learn from, and a tenth to hold out. Too few are all learnt from."""
    held = np.isin(np.arange(len(lessons)) * BLOCKS // len(lessons), HELD_OUT_BLOCKS) & (len(lessons) >= BLOCKS)
    return list(compress(lessons, ~held)), list(compress(lessons, held))


def teachable(lessons: Sequence[Lesson]) -> Learnt:
    pairs = [(each.labels.id, each.before.labels.id) for each in lessons if each.before]
    return Learnt(
        history=bool(pairs),
        motion=any(np.isin(now[now >= 0], then).any() for now, then in pairs),
        heading=any(np.isfinite(each.labels.heading_deg).any() for each in lessons),
    )


CLOSEST_M = 0.38  # two people who brush past each other
BOX_MARGIN = (0.1, 0.08)  # of a box's width and height, for swinging arms and tall people
TRIES = 20


def crowded(lesson: Lesson, others: Sequence[Lesson], cameras: Sequence[Camera], rng: Generator) -> Lesson:
    """With the people of another lesson, if one is found whose people stand elsewhere. Both hold the trunk's stages."""
    for index in rng.integers(len(others), size=TRIES):
        other = others[index]
        apart_m = np.linalg.norm(lesson.labels.xy_m[:, None] - other.labels.xy_m, axis=2).min(initial=np.inf)
        if other.cameras == lesson.cameras and len(other.labels.id) and apart_m > CLOSEST_M:
            before = lesson.before and other.before and _overlaid(lesson.before, other.before, cameras)
            return replace(_overlaid(lesson, other, cameras), before=before)
    return lesson


def _overlaid(under: Lesson, over: Lesson, cameras: Sequence[Camera]) -> Lesson:
    """In each picture, a pixel comes from the instant whose person is nearer there."""
    shape = tuple(under.seen[0].shape[2:])
    over_m, under_m = (
        np.array([_range_m(cameras[at], each.labels.xy_m, shape) for at in each.cameras]) for each in (over, under)
    )
    share = torch.tensor((over_m < under_m)[:, None], dtype=torch.float32, device=under.seen[0].device)
    stages = enumerate(zip(under.seen, over.seen, strict=True))
    seen = tuple(torch.lerp(low.float(), top.float(), avg_pool2d(share, 2**stage)) for stage, (low, top) in stages)
    one, other = under.labels, over.labels
    labels = Labels(
        one.time_s,
        np.vstack([one.xy_m, other.xy_m]),
        np.append(2 * one.id, np.where(other.id < 0, -1, 2 * other.id + 1)),  # somebody may be there twice
        np.append(one.heading_deg, other.heading_deg),
        np.append(one.weight, other.weight),
        one.doubtful_m,
    )
    return Lesson(labels, under.cameras, seen, None)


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


ALPHA, GAMMA = 2, 4
SPREAD_M = 0.2  # of the Gaussian round each person: a body's radius
DOUBT_M = 0.5  # how far off a doubtful place may be
OFFSET_PER_M, MOTION_PER_M, FACING_WEIGHT = 4.0, 2.0, 0.3


@dataclass(frozen=True, eq=False)
class Targets:
    found: Tensor  # (rows, columns) the weight of somebody in this cell
    empty: Tensor  # the weight of nobody, which fades towards each person
    cells: Tensor  # (M, 2) column and row of the cells round each person, in which the other heads learn
    weight: Tensor  # (M,)
    offset: Tensor  # (M, 2) in cells
    motion_m: Tensor  # (M, 2) NaN where unknown
    facing: Tensor  # (M, 2) unit vectors; NaN where unknown

    @classmethod
    def of(cls, labels: Labels, before: Labels | None, grid: Grid, device: str) -> "Targets":
        exact = grid.cells(labels.xy_m)
        centres = np.rint(exact).astype(int)
        near = np.exp(-0.5 * _nearest_m2(centres, grid) / SPREAD_M**2)
        empty = (1 - near) ** GAMMA * (_nearest_m2(grid.cells(labels.left_out_m), grid) > DOUBT_M**2)
        found, cells = np.zeros_like(empty), centres[:, None] + AROUND
        inside = ((cells >= 0) & (cells < (grid.columns, grid.rows))).all(axis=2)
        own = inside[:, len(AROUND) // 2]
        found[centres[own, 1], centres[own, 0]] = labels.weight[own]
        motion_m = np.full_like(exact, np.nan)
        if before is not None:
            now, then = np.nonzero((labels.id[:, None] == before.id) & (before.id >= 0))
            motion_m[now] = before.xy_m[then] - labels.xy_m[now]
        heading = np.radians(labels.heading_deg)
        who, cells, facing = np.nonzero(inside)[0], cells[inside], np.column_stack([np.cos(heading), np.sin(heading)])

        def put(values: Array) -> Tensor:
            return torch.tensor(values, dtype=torch.float32, device=device)

        others = (labels.weight[who] / len(AROUND), exact[who] - cells, motion_m[who], facing[who])
        return cls(put(found), put(empty), put(cells).long(), *map(put, others))


def focal_loss(outputs: Tensor, targets: Targets, valid: Tensor) -> Tensor:
    """Eq. 10 for the fused map, and one term of Eq. 9 for a view's: summed over the valid cells."""
    logits = outputs[CENTRE]
    chance = torch.sigmoid(logits)
    missed = targets.found * (1 - chance) ** ALPHA * logsigmoid(logits)
    false = targets.empty * chance**ALPHA * logsigmoid(-logits)
    return -((missed + false) * valid).sum()


def heads_loss(outputs: Tensor, targets: Targets, cell_m: float) -> Tensor:
    said = outputs[:, targets.cells[:, 1], targets.cells[:, 0]].T
    offset = (said[:, OFFSET] - targets.offset).abs().sum(dim=1) * cell_m
    motion = (said[:, MOTION] - targets.motion_m.nan_to_num()).abs().sum(dim=1) * targets.motion_m[:, 0].isfinite()
    # The von Mises likelihood, so that a long vector means a sure heading.
    sureness = (said[:, FACING].square().sum(dim=1) + 1e-6).sqrt()
    facing = torch.special.i0e(sureness).log() + sureness - (said[:, FACING] * targets.facing.nan_to_num()).sum(dim=1)
    facing = facing * targets.facing[:, 0].isfinite()
    loss: Tensor = (targets.weight * (OFFSET_PER_M * offset + MOTION_PER_M * motion + FACING_WEIGHT * facing)).sum()
    return loss


def _nearest_m2(cells: Array, grid: Grid) -> Array:
    """(rows, columns) the squared distance to the nearest of (N, 2) columns and rows."""
    across, down = (np.arange(grid.columns) - cells[:, :1]) ** 2, (np.arange(grid.rows) - cells[:, 1:]) ** 2
    return np.asarray((down[:, :, None] + across[:, None]).astype(float).min(axis=0, initial=np.inf) * grid.cell_m**2)


DROPPED_CAMERA = 0.4  # the share of steps that lack one, so that the model can do without
CROWDED = 0.6  # the share of a frozen trunk's steps that get a second instant's people
NO_HISTORY = 0.1  # the share that lack the instant before, as a recording's first does
WARM_UP, SETTLING = 0.1, 0.75  # shares of the steps. From the second on, batch norm keeps its statistics
WEIGHT_DECAY = 0.05
LONGEST_GRADIENT = 5.0


@dataclass(frozen=True)
class Course:
    steps: int = DEFAULT_SCENE_STEPS
    seed: int = 0
    learning_rate: float = 6e-3  # at the top of its one cycle
    frozen: bool = True  # the trunk, whose features are then computed once
    beta: float = 0.1  # of the consistency loss
    every_view: bool = False  # else one view at random stands for Eq. 9's sum
    window: float = 0.4  # a step sees so many cells for each feature pixel: the decoder then costs what the rest does


PUBLISHED_COURSE = Course(18_000, learning_rate=1e-3, frozen=False, every_view=True, window=1e3)


class Trainer:
    def __init__(self, net: SCFusion, design: Design, grid: Grid, rig: Rig, course: Course, device: str) -> None:
        self.net, self.grid, self.course, self._device = net.to(device), grid, course, device
        self._cameras = rig.cameras
        self._views = [Projector(Projection.of(camera, grid, design), device) for camera in rig.cameras]
        net.encoder.trunk.requires_grad_(not course.frozen)
        trained = [each for each in net.parameters() if each.requires_grad]
        self.optimiser = torch.optim.AdamW(trained, weight_decay=WEIGHT_DECAY, fused=True)

    def step(self, lessons: Sequence[Lesson], step: int) -> float:
        """Depends on the seed and the step's number alone, so that a resumed training equals an unbroken one."""
        course, done = self.course, (step + 0.5) / self.course.steps
        epoch, turn = divmod(step, len(lessons))
        lesson = lessons[np.random.default_rng([course.seed, 0, epoch]).permutation(len(lessons))[turn]]
        self.optimiser.param_groups[0]["lr"] = course.learning_rate * min(done / WARM_UP, (1 - done) / (1 - WARM_UP))
        for part in (self.net.encoder.neck, self.net.decoder):
            part.train(done < SETTLING)
        self.optimiser.zero_grad()
        rng = np.random.default_rng([course.seed, 1, step])
        if course.frozen and rng.random() < CROWDED:
            lesson = crowded(lesson, lessons, self._cameras, rng)
        loss = self.loss(lesson, rng)
        loss.backward()  # type: ignore[no-untyped-call]
        nn.utils.clip_grad_norm_(self.optimiser.param_groups[0]["params"], LONGEST_GRADIENT)
        self.optimiser.step()
        return loss.item()

    def loss(self, lesson: Lesson, rng: Generator) -> Tensor:
        """Eq. 11 and the other heads' losses, for each person, on one augmented instant."""
        kept = list(range(len(lesson.cameras)))
        if len(kept) > 2 and rng.random() < DROPPED_CAMERA:
            kept.pop(rng.integers(len(kept)))
        before = lesson.before if rng.random() > NO_HISTORY else None
        grid, window = self._window(rng)
        views = [self._views[lesson.cameras[index]] for index in kept]
        alone = list(range(len(kept))) if self.course.every_view else [int(rng.integers(len(kept)))]
        alone = alone if self.course.beta else []

        def decoder_inputs(instant: Lesson) -> Tensor:
            maps = [each[window] for each in self._maps(instant, kept, rng)]
            together = fused(maps, [view.confidence[window] for view in views])
            return torch.stack([together, *(maps[index].flatten(2) for index in alone)])

        with mixed_precision(self._device):
            now = decoder_inputs(lesson)
            with torch.no_grad():
                then = decoder_inputs(before) if before else now.detach()
            outputs = self.net.decoder(now, then).float()
        targets = Targets.of(lesson.labels, before.labels if before else None, grid, self._device)
        valid = [view.valid[window] for view in views]
        loss = focal_loss(outputs[0], targets, torch.ones_like(valid[0])) + heads_loss(outputs[0], targets, grid.cell_m)
        for own, index in zip(outputs[1:], alone, strict=True):
            loss = loss + self.course.beta * len(kept) / len(alone) * focal_loss(own, targets, valid[index])
        return loss / (1 + targets.found.sum())

    @torch.no_grad()
    def outputs(self, lesson: Lesson) -> Array:
        """The decoder's, over the whole floor."""
        self.net.eval()
        kept, confidences = list(range(len(lesson.cameras))), [self._views[each].confidence for each in lesson.cameras]
        with mixed_precision(self._device):
            now = fused(self._maps(lesson, kept, None), confidences)
            then = fused(self._maps(lesson.before, kept, None), confidences) if lesson.before else now
            return np.asarray(self.net.decoder(now[None], then[None])[0].float().cpu())

    def _maps(self, lesson: Lesson, kept: list[int], rng: Generator | None) -> list[Tensor]:
        views = [self._views[lesson.cameras[index]] for index in kept]
        seen = [torch.cat([each[index : index + 1] for index in kept]).to(self._device) for each in lesson.seen]
        if self.course.frozen:
            stages = [each.float() for each in seen]
        else:
            stages = self.net.encoder.trunk(relit(seen[0], rng) if rng else seen[0])
        features = self.net.encoder.neck(stages, torch.stack([view.bearings for view in views]))
        return [view(each) for view, each in zip(views, features, strict=True)]

    def _window(self, rng: Generator) -> tuple[Grid, tuple[slice, slice]]:
        grid, whole = self.grid, np.array([self.grid.columns, self.grid.rows])
        cells = self.course.window * sum(view.bearings[..., 0].numel() for view in self._views)
        size = np.minimum(whole, round(max(cells**0.5, cells / whole.min())))
        # Drawn past the edges and pushed back, or the floor's rim would seldom be seen.
        column, row = rng.integers(-size // 4, whole - size + size // 4 + 1).clip(0, whole - size).tolist()
        corner_m = grid.corner_m[0] + column * grid.cell_m, grid.corner_m[1] + row * grid.cell_m
        part = replace(grid, corner_m=corner_m, rows=int(size[1]), columns=int(size[0]))
        return part, (slice(row, row + part.rows), slice(column, column + part.columns))


@dataclass(frozen=True)
class Agreement:
    """Of single instants' peaks, with no tracker. Doubtful places count for neither side."""

    instants: int
    people: int
    missed: int
    extra: int
    error_m: float  # the mean of those found

    @property
    def moda(self) -> float:
        return 100 * (1 - (self.missed + self.extra) / max(self.people, 1))

    @property
    def modp(self) -> float:
        return 100 * (1 - self.error_m / DETECTION_GATE_M)


def agreement(trainer: Trainer, lessons: Sequence[Lesson], threshold: float) -> Agreement:
    people = extra = 0
    errors_m: list[float] = []
    for lesson in lessons:
        labels, found_m = lesson.labels, find_peaks(trainer.outputs(lesson), trainer.grid, threshold)["xy_m"]
        distances_m = _distances_m(labels.xy_m[(labels.weight > 0) & trainer.grid.holds(labels.xy_m)], found_m)
        rows, columns = closest_pairs(distances_m, DETECTION_GATE_M)
        errors_m += distances_m[rows, columns].tolist()
        people += len(distances_m)
        extra += int((~_near(np.delete(found_m, columns, axis=0), labels.left_out_m)).sum())
    error_m = float(np.mean(errors_m)) if errors_m else DETECTION_GATE_M
    return Agreement(len(lessons), people, people - len(errors_m), extra, error_m)


def reconsidered(trainer: Trainer, lessons: Sequence[Lesson], threshold: float) -> list[Lesson]:
    """Unsure people whom the network finds too get full weight. Doubtful places where it finds nobody become empty."""
    result = []
    for lesson in lessons:
        labels, found_m = lesson.labels, find_peaks(trainer.outputs(lesson), trainer.grid, threshold)["xy_m"]
        weight = np.where(_near(labels.xy_m, found_m), 1.0, labels.weight)
        labels = replace(labels, weight=weight, doubtful_m=labels.doubtful_m[_near(labels.doubtful_m, found_m)])
        result.append(replace(lesson, labels=labels))
    return result


def _distances_m(places_m: Array, others_m: Array) -> Array:
    return np.asarray(np.linalg.norm(places_m[:, None] - others_m, axis=2))


def _near(places_m: Array, others_m: Array) -> Array:
    return np.asarray((_distances_m(places_m, others_m) < DETECTION_GATE_M).any(axis=1))


CHECKPOINT, PLOT = "checkpoint.safetensors", "loss.png"
PLOTTED_POINTS = 60

Validation = tuple[float, float, float]  # the step, MODA and MODP


def save_checkpoint(path: Path, trainer: Trainer, losses: list[float], scores: list[Validation], run: str) -> None:
    """`run` stands for the data and the settings."""
    arrays = {f"network/{name}": each for name, each in trainer.net.weights().items()}
    for index, state in trainer.optimiser.state_dict()["state"].items():
        arrays |= {f"optimiser/{index}/{name}": each.cpu().contiguous().numpy() for name, each in state.items()}
    write_arrays(arrays | {"losses": np.array(losses), "scores": np.array(scores), "run": np.array(_digest(run))}, path)


def load_checkpoint(path: Path, trainer: Trainer, run: str) -> tuple[list[float], list[Validation]]:
    """Gives the loss of every step done, and the validations."""
    arrays = read_arrays(path)
    if not np.array_equal(arrays.get("run", []), _digest(run)):
        raise InputError(f"{path} comes of other data or settings. Only --device may differ on resuming.")
    tensors = {tuple(name.split("/")): torch.tensor(each) for name, each in arrays.items()}
    trainer.net.load_state_dict({key[1]: each for key, each in tensors.items() if key[0] == "network"})
    state, parameters = trainer.optimiser.state_dict(), trainer.optimiser.param_groups[0]["params"]
    for key, each in tensors.items():
        if key[0] == "optimiser":  # the fused Adam takes its moments to lie in memory as their weights do
            laid_out = torch.empty_like(parameters[int(key[1])]).copy_(each) if each.ndim else each
            state["state"].setdefault(int(key[1]), {})[key[2]] = laid_out
    trainer.optimiser.load_state_dict(state)
    return arrays["losses"].tolist(), [tuple(row) for row in arrays["scores"].tolist()]


def plot_losses(path: Path, losses: Sequence[float], scores: Sequence[Validation]) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = figure.add_subplot(121), figure.add_subplot(122)
    parts = np.array_split(np.arange(len(losses)), min(PLOTTED_POINTS, len(losses)))
    left.plot([part[-1] + 1 for part in parts], [np.take(losses, part).mean() for part in parts])
    left.set(xlabel="step", title="Training loss")
    steps, moda, modp = zip(*scores, strict=True)
    right.plot(steps, moda, "o-", label="MODA")
    right.plot(steps, modp, "o-", label="MODP")
    right.set(xlabel="step", title="Validation", ylim=(0, 100))
    right.legend()
    with atomic_file(path) as staged:
        figure.savefig(staged, metadata={"Software": SIGNATURE})


def _digest(run: str) -> list[int]:
    return list(hashlib.sha256(run.encode()).digest())
