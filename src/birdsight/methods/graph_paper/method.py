"""`--method paper`: the graph-registration paper's own method on the user's input. Importing this imports PyTorch."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from birdsight.core import Array, InputError, Rig, Sightings, Tracks
from birdsight.inputs import Inputs
from birdsight.methods.graph_paper.dataset import scene_footage, with_joints, with_looks
from birdsight.methods.graph_paper.inference import ASSUMED_FIELD_DEG, place_instants
from birdsight.methods.graph_paper.model import PaperModel
from birdsight.perception import PoseModel, crops, torch_device
from birdsight.progress import progress_bar
from birdsight.settings import InputSettings
from birdsight.tracking import link_nearest, within

log = logging.getLogger(__name__)

UNIT_LENGTH = 0.01  # how far half-precision features can be from it

NEEDS_JOINTS = (
    "--method paper needs people's joints. Give sightings that have them, or footage and --pose: a transformers pose "
    "model such as usyd-community/vitpose-base-simple, or MediaPipe's pose_landmark_full.tflite."
)


class PaperMethod:
    def __init__(self, reading: InputSettings) -> None:
        self._reading = reading
        self._model = PaperModel.load(Path(reading.model) if reading.model else None, torch_device(reading.device))

    def describe(self, picture: Array, boxes: Array) -> Array:
        return self._model.describe(crops(picture, boxes, self._model.eyes.crop_size))

    def completed(self, sightings: Sightings, inputs: Inputs, progress: bool) -> Sightings:
        """With joints, and with this model's features or none. A scene's boxes get them from its videos."""
        path = inputs.named[0][1] if len(inputs.named) == 1 and not inputs.footage else None
        if footage := scene_footage(path.parent) if path else {}:
            with progress_bar("Looking at people", progress):
                if self._reading.pose:
                    sightings = with_joints(sightings, footage, PoseModel(self._reading.pose, self._reading.device))
                if sightings.joints is not None:
                    sightings = with_looks(sightings, footage, self._model.eyes.crop_size, self._model.describe)
        if sightings.joints is None:
            raise InputError(NEEDS_JOINTS)
        return sightings

    def place(self, sightings: Sightings, given: Rig | None, area: Array | None, progress: bool) -> tuple[Rig, Tracks]:
        if not self._described(sightings):
            log.warning(
                "These sightings lack the paper's appearance features, so people are paired by where they stand, "
                "which is not the paper's way. Give the footage to use its own."
            )
            sightings = replace(sightings, appearance=None)
        elif not self._reading.model:
            log.warning(
                "The shipped model knows only simulated people. In a real place it pairs strangers, and cameras land "
                "metres off: the paper trains anew for each. Use `train registration`, or the default method."
            )
        if unknown := [name for name in sightings.cameras if not (given and name in given.names and given[name].lens)]:
            log.warning(
                "No lens is given for %s. The paper's %.0f° are assumed, and level where no mount is given; "
                "if that is wrong, so is the map. Give --rig.",
                ", ".join(unknown),
                ASSUMED_FIELD_DEG,
            )
        with progress_bar("Placing cameras", progress):
            rig, people = place_instants(sightings, given, self._model.locate, self._model.thresholds)
        return rig, within(link_nearest(people), area)

    def _described(self, sightings: Sightings) -> bool:
        features = sightings.appearance
        if features is None or features.shape[1] != self._model.appearance.outputs:
            return False
        return bool((np.abs(np.linalg.norm(features.astype(np.float32), axis=1) - 1) < UNIT_LENGTH).all())
