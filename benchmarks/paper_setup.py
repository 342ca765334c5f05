"""The scenes and the trained models that the paper's experiments share. Both are made once, and kept in a folder."""

from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from birdsight.methods.graph_paper import training
from birdsight.methods.graph_paper.dataset import distinct_skeletons, labelled_samples
from birdsight.methods.graph_paper.loss import LossWeights
from birdsight.methods.graph_paper.model import ABOUT, FrozenBackbone, PaperModel, load_loconet
from birdsight.methods.graph_paper.validation import predict, sweep_thresholds
from birdsight.perception import crops, pictures_with_boxes
from birdsight.settings import DEFAULT_EPOCHS
from birdsight.simulation import pictures, simulate
from birdsight.simulation.presets import INSTANT_S, INSTANTS

# Preset, seeds, and instants of each. Another seed has other people, walls and places of the cameras.
TESTS = {"csrd-o": ("csrd-o", range(10), 12), "csrd": ("csrd", range(6), 10), "csrd-or": ("csrd-or", range(4), 15)}
VALIDATION = ("csrd-o", range(100, 106), 10)
TRAINING = ("csrd-o", range(200, 240), 6)
JOINTS_ONLY = ("csrd-o", range(300, 350), INSTANTS)  # for fitting LocoNet; drawing is what takes time
UNPREPARED, PREPARED, FULL = "untrained", "before end-to-end training", "full"
RATES = {PREPARED: None, UNPREPARED: 2e-4}  # unprepared, the four-part loss has all the work to do
ABLATIONS = {
    FULL: LossWeights(),
    "without L_cam": LossWeights(camera=0),
    "without M_dis and M_ang": LossWeights(identity=1),
    "without M_gt": LossWeights(identity=0),
    "without L_consis": LossWeights(consistency=0),
    "without L_subject": LossWeights(subject=0),
}


class Setup:
    def __init__(self, folder: Path):
        self.folder, self.backbone = folder, FrozenBackbone()
        folder.mkdir(parents=True, exist_ok=True)

    def scenes(self, preset, seeds, instants, pictured=True):
        for seed in seeds:
            scene = simulate(preset, seed, duration_s=instants * INSTANT_S)
            seen = scene.sightings.keep_boxes(distinct_skeletons(scene.sightings))
            kept = self.folder / f"{preset}-{seed}-{instants}.npy"
            if pictured and not kept.exists():
                frames = pictures_with_boxes(seen, partial(pictures, scene))
                np.save(
                    kept, self.backbone(np.concatenate([crops(*frame, self.backbone.crop_size) for frame in frames]))
                )
            yield labelled_samples(
                replace(seen, appearance=np.load(kept) if pictured else None), scene.rig, scene.truth
            )

    def instants(self, preset, seeds, instants):
        return [sample for scene in self.scenes(preset, seeds, instants) for sample in scene]

    @cached_property
    def tests(self):
        return {name: self.instants(*test) for name, test in TESTS.items()}

    @cached_property
    def validation(self):
        return self.instants(*VALIDATION)

    @cached_property
    def training(self):
        return self.instants(*TRAINING)

    def model(self, name=FULL, start=PREPARED):
        """The steps of `birdsight train registration`, but from random last layers: the shipped ones come of this."""
        kept = self.folder / (name if start == PREPARED else f"{start} {name}").replace(" ", "-")
        if not (kept / ABOUT).exists():
            if name == UNPREPARED:
                model = training.initial_model(load_loconet(), self.backbone, self.training, seed=0)
            elif name == PREPARED:
                model = training.initial_model(load_loconet(), self.backbone, self.training, seed=0)
                scenes = [*self.scenes(*TRAINING), *self.scenes(*JOINTS_ONLY, pictured=False)]
                training.pretrain(model, scenes, 0, lambda done: None, shipped=False)
            else:
                model, settings = (
                    self.model(start),
                    training.TrainingSettings(rate=RATES[start], weights=ABLATIONS[name]),
                )
                list(training.EndToEndTrainer(model, self.training, settings).run(DEFAULT_EPOCHS))
            model.thresholds = sweep_thresholds(predict(model, self.validation))
            model.save(kept)
        return PaperModel.load(kept)
