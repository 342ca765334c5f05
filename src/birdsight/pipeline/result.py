"""A finished run, and its folder."""

import json
import logging
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import numpy as np

from birdsight import io
from birdsight._version import __version__
from birdsight.core import Array, Rig, Sightings, Tracks
from birdsight.io.files import SIGNATURE, is_own
from birdsight.viewer import report_html

log = logging.getLogger(__name__)

RESCUED = "rescued-sightings.parquet"
RUN_FILES = ("sightings.parquet", "rig.json", "tracks.csv", "report.html", "run.json")
LIBRARIES = ("av", "duckdb", "nncf", "numba", "numpy", "openvino", "scipy", "torch", "transformers")


@dataclass(frozen=True, eq=False)
class Result:
    sightings: Sightings
    rig: Rig
    tracks: Tracks
    about: dict[str, Any] = field(default_factory=dict)  # the inputs and settings, for run.json

    def save(self, folder: io.PathLike) -> None:
        """Writes all of the run's files or none. It replaces an earlier run's, but nobody else's."""
        folder, moved = Path(folder), any(camera.moves for camera in self.rig.cameras)
        io.check_writable(folder / name for name in ((*RUN_FILES, "cameras.csv") if moved else RUN_FILES))
        with io.whole_files(folder) as staging:
            io.write_sightings(self.sightings, staging / "sightings.parquet")
            io.write_rig(self.rig, staging / "rig.json")
            io.write_tracks(self.tracks, staging / "tracks.csv")
            io.write_text(report_html(self.rig, self.tracks), staging / "report.html")
            io.write_text(self._description(), staging / "run.json")
            if moved:
                io.write_camera_paths(self.rig, self._instants_s(), staging / "cameras.csv")
            elif is_own(folder / "cameras.csv") and is_own(folder / "run.json"):
                (folder / "cameras.csv").unlink()  # an earlier run's, which this one contradicts

    def _instants_s(self) -> Array:
        names = (self.rig.reference.name,) if self.rig.placed else self.sightings.cameras
        frames = np.isin(np.array(self.sightings.cameras), names)[self.sightings.frame_camera]
        own_s = self.sightings.frame_time_s[frames]
        return np.union1d(self.rig[names[0]].reference_time(own_s), self.tracks.time_s)

    def _description(self) -> str:
        versions = {"birdsight": __version__, "python": platform.python_version()}
        for name in LIBRARIES:
            with suppress(PackageNotFoundError):
                versions[name] = version(name)
        heading = {"format": "birdsight.run", "version": 1, "origin": SIGNATURE}
        return json.dumps(heading | self.about | {"versions": versions}, indent=2, default=str) + "\n"


@contextmanager
def saving_to(folder: Path) -> Iterator[Callable[[Sightings], None]]:
    """Checks the folder before a run. Sightings passed to the function that it gives are saved if the run fails."""
    io.check_writable(folder / name for name in (*RUN_FILES, RESCUED))
    detected: list[Sightings] = []
    try:
        yield detected.append
    except BaseException:
        for sightings in detected:
            with suppress(OSError):
                io.write_sightings(sightings, folder / RESCUED)
                log.warning("The detections are kept in %s. Give that as the input to go on.", folder / RESCUED)
        raise
