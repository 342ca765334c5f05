"""The steps of training, one instant each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from birdsight.core import Array, Rig
from birdsight.defaults import DEFAULT_SCENE_STEPS
from birdsight.learning.scene.crowding import crowded
from birdsight.learning.scene.lessons import Lesson, relit
from birdsight.learning.scene.loss import Targets, focal_loss, heads_loss
from birdsight.networks.scene.design import Design, Grid
from birdsight.networks.scene.modules import Projector, SCFusion, fused, mixed_precision
from birdsight.networks.scene.projection import Projection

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
