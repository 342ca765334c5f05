"""`track` from sightings: the tracks are written with the rig that they rest on."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from birdsight import io
from birdsight.pipeline.carrying import is_pinned
from birdsight.pipeline.finished import used_rig_file
from birdsight.pipeline.result import Result, saved
from birdsight.pipeline.settings import Area, area_polygon
from birdsight.pipeline.stages import run
from birdsight.pipeline.storing import RIG


def track_into(out: Path, is_runs: bool, sightings: Path, area: Area | None, **options: Any) -> tuple[Result, Path]:
    """Gives the result as it is saved, and its rig's file. A run's own tracks.csv takes the whole folder along."""
    if is_runs:
        crops, polygon = is_pinned(out.parent), area_polygon(area)
        result = run(sightings, area=None if crops else area, **options)
        settings = result.about["settings"] | {"area": None if polygon is None else polygon.tolist()}
        return saved(
            replace(result, about=result.about | {"settings": settings}), out.parent, crops=crops
        ), out.parent / RIG
    io.check_writable([rig_file := used_rig_file(out)])
    result = run(sightings, area=area, **options)
    with io.whole_files(out.parent) as staging:
        io.write_tracks(result.tracks, staging / out.name)
        io.write_rig(result.rig, staging / rig_file.name)
    return result, rig_file
