"""A finished run, and its folder."""

import html
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from birdsight import io
from birdsight.core import Array, Rig, Sightings, Tracks
from birdsight.io.formats.overlays import Overlay
from birdsight.pipeline.carrying import store_run
from birdsight.pipeline.description import Description
from birdsight.pipeline.drawn import FLOOR
from birdsight.pipeline.storing import Contents, check_run_folder
from birdsight.viewer import report_html


@dataclass(frozen=True, eq=False)
class Result:
    sightings: Sightings
    rig: Rig
    tracks: Tracks
    about: dict[str, Any] = field(default_factory=dict)  # the inputs and settings, for run.json
    backgrounds: dict[str, Array | None] = field(default_factory=dict, repr=False)  # views without their people

    @property
    def start_s(self) -> float:
        return start_s(self.sightings, self.rig)

    def save(self, folder: io.PathLike) -> "Result":
        """Writes all of the run's files or none. Gives the result as it is saved: in a pinned folder, in that frame."""
        return saved(self, Path(folder))

    def _repr_html_(self) -> str:
        """In a notebook, a result shows as its report."""
        page = html.escape(report_html(self.rig, self.tracks, self._floor()))
        frame = 'sandbox="allow-scripts allow-downloads" style="width: 100%; height: 620px; border: 1px solid #8884"'
        return f'<iframe title="birdsight map" {frame} srcdoc="{page}"></iframe>'

    def _floor(self) -> Overlay | None:
        if not self.backgrounds:
            return None
        from birdsight.viewer.floor import stitch_floor  # slow to import, and work on sightings needs none

        return stitch_floor(self.rig, self.tracks, self.backgrounds)

    def _instants_s(self) -> Array:
        names = (self.rig.reference.name,) if self.rig.placed else self.sightings.cameras
        frames = np.isin(np.array(self.sightings.cameras), names)[self.sightings.frame_camera]
        own_s = self.sightings.frame_time_s[frames]
        return np.union1d(self.rig[names[0]].reference_time(own_s), self.tracks.time_s)


def saved(result: Result, folder: Path, *, crops: bool = False) -> Result:
    check_run_folder(folder)
    floor, moved = result._floor(), any(camera.moves for camera in result.rig.cameras)
    contents = Contents(
        result.rig,
        result.tracks,
        Description.of(result.about),
        {FLOOR: floor} if floor else {},
        camera_times_s=result._instants_s() if moved else None,
    )
    stored = store_run(folder, contents, result.sightings, crops=crops)
    assert stored.tracks is not None
    return replace(result, rig=stored.rig, tracks=stored.tracks)


def start_s(sightings: Sightings, rig: Rig) -> float:
    """When the recording starts, on the map's clock."""
    is_seen = rig.placed and rig.reference.name in sightings.cameras
    return float(sightings.times_of(rig.reference.name)[:1].sum()) if is_seen else 0.0
