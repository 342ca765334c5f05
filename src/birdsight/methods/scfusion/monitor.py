"""Drift detection: whether a scene model still fits what the cameras see.

Each view's light and pose are compared with its median picture, the pose by phase correlation. Now and then the general
detector audits the people, and at the end of a recording, the clocks.
"""

import logging
import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from birdsight import registration
from birdsight.core import Array, Camera, Rig, Sightings, Tracks, box_iou
from birdsight.inputs import detect_footage
from birdsight.io import Footage, Sampling
from birdsight.methods.scfusion.labels import SAME_PERSON_IOU, SURE_SCORE
from birdsight.methods.scfusion.model import SceneModel
from birdsight.methods.scfusion.peaks import boxes_in_view, feet_of
from birdsight.perception import Detector
from birdsight.registration import is_synchronised
from birdsight.settings import InputSettings

log = logging.getLogger(__name__)

MOST_GAIN = 1.6  # three standard deviations of the light that training adds
TURNED_DEG = 1.0  # moves a person 10 m away by 0.17 m sideways, and far more in depth
FAINTEST_MATCH = 0.15  # the height of the phase correlation's peak, which unrelated pictures seldom reach
DETAIL_PX, CONTRAST_PX = 5, 9
FLAT = 0.01  # in log brightness: less contrast than this is noise
BLACK = 8  # in levels: keeps the logarithm of dark pixels steady

VIEW_CHECK_S, FAULTS_IN_A_ROW, FAULTS_AT_THE_END = 1.0, 6, 3  # somebody close to the lens spoils a few checks in a row
CHECK_S, RECHECK_S = 30.0, 1.0  # the general detector costs as much as several instants of the model
CHECKS_KEPT = 6
CHECK_AREA_PX, CHECK_STEP_PX = 220_000, 32  # the least at which the general detector does well on one picture
LEAST_SHARE, ENOUGH_PEOPLE = 0.6, 16  # the two agree on nine in ten people when all is well
PLAIN_SHARE = 0.7  # of a person: the detector is not asked for those who show less
RIM_M = 0.5  # a box's foot may be this far from its person
OFF_THE_FLOOR_SHARE = 0.3
Detect = Callable[[Array], tuple[Array, Array]]  # a picture → boxes and scores

CLOCKS_CHECK_S, CHECK_HZ = 12.0, 2.0  # enough strides to tell, at the slowest rate that still links boxes
SEARCH_S = 60.0


