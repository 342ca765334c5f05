"""The scenes and the trained models that the paper's experiments share. Both are made once, and kept in a folder."""

from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from birdsight.methods.graph_paper import training
from birdsight.methods.graph_paper import training as judging
from birdsight.methods.graph_paper.dataset import examples
from birdsight.methods.graph_paper.inference import distinct_skeletons
from birdsight.methods.graph_paper.model import ABOUT, Eyes, PaperModel, load_loconet
from birdsight.methods.graph_paper.training import Weights
from birdsight.perception.observer import crops, pictures_with_boxes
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
    FULL: Weights(),
    "without L_cam": Weights(camera=0),
    "without M_dis and M_ang": Weights(identity=1),
    "without M_gt": Weights(identity=0),
    "without L_consis": Weights(consistency=0),
    "without L_subject": Weights(subject=0),
}


class Setup:
    def __init__(self, folder: Path):
        self.folder, self.eyes = folder, Eyes()
        folder.mkdir(parents=True, exist_ok=True)

    def scenes(self, preset, seeds, instants, pictured=True):
        for seed in seeds:
            scene = simulate(preset, seed, duration_s=instants * INSTANT_S)
            seen = scene.sightings.keep_boxes(distinct_skeletons(scene.sightings))
            kept = self.folder / f"{preset}-{seed}-{instants}.npy"
            if pictured and not kept.exists():
                frames = pictures_with_boxes(seen, partial(pictures, scene))
                np.save(kept, self.eyes(np.concatenate([crops(*frame, self.eyes.crop_size) for frame in frames])))
            yield examples(replace(seen, appearance=np.load(kept) if pictured else None), scene.rig, scene.truth)

    def instants(self, preset, seeds, instants):
        return [example for scene in self.scenes(preset, seeds, instants) for example in scene]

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
                model = training.untrained(load_loconet(), self.eyes, self.training, seed=0)
            elif name == PREPARED:
                model = training.untrained(load_loconet(), self.eyes, self.training, seed=0)
                scenes = [*self.scenes(*TRAINING), *self.scenes(*JOINTS_ONLY, pictured=False)]
                training.prepare(model, scenes, 0, lambda done: None)
            else:
                model, course = self.model(start), training.Course(rate=RATES[start], weights=ABLATIONS[name])
                optimiser = training.new_optimiser(model, course)
                for epoch in range(course.epochs):
                    training.train_epoch(model, optimiser, self.training, course, epoch)
            model.thresholds = judging.swept(judging.trials(model, self.validation))
            model.save(kept)
        return PaperModel.load(kept)
