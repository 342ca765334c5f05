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

    printing.show_rig(result.rig, result.start_s)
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
    from birdsight.store import start_s, store_rig

    seen: list[birdsight.Sightings] = []
    is_runs = _check_out(keywords.pop("out"), [".csv" if each_instant else ".json"], keywords, "rig.json")
    found = birdsight.calibrate(**keywords, on_detected=seen.append)
    if each_instant:
        birdsight.io.write_camera_paths(found, found.move_times_s, out)
    elif is_runs:
        found = store_rig(out.parent, found, sightings)
    else:
        birdsight.io.write_rig(found, out)
    printing.show_rig(found, start_s(seen[0], found))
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
    from birdsight.pipeline import holds_points, track_into

    if holds_points(sightings):
        _check_out(keywords.pop("out"), [".csv", ".parquet"], keywords)
        if any([keywords.pop(name) for name in KNOWN_LENGTHS]) or moving or odometry:
            raise BadParameter("floor points are on the map already, so they take no known length or moving cameras")
        tracks = birdsight.track(**keywords)
        birdsight.io.write_tracks(tracks, out)
        printing.show_tracks(tracks)
        printing.say(f"Written to {out}.")
        return
    is_runs = _check_out(keywords.pop("out"), [".csv", ".parquet"], keywords, "tracks.csv")
    result, rig_file = track_into(out, is_runs, keywords.pop("sightings"), **keywords)
    printing.show_rig(result.rig, result.start_s)
    printing.show_tracks(result.tracks)
    printing.say(f"Written to {out}. The rig that was used is in {rig_file}.")
    printing.exit_by_verdicts(result.rig)


def _keywords(arguments: dict[str, Any]) -> dict[str, Any]:
    """Each option is the Python function's keyword of the same name. A few are written differently."""
    keywords: dict[str, Any] = arguments | {"progress": True, "fps": options.frame_rates(arguments["fps"])}
    if "stature" in keywords:
        keywords |= options.known_lengths(*(keywords[name] for name in KNOWN_LENGTHS))
        keywords["size"] = options.picture_size(keywords["size"])
    if "area" in keywords:
        keywords["area"] = options.area_numbers(keywords["area"])
    return keywords


def _check_out(out: Path, endings: list[str], keywords: dict[str, Any], *updates: str) -> bool:
    """Tells whether it is a file of a run, whose folder is then brought up to date as a whole."""
    from birdsight.inputs import named_paths
    from birdsight.store import check_output

    if out.suffix.lower() not in endings:
        raise BadParameter(f"{out} must be a file whose name ends in {' or '.join(endings)}", param_hint="--out")
    sources = [path for _, path in named_paths(keywords["sightings"])] + [keywords["rig"], keywords["odometry"]]
    if not (is_runs := check_output(out, sources, updates=updates)):
        birdsight.io.check_writable([out])
    return is_runs
