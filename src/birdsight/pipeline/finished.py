"""A run's folder, read back, with what has been drawn on its map since."""

import logging
from collections.abc import Iterable
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import shapely
from pydantic import Field
from shapely.geometry.base import BaseGeometry

from birdsight import io
from birdsight.analytics.frames import since
from birdsight.core import InputError, Rig, Tracks
from birdsight.io.documents import Document, read_document
from birdsight.io.files import is_own
from birdsight.io.formats.geojson import Drawing, read_drawing
from birdsight.io.formats.overlays import Overlay, read_overlay

if TYPE_CHECKING:
    from birdsight.io.footage import Footage

log = logging.getLogger(__name__)

ZONES, FLOOR, PLAN = "zones.geojson", "floor.png", "plan.png"
STILLS_SOUGHT = 16  # each costs a seek


class _Input(Document):
    name: str | None = None
    path: Path


class _Settings(Document):
    fps: float | None = None


class _RunFile(Document):
    inputs: list[_Input] = Field(default_factory=list)
    settings: _Settings = _Settings()


class FinishedRun:
    """From a run's folder, or from a tracks file, whose rig and zones are those beside it."""

    def __init__(self, path: io.PathLike) -> None:
        path = Path(path)
        if not path.exists():
            raise InputError(f"{path}: there is no such file or folder.")
        self.folder, self._tracks_file = (path, path / "tracks.csv") if path.is_dir() else (path.parent, path)
        if not self._tracks_file.exists():
            raise InputError(f"{path} has no tracks.csv. Give the folder that `birdsight run` wrote.")

    @cached_property
    def rig(self) -> Rig:
        return io.read_rig(self.folder / "rig.json") if (self.folder / "rig.json").exists() else Rig(())

    @cached_property
    def tracks(self) -> Tracks:
        return io.read_tracks(self._tracks_file)

    def shapes(self, path: io.PathLike | None = None) -> dict[str, BaseGeometry]:
        """The zones and lines of that file, else the run's own, in the map's present frame."""
        if path is None and not (self.folder / ZONES).exists():
            return {}
        path = Path(path or self.folder / ZONES)
        return self.placed(read_drawing(path, self.rig.origin_deg), str(path))

    def placed(self, drawing: Drawing, source: str) -> dict[str, BaseGeometry]:
        move = since(drawing.landmarks, self.rig, source)
        return {name: shapely.transform(shape, move.points) for name, shape in drawing.shapes.items()}

    def overlay(self, name: str) -> Overlay | None:
        if not is_own(self.folder / name):
            return None
        try:
            overlay, marks = read_overlay(self.folder / name)
            return Overlay(overlay.picture, since(marks, self.rig, str(self.folder / name)).points(overlay.edge_m))
        except (InputError, OSError) as error:
            log.warning("%s is not shown. %s", name, error)
            return None

    def footage(self, videos: Iterable[io.PathLike] | None, fps: float | None) -> dict[str, "Footage"]:
        """The cameras' footage: the run's own inputs, unless the user says where it is."""
        from birdsight.io.footage import find_footage  # slow to import, and tables and pins need none
        from birdsight.pipeline.inputs import holds_sightings, named_paths

        described = self.folder / "run.json"
        about = read_document(described, _RunFile, "a run's description") if described.exists() else _RunFile()
        named = named_paths(videos) if videos else [(each.name, each.path) for each in about.inputs]
        for _, path in named:
            if not path.exists():
                log.warning("%s is gone. If it has moved, give its place with --videos.", path)
        filmed = [(name, path) for name, path in named if path.exists() and not holds_sightings(path)]
        found = find_footage(filmed, fps or about.settings.fps)
        if videos and (strangers := found.keys() - set(self.rig.names)):
            cameras = ", ".join(self.rig.names)
            raise InputError(f"The run has no camera {min(strangers)}, but {cameras}. NAME=INPUT names a video.")
        return {name: found[name] for name in self.rig.names if name in found}

    def floor(self, footage: dict[str, "Footage"]) -> Overlay | None:
        """The run's own, or else one from this footage, if the run has the sightings that say where its people are."""
        from birdsight.io.footage import Sampling
        from birdsight.viewer.floor import Stills, stitch_floor

        if (own := self.overlay(FLOOR)) or not footage or not (self.folder / "sightings.parquet").exists():
            return own
        sightings, backgrounds = io.read_sightings(self.folder / "sightings.parquet"), {}
        for name in footage.keys() & set(sightings.cameras):
            seen, stills = sightings.keep_frames(sightings.frame_camera == sightings.cameras.index(name)), Stills()
            for index in np.unique(np.linspace(0, len(seen.frame_time_s) - 1, STILLS_SOUGHT).astype(int)):
                for frame in islice(footage[name].frames(Sampling(None, float(seen.frame_time_s[index]) - 1e-3)), 1):
                    stills.keep(*frame)
            backgrounds[name] = stills.background(seen)
        return stitch_floor(self.rig, self.tracks, backgrounds)
