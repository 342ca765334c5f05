"""The user's inputs, opened and checked, as one feed."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from birdsight import io
from birdsight.core import MOST_CAMERAS, InputError, Rig, Sightings
from birdsight.inputs import Inputs, InputsLike, named_paths, named_texts
from birdsight.io import is_address, named_streams, poses_at
from birdsight.live.sources import Playlist, SightingsPlayer
from birdsight.live.state import CameraState, Feed
from birdsight.settings import InputSettings

if TYPE_CHECKING:
    from birdsight.live.sources import Pictures


class Cameras:
    """A feed. Nothing is loaded before `prepare`, and no camera is opened or played before the first `take`."""

    def __init__(self, inputs: InputsLike, reading: InputSettings, odometry: io.PathLike | None = None) -> None:
        named = [] if isinstance(inputs, list | tuple) and not inputs else named_texts(inputs)
        paths = [(name, Path(text)) for name, text in named if not is_address(text)]
        files = named_paths(paths) if paths else []
        stored = inputs if isinstance(inputs, Sightings) else files
        opened = Inputs(stored, reading) if stored else None
        tables = [opened.sightings(False, watches=False)] if opened and opened.tables else []
        self.playlist = Playlist(opened.footage if opened else {}, tables, reading.span_s)
        addresses = [each for each in named if is_address(each[1])]
        self.streams = named_streams(addresses, self.playlist.image_sizes, reading.camera_ca)
        self.names = tuple(sorted((*self.streams, *self.playlist.image_sizes)))
        if len(self.names) > MOST_CAMERAS:
            raise InputError(f"There are {len(self.names)} cameras. birdsight takes {MOST_CAMERAS}.")
        if self.streams and (reading.start, reading.end, odometry) != (None, None, None):
            raise InputError("--start, --end and --odometry go by files' timestamps, which streams do not have.")
        self.described = [str(path.absolute()) for _, path in files]
        self.described += [f"{name}={address}" for name, address in self.streams.items()]
        self.known = {camera.name: camera for table in tables for camera in table.described}
        if self.playlist.footage:
            from birdsight.io import described

            self.known |= {camera.name: camera for camera in described(self.playlist.footage)}
        self._wheels = {
            name: each.odometry for name, each in self.playlist.footage.items() if each.odometry is not None
        }
        if odometry:
            given = io.read_odometry(odometry)
            if strangers := set(given.camera.tolist()) - set(self.names):
                raise InputError(f"{odometry} has odometry for {min(strangers)}, which the inputs do not have.")
            self._wheels |= {name: given.rows[given.camera == name] for name in set(given.camera.tolist())}
        self._reading = reading
        self._feeds: list[Feed] | None = None
        self.pictures: Pictures | None = None
        if self.streams or self.playlist.footage:
            from birdsight.live import sources as pictures  # slow to import, and sightings need none

            self.pictures = pictures.Pictures(self.streams, self.playlist, reading.rate)

    def prepare(self) -> list[Feed]:
        """Loads the detector, if there are pictures."""
        if self._feeds is None:
            self._feeds = [SightingsPlayer(table, self.playlist) for table in self.playlist.tables]
            if self.pictures:
                from birdsight.inputs import describer
                from birdsight.live.detection import Looker
                from birdsight.perception import Detector

                reading = self._reading
                looker = Looker(self.pictures, Detector(reading.detector, reading.device), describer(reading))
                self._feeds.append(looker)
                looker.warm_up({each.image_size for each in self.playlist.footage.values()})
        return self._feeds

    def align(self, rig: Rig) -> None:
        if self.pictures:
            self.pictures.align(rig)

    def take(self) -> list[Sightings]:
        taken = [sightings for feed in self.prepare() for sightings in feed.take()]
        return [self._with_odometry(sightings) for sightings in taken] if self._wheels else taken

    def states(self) -> list[CameraState]:
        if self._feeds is None:
            return self.pictures.states() if self.pictures else []
        return [state for feed in self._feeds for state in feed.states()]

    def close(self) -> None:
        for feed in self._feeds or ():
            feed.close()
        if self.pictures:
            self.pictures.close()

    def _with_odometry(self, sightings: Sightings) -> Sightings:
        poses = np.full((len(sightings.frame_time_s), 3), np.nan) if sightings.odometry is None else sightings.odometry
        for index, name in enumerate(sightings.cameras):
            if name in self._wheels and (frames := sightings.frame_camera == index).any():
                rows = self._wheels[name]
                own_s = sightings.frame_time_s[frames] - self.playlist.start_s - self.playlist.delay_s(name)
                first, last = np.searchsorted(rows[:, 0], own_s[[0, -1]])
                poses[frames] = poses_at(rows[max(first - 1, 0) : last + 1], own_s)
        return replace(sightings, odometry=poses)


def open_cameras(inputs: InputsLike, reading: InputSettings, odometry: io.PathLike | None = None) -> Cameras:
    cameras = Cameras(inputs, reading, odometry)
    if not cameras.names:
        raise InputError("An input is missing. Give a stream's address, a webcam, footage or a sightings file.")
    return cameras
