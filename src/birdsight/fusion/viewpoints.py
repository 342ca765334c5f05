"""Where each camera is at the time of each frame."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from birdsight.association.views import make_view
from birdsight.core import Array, InputError, Lens, Rig, Sightings

SETTLED_S = 2.0  # a camera that keeps a pose this long starts to learn its blind areas and false boxes there
MOVING = -1  # in place of a stance
_MIXERS = np.random.default_rng(0).integers(2**24, size=(3, 4))


class Located(NamedTuple):
    """The F frames that were taken by a placed camera, by camera and time."""

    frame: Array  # of the sightings
    time_s: Array  # on the reference clock
    camera: Array  # a number that the camera keeps for good
    stay: Array


class Viewpoints:
    """The poses of a rig's cameras. Looking one up costs the same whether a camera has one or one for each frame."""

    def __init__(self, rig: Rig | None = None) -> None:
        self.numbers: dict[str, int] = {}
        if rig:
            self.adopt(rig)

    def adopt(self, rig: Rig) -> None:
        """Changes to another rig. Cameras keep their numbers, and poses their stances."""
        stays = {camera.name: camera.stays() for camera in rig.cameras}
        if not any(stays.values()):
            raise InputError("The rig places no camera, so there is no map to put people on.")
        self._cameras = {camera.name: camera for camera in rig.cameras if stays[camera.name]}
        for name in sorted(self._cameras):
            self.numbers.setdefault(name, len(self.numbers))
        cameras = [self._cameras[name] for name in self.numbers if name in self._cameras]
        rows = [(self.numbers[camera.name], *stay) for camera in cameras for stay in stays[camera.name]]
        number, self._start_s, self._end_s, poses = (np.array(column) for column in zip(*rows, strict=True))
        self._starts = _by_camera_and_time(number, self._start_s)
        lenses = [_unplaced_view(camera.lens, tuple(camera.image_size)) for camera in cameras]
        self._views = np.concatenate(lenses, dtype=lenses[0].dtype).repeat([len(stays[c.name]) for c in cameras])
        self._views["rotation"], self._views["position_m"] = poses[:, :3, :3], poses[:, :3, 3]
        self._stances = (np.rint(1e4 * poses[:, :3]).astype(np.int64) * _MIXERS).sum(axis=(1, 2)) % 2**30

    def locate(self, sightings: Sightings) -> Located:
        clocks = np.full((len(sightings.cameras), 3), -1.0)
        for index, (name, size) in enumerate(zip(sightings.cameras, sightings.image_sizes.tolist(), strict=True)):
            if camera := self._cameras.get(name):
                if tuple(size) != tuple(camera.image_size):
                    seen, known = ("{}×{}".format(*each) for each in (size, camera.image_size))
                    raise InputError(f"Camera {name} has pictures of {seen}, but the rig's lens is for {known}.")
                clocks[index] = self.numbers[name], 1 + camera.clock_drift_ppm * 1e-6, camera.time_offset_s
        number, pace, offset_s = clocks[sightings.frame_camera].T
        time_s = sightings.frame_time_s * pace + offset_s
        stay = np.searchsorted(self._starts, _by_camera_and_time(number, time_s), "right") - 1
        frame = np.flatnonzero((stay >= 0) & (self._starts.real[stay] == number) & (time_s < self._end_s[stay]))
        return Located(frame, time_s[frame], number[frame].astype(np.int64), stay[frame])

    def views(self, stay: Array) -> Array:
        """VIEW records."""
        return self._views.take(stay)

    def stances(self, stay: Array, time_s: Array) -> Array:
        """A number for each pose, under which what holds for that pose alone is learnt; or MOVING."""
        return np.where(time_s - self._start_s[stay] >= SETTLED_S, self._stances[stay], MOVING)


@lru_cache(1024)
def _unplaced_view(lens: Lens, image_size: tuple[int, int]) -> Array:
    return make_view(lens, image_size, np.eye(4))


def _by_camera_and_time(number: Array, time_s: Array) -> Array:
    """NumPy orders complex numbers by their real part first."""
    keys = number.astype(complex)
    keys.imag = time_s
    return keys
