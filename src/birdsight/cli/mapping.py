"""run, detect, calibrate and track."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

import birdsight
from birdsight.cli import options
from birdsight.defaults import DEFAULT_DETECTOR

KNOWN_LENGTHS = ("stature", "camera_height", "camera_distance")
Duration = Annotated[float | None, Option(metavar="S", help="Record the streams among the inputs for this long first.")]
Cluster = Annotated[
    str | None, Option(metavar="ADDRESS", help="Detect on the workers of this Dask scheduler: tcp://... or tls://...")
]


def run(
    inputs: options.Inputs,
    out: options.OutFolder,
    rig: options.Rig = None,
    start: options.Start = None,
    end: options.End = None,
    duration: Duration = None,
    camera_ca: options.CameraCa = None,
    rate: options.Rate = None,
    fps: options.Fps = None,
    topics: options.Topics = "",
    detector: options.Detector = DEFAULT_DETECTOR,
    appearance: options.Appearance = None,
    device: options.Device = "auto",
    cluster: Cluster = None,
    pose: options.Pose = None,
    method: options.Method = "default",
    model: options.Model = None,
    size: options.Size = None,
    stature: options.Stature = None,
    camera_height: options.CameraHeight = None,
    camera_distance: options.CameraDistance = None,
    moving: options.Moving = "",
    odometry: options.Odometry = None,
    online: options.Online = False,
    area: options.Area = None,
) -> None:
    """Do the whole job: from footage to a map of cameras and people."""
    result = birdsight.run(**_keywords(locals()))
    from birdsight.cli import printing

    printing.show_rig(result.rig)
    printing.show_tracks(result.tracks)
    printing.say(f"Written to {out}. Open {out / 'report.html'} in a browser.")
    printing.exit_by_verdicts(result.rig)


def detect(
    inputs: options.Inputs,
    out: Annotated[Path, Option(metavar="FILE", help="The sightings to write, as .parquet or .csv.")],
    start: options.Start = None,
    end: options.End = None,
    duration: Duration = None,
    camera_ca: options.CameraCa = None,
    rate: options.Rate = None,
    fps: options.Fps = None,
    topics: options.Topics = "",
    detector: options.Detector = DEFAULT_DETECTOR,
    appearance: options.Appearance = None,
    device: options.Device = "auto",
    cluster: Cluster = None,
    pose: options.Pose = None,
    method: options.Method = "default",
    model: options.Model = None,
) -> None:
    """Find the people in each picture."""
    sightings = birdsight.detect(**_keywords(locals()))
    from birdsight.cli import printing

    printing.show_sightings(sightings)
    printing.say(f"Written to {out}.")


def calibrate(
    sightings: Annotated[Path, Argument(metavar="SIGHTINGS", help="A sightings file, as .parquet or .csv.")],
    out: Annotated[Path, Option(metavar="FILE", help="The rig to write, as .json; or with --each-instant a .csv.")],
    rig: options.Rig = None,
    start: options.Start = None,
    end: options.End = None,
    fps: options.Fps = None,
    size: options.Size = None,
    stature: options.Stature = None,
    camera_height: options.CameraHeight = None,
    camera_distance: options.CameraDistance = None,
    moving: options.Moving = "",
    odometry: options.Odometry = None,
    each_instant: Annotated[
        bool, Option("--each-instant", help="Place the cameras from every instant alone. --out is then a .csv.")
    ] = False,
    pose: options.Pose = None,
    method: options.Method = "default",
    model: options.Model = None,
) -> None:
    """Find each camera's lens, place and clock."""
    keywords = _keywords(locals())
    from birdsight.cli import printing

    _check_out(keywords.pop("out"), ".csv" if each_instant else ".json")
    found = birdsight.calibrate(**keywords)
    if each_instant:
        birdsight.io.write_camera_paths(found, found.move_times_s, out)
    else:
        birdsight.io.write_rig(found, out)
    printing.show_rig(found)
    printing.say(f"Written to {out}.")
    printing.exit_by_verdicts(found)


def track(
    sightings: Annotated[
        Path,
        Argument(metavar="SIGHTINGS", help="A sightings file, or floor points (time_s,x_m,y_m), which need no rig."),
    ],
    out: Annotated[Path, Option(metavar="FILE", help="The tracks to write, as .csv or .parquet.")],
    rig: options.Rig = None,
    start: options.Start = None,
    end: options.End = None,
    fps: options.Fps = None,
    size: options.Size = None,
    stature: options.Stature = None,
    camera_height: options.CameraHeight = None,
    camera_distance: options.CameraDistance = None,
    moving: options.Moving = "",
    odometry: options.Odometry = None,
    online: options.Online = False,
    area: options.Area = None,
) -> None:
    """Follow each person across the floor."""
    keywords = _keywords(locals())
    from birdsight.cli import printing
    from birdsight.pipeline.steps import holds_points

    _check_out(keywords.pop("out"), ".csv", ".parquet")
    if holds_points(sightings):
        if any([keywords.pop(name) for name in KNOWN_LENGTHS]) or moving or odometry:
            raise BadParameter("floor points are on the map already, so they take no known length or moving cameras")
        found, tracks = None, birdsight.track(**keywords)
    else:
        result = birdsight.run(keywords.pop("sightings"), **keywords)
        found, tracks = result.rig, result.tracks
    birdsight.io.write_tracks(tracks, out)
    if found:
        printing.show_rig(found)
    printing.show_tracks(tracks)
    printing.say(f"Written to {out}.")
    if found:
        printing.exit_by_verdicts(found)


def _keywords(arguments: dict[str, Any]) -> dict[str, Any]:
    """Each option is the Python function's keyword of the same name. A few are written differently."""
    keywords: dict[str, Any] = arguments | {"progress": True}
    if "stature" in keywords:
        keywords |= options.known_lengths(*(keywords[name] for name in KNOWN_LENGTHS))
        keywords["size"] = options.picture_size(keywords["size"])
    if "area" in keywords:
        keywords["area"] = options.area_numbers(keywords["area"])
    return keywords


def _check_out(out: Path, *endings: str) -> None:
    if out.suffix.lower() not in endings:
        raise BadParameter(f"{out} must be a file whose name ends in {' or '.join(endings)}", param_hint="--out")
    birdsight.io.check_writable([out])
