"""One HTML file that holds a run's map and needs nothing else."""

import json
from dataclasses import asdict
from importlib.resources import files
from string import Template

import numpy as np

from birdsight.core import Array, Rig, Tracks
from birdsight.io.files import SIGNATURE
from birdsight.viewer.cameras import describe_camera
from birdsight.viewer.packing import pack_tracks

SCRIPTS = ("text.js", "tracks.js", "viewport.js", "map.js", "timeline.js", "cameras.js", "graph.js", "main.js")
STRAYS_PERCENT = 0.5  # a few far points do not decide the first view
SMALLEST_VIEW_M = 4.0


def report_html(rig: Rig, tracks: Tracks) -> str:
    bounds_m = _bounds_m(rig, tracks)
    run = {
        "cameras": [describe_camera(camera, bounds_m) for camera in rig.cameras],
        "links": [asdict(link) for link in rig.links],
        "scale": asdict(rig.scale),
        "reference": rig.reference.name if rig.placed else None,
        "bounds_m": bounds_m.tolist(),
        "tracks": pack_tracks(tracks),
    }
    page = files("birdsight.viewer") / "page"
    return Template((page / "report.html").read_text("utf-8")).substitute(
        signature=SIGNATURE,
        style=(page / "report.css").read_text("utf-8"),
        script="\n".join((page / name).read_text("utf-8") for name in SCRIPTS),
        # With no "<" in it, no name can end the element that holds the data.
        run=json.dumps(run, separators=(",", ":"), allow_nan=False, default=float).replace("<", "\\u003c"),
    )


def _bounds_m(rig: Rig, tracks: Tracks) -> Array:
    """(2, 2) the lowest and highest corner of the cameras and the people."""
    places = [pose[:2, 3] for camera in rig.cameras for _, _, pose in camera.stays()]
    if len(tracks):
        places.extend(np.percentile(tracks.xy_m, [STRAYS_PERCENT, 100 - STRAYS_PERCENT], axis=0))
    low, high = np.min(places or [(0, 0)], axis=0), np.max(places or [(0, 0)], axis=0)
    grow_m = np.maximum(SMALLEST_VIEW_M - (high - low), 0) / 2
    return np.array([low - grow_m, high + grow_m])