class ReferenceView:
    """From a camera's median picture, at the size of those that it is compared with."""

    def __init__(self, camera: Camera, background: Array) -> None:
        assert camera.lens is not None
        self._name, self._light = camera.name, _light(background)
        height, width = background.shape[:2]
        self._window = np.sqrt(cv2.createHanningWindow((width // 2, height // 2), cv2.CV_32F))
        self._quarters = self._textures(background)
        self._rad_per_px = np.divide(camera.image_size, (width * camera.lens.fx, height * camera.lens.fy))

    def fault(self, picture: Array) -> str:
        """What is wrong, or nothing."""
        gains = np.median(_light(picture) - self._light, axis=(0, 1))
        if abs(gain := max(gains, key=abs)) > math.log(MOST_GAIN):
            return f"camera {self._name} is much {'brighter' if gain > 0 else 'darker'} than the model has seen it"
        # Each quarter has a vote: people may hide some, and a zoom or a roll leaves the middle where it was.
        shifts, matches = zip(*map(cv2.phaseCorrelate, self._quarters, self._textures(picture)), strict=True)
        turns_deg = np.degrees(np.linalg.norm(shifts * self._rad_per_px, axis=1))[np.greater(matches, FAINTEST_MATCH)]
        if 2 * np.count_nonzero(turns_deg < TURNED_DEG) <= len(turns_deg):
            return f"camera {self._name} has moved, or shows another place"
        return ""

    def _textures(self, picture: Array) -> list[Array]:
        """With the same contrast everywhere, so that a faint floor counts as much as the people's outlines."""
        grey = np.log(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY).astype(np.float32) + BLACK)
        detail = grey - cv2.blur(grey, (DETAIL_PX, DETAIL_PX))
        texture = detail / (cv2.blur(np.abs(detail), (CONTRAST_PX, CONTRAST_PX)) + FLAT)
        return [quarter * self._window for half in np.split(texture, 2) for quarter in np.split(half, 2, axis=1)]


def _light(picture: Array) -> Array:
    """Of some pixels, as a logarithm, so that more light adds the same everywhere."""
    return np.asarray(np.log(picture[::8, ::8].astype(np.float32) + BLACK))


class ModelMismatchError(Exception):
    """The model is not to be trusted on this footage. The message says why."""


class _Request(NamedTuple):
    time_s: float
    camera: Camera
    peaks: Array
    answer: Future[tuple[Array, Array]]


class DriftMonitor:
    """Compares each view with the one learnt, which is cheap, and now and then asks the general detector.

    That works in a thread of its own. Its answer is taken when it is ready or, if `blocking`, awaited at a fixed time.
    """

    def __init__(self, model: SceneModel, detect: Detect, blocking: bool) -> None:
        self._grid, self._detect, self._blocking = model.grid, detect, blocking
        self._executor = ThreadPoolExecutor(1)
        self._request: _Request | None = None
        self._views = list(map(ReferenceView, model.rig.placed, model.backgrounds))
        self._faults: dict[int, deque[str]] = {}
        self._counts: deque[tuple[int, int]] = deque(maxlen=CHECKS_KEPT)
        self._views_due_s = self._people_due_s = -math.inf
        self._checks = self._detected = self._off_the_floor = 0
        self._wait_s, self._warned = RECHECK_S, False

    def check_views(self, time_s: float, small: Mapping[int, Array]) -> None:
        if time_s < self._views_due_s:
            return
        self._views_due_s = time_s + VIEW_CHECK_S
        for index, picture in small.items():
            faults = self._faults.setdefault(index, deque(maxlen=FAULTS_IN_A_ROW))
            faults.append(self._views[index].fault(picture))
            if len(faults) == FAULTS_IN_A_ROW and all(faults):
                raise ModelMismatchError(f"at {time_s:.0f} s, {faults[-1]}")

    def check_people(self, time_s: float, pictures: Sequence[tuple[Camera, Array]], peaks: Array) -> None:
        """One camera's picture, in turn, against the people that the model found."""
        request = self._request
        if request and (time_s >= request.time_s + RECHECK_S if self._blocking else request.answer.done()):
            self._compare(request)
        if not self._request and time_s >= self._people_due_s:
            camera, picture = pictures[self._checks % len(pictures)]
            self._request = _Request(time_s, camera, peaks, self._executor.submit(self._detect, picture.copy()))

    def finish(self) -> None:
        """The end of a recording is judged on what there is."""
        if self._request:
            self._compare(self._request)
        for faults in self._faults.values():
            if all(list(faults)[-FAULTS_AT_THE_END:]):
                raise ModelMismatchError(f"at the end, {faults[-1]}")
        self._check_agreement("at the end", FAULTS_AT_THE_END)

    def close(self) -> None:
        self._executor.shutdown(wait=False)

    def _compare(self, request: _Request) -> None:
        (time_s, camera, peaks, answer), self._request = request, None
        boxes, scores = answer.result()
        _, drawn, shown = boxes_in_view(camera, peaks["xy_m"])
        same, feet_m = box_iou(drawn, boxes) > SAME_PERSON_IOU, camera.lift(feet_of(boxes))
        sure = (scores >= SURE_SCORE) & (boxes[:, 3] < camera.image_size[1] - 2)
        expected = sure & self._grid.holds(feet_m, RIM_M)
        agreed = np.concatenate([same[:, expected].any(axis=0), same[shown >= PLAIN_SHARE].any(axis=1)])
        if len(agreed):
            self._counts.append((int(agreed.sum()), len(agreed)))
        self._checks, self._detected = self._checks + 1, self._detected + int(sure.sum())
        self._off_the_floor += int((sure & ~self._grid.holds(feet_m, -RIM_M)).sum())
        proven = sum(each[1] for each in self._counts) >= ENOUGH_PEOPLE
        self._wait_s = CHECK_S if proven else min(2 * self._wait_s, CHECK_S)
        self._people_due_s = time_s + (RECHECK_S if agreed.sum() < LEAST_SHARE * len(agreed) else self._wait_s)
        self._check_agreement(
            f"up to {time_s:.0f} s", ENOUGH_PEOPLE if len(self._counts) < CHECKS_KEPT else CHECKS_KEPT
        )
        if not self._warned and self._off_the_floor > max(OFF_THE_FLOOR_SHARE * self._detected, CHECKS_KEPT):
            self._warned, share = True, 100 * self._off_the_floor / self._detected
            log.warning("About %.0f %% of the people in view are beyond the model's floor, and not on the map.", share)

    def _check_agreement(self, when: str, enough: int) -> None:
        agreed, total = sum(each[0] for each in self._counts), sum(each[1] for each in self._counts)
        if total >= enough and agreed < LEAST_SHARE * total:
            raise ModelMismatchError(f"{when}, it and the general detector agree on only {agreed} of {total} sightings")


def general_detector(reading: InputSettings) -> Detect:
    loaded = cache(lambda: Detector(reading.detector, reading.device))

    def detect(picture: Array) -> tuple[Array, Array]:
        scale = math.sqrt(CHECK_AREA_PX / (picture.shape[0] * picture.shape[1]))
        width, height = (max(2, round(side * scale / CHECK_STEP_PX)) * CHECK_STEP_PX for side in picture.shape[1::-1])
        return loaded()(picture, loaded().fixed_size or (width, height))

    return detect


def resynchronised(
    rig: Rig, tracks: Tracks, footage: Mapping[str, Footage], reading: InputSettings, progress: bool
) -> Rig | None:
    """The rig with this footage's clocks, or None if its own hold. Raises if no others are found."""
    footage, reading = {camera.name: footage[camera.name] for camera in rig.placed}, replace(reading, rate=CHECK_HZ)
    if not len(tracks):
        return None
    for length_s in (CLOCKS_CHECK_S, SEARCH_S) if np.ptp(tracks.time_s) > 2 * CLOCKS_CHECK_S else (CLOCKS_CHECK_S,):
        if is_synchronised(seen := _busiest(tracks, length_s, rig, footage, reading, progress), rig):
            return None
    lenses = Rig(
        tuple(
            replace(c, world_from_camera=None, time_offset_s=0, clock_drift_ppm=0, clock_corrections=())
            for c in rig.placed
        )
    )
    found = {camera.name: camera.time_offset_s for camera in registration.calibrate(seen, lenses).placed}
    cameras = [
        replace(each, time_offset_s=found.get(each.name, 0.0), clock_drift_ppm=0.0, clock_corrections=())
        for each in rig.cameras
    ]
    if found.keys() != footage.keys() or not is_synchronised(seen, rig := replace(rig, cameras=tuple(cameras))):
        raise ModelMismatchError("its cameras' clocks do not fit this footage")
    clocks = ", ".join(f"{name} {offset_s:+z.2f} s" for name, offset_s in found.items())
    log.warning("The model's clocks do not fit this footage. These are used instead: %s.", clocks)
    return rig


def _busiest(
    tracks: Tracks, length_s: float, rig: Rig, footage: Mapping[str, Footage], reading: InputSettings, progress: bool
) -> Sightings:
    """The general detector's boxes in the stretch with the most walking."""
    walked = np.r_[0, np.cumsum(np.nan_to_num(tracks.speed_m_s))]
    start_s = tracks.time_s[(walked[np.searchsorted(tracks.time_s, tracks.time_s + length_s)] - walked[:-1]).argmax()]
    parts = []
    for offset_s in sorted({round(camera.clock_offset_s(start_s)) for camera in rig.placed}):
        own = {each.name: footage[each.name] for each in rig.placed if round(each.clock_offset_s(start_s)) == offset_s}
        stretch = replace(
            reading,
            model=None,
            distill=False,
            student=None,
            start=start_s - offset_s,
            end=start_s - offset_s + length_s,
        )
        sampling = Sampling(None, *stretch.span_s)
        if own := {name: each for name, each in own.items() if np.diff(sampling.within(each.span_s)) > 1}:
            parts.append(detect_footage(own, stretch, progress).sightings.whole())
    if sum(len(part.cameras) for part in parts) < min(2, len(footage)):
        raise ModelMismatchError("by its clocks, its cameras do not record at the same time")
    return Sightings.concatenate(parts)
