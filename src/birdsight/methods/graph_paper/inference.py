"""`--method paper`: both networks and the pose propagation, on each instant of a recording alone."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from birdsight.core import (
    ASSUMED_STATURE_M,
    Array,
    Camera,
    InputError,
    Mount,
    Move,
    Rig,
    Scale,
    Sightings,
    Tracks,
    Verdict,
    moved_pose,
    pose_from_angles,
)
from birdsight.inputs import Inputs
from birdsight.io import Footage
from birdsight.measurement import JOINT_HEIGHTS
from birdsight.methods.graph_paper import dataset
from birdsight.methods.graph_paper.model import PaperModel
from birdsight.methods.graph_paper.propagation import Poses, fuse_instant
from birdsight.perception import PoseModel, crops, torch_device
from birdsight.progress import progress_bar
from birdsight.registration import AHEAD_DEG, instants, with_path
from birdsight.settings import InputSettings
from birdsight.tracking import link_nearest, within

log = logging.getLogger(__name__)

UNIT_LENGTH = 0.01  # how far half-precision features can be from it
HIPS, HIP_HEIGHT_M = slice(11, 13), JOINT_HEIGHTS["hip"][0] * ASSUMED_STATURE_M
NEEDS_JOINTS = (
    "--method paper needs people's joints. Give sightings that have them, or footage and --pose: a transformers pose "
    "model such as usyd-community/vitpose-base-simple, or MediaPipe's pose_landmark_full.tflite."
)
NEEDS_REAL_MODEL = (
    "{} knows only simulated people. In real footage it would pair strangers, and place cameras metres off. "
    "Let the default method teach one for this place:\n"
    "  birdsight run FOOTAGE --out first\n"
    "  birdsight train registration first --pose POSE --out model\n"
    "Then add --model model --rig first/rig.json to this command."
)
NEVER_JOINED = Verdict(
    "not placed",
    reason="at no instant does it share anybody, for sure, with a camera that is placed",
    advice="let it see whole people whom the first camera also sees, on one clock, or use the default method",
)


class PaperMethod:
    def __init__(self, reading: InputSettings) -> None:
        self._model = PaperModel.load(Path(reading.model) if reading.model else None, torch_device(reading.device))
        self._reading, self._crop_size = reading, self._model.backbone.crop_size

    def check(self, inputs: Inputs) -> None:
        """Before any slow work."""
        if self._model.simulated and not dataset.is_simulated(inputs.footage or _scene_footage(inputs)):
            raise InputError(NEEDS_REAL_MODEL.format(self._reading.model or "The shipped model of --method paper"))
        if inputs.footage and not self._reading.pose:
            raise InputError(NEEDS_JOINTS)

    def describe(self, picture: Array, boxes: Array) -> Array:
        return self._model.describe(crops(picture, boxes, self._crop_size))

    def completed(self, sightings: Sightings, inputs: Inputs, progress: bool) -> Sightings:
        """With joints, and with this model's features or none. A scene's boxes get them from its videos."""
        if footage := _scene_footage(inputs):
            with progress_bar("Looking at people", progress):
                if self._reading.pose:
                    sightings = dataset.with_joints(
                        sightings, footage, PoseModel(self._reading.pose, self._reading.device)
                    )
                if sightings.joints is not None:
                    sightings = dataset.with_appearance(sightings, footage, self._crop_size, self._model.describe)
        if sightings.joints is None:
            raise InputError(NEEDS_JOINTS)
        if self._model.simulated and not (footage or inputs.footage) and self._described(sightings):
            log.warning(
                "The model knows only simulated people. If these sightings are of real ones, the map is wrong: "
                "give the --model that they were made with."
            )
        return sightings

    def place(self, sightings: Sightings, given: Rig | None, area: Array | None, progress: bool) -> tuple[Rig, Tracks]:
        if not self._described(sightings):
            log.warning(
                "These sightings lack the paper's appearance features, so people are paired by where they stand, "
                "which is not the paper's way. Give the footage to use its own."
            )
            sightings = replace(sightings, appearance=None)
        if unknown := [name for name in sightings.cameras if not (given and name in given.names and given[name].lens)]:
            log.warning(
                "No lens is given for %s. The paper's %.0f° are assumed, and level where no mount is given; "
                "if that is wrong, so is the map. Give --rig.",
                ", ".join(unknown),
                dataset.ASSUMED_FIELD_DEG,
            )
        with progress_bar("Placing cameras", progress):
            rig, tracks = place_instants(self._model, sightings, given)
        return rig, within(tracks, area)

    def _described(self, sightings: Sightings) -> bool:
        features = sightings.appearance
        if features is None or features.shape[1] != self._model.appearance.outputs:
            return False
        return bool((np.abs(np.linalg.norm(features.astype(np.float32), axis=1) - 1) < UNIT_LENGTH).all())


def _scene_footage(inputs: Inputs) -> dict[str, Footage]:
    is_one_table = len(inputs.named) == 1 and not inputs.footage
    return dataset.scene_footage(inputs.named[0][1].parent) if is_one_table else {}


def place_instants(model: PaperModel, sightings: Sightings, given: Rig | None) -> tuple[Rig, Tracks]:
    """The first camera is the root, and stays at the origin. Every camera has a move at each of the root's frames."""
    cameras = dataset.own_cameras(sightings, given)
    sightings, joints = dataset.upright_sightings(sightings, cameras)
    own = Poses(sightings.camera, *model.locate(joints))
    hips_m = np.nanmax(joints[:, HIPS, 1], axis=1, initial=-np.inf) / dataset.GAIN * own.place_m.imag
    standing = [_on_own_floor(camera, hips_m[own.camera == index]) for index, camera in enumerate(cameras)]
    moves: list[list[Move]] = [[] for _ in cameras]
    people = []
    for time_s, rows in instants(sightings, cameras, dataset.WITHIN_S):
        features = None if sightings.appearance is None else sightings.appearance[rows].astype(np.float32)
        seen = fuse_instant(own[rows], features, model.thresholds)
        people.append((time_s, seen.direction, seen.place_m))
        for index, pose in enumerate(standing):
            root_from = seen.registration.root_from.get(index)
            moves[index].append(Move(time_s, root_from and moved_pose(pose, *map(complex, root_from))))
    placed = tuple(with_path(*each, Verdict("placed"), NEVER_JOINED) for each in zip(cameras, moves, strict=True))
    return Rig(placed, scale=Scale("stature", ASSUMED_STATURE_M)), link_nearest(people)


def _on_own_floor(camera: Camera, above_hips_m: Array) -> Array:
    """The method works from above. A height that is not given is only for drawing, and comes from people's hips."""
    above_hips_m = above_hips_m[np.isfinite(above_hips_m)]
    mount = camera.mount or Mount(HIP_HEIGHT_M + (float(np.median(above_hips_m)) if len(above_hips_m) else 0.0), 0, 0)
    return pose_from_angles((0, 0, mount.height_m), AHEAD_DEG, mount.pitch_deg, mount.roll_deg)
