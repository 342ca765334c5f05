"""run, add, detect, calibrate and track."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import birdsight
from birdsight.cli.options import OutFolder, takes
from birdsight.settings import CalibrationSettings, InputSettings, TrackingSettings, names_in

Inputs = Annotated[
    list[str],
    Argument(
        metavar="INPUT...",
        help="A video, a folder of videos, a folder with one folder of pictures per camera, a ROS bag, or a "
        "sightings file. NAME=INPUT names its camera.",
    ),
]
OF_TABLES = "start", "end", "timezone", "fps", "size"


@takes(*names_in(InputSettings, CalibrationSettings, TrackingSettings))
def run(inputs: Inputs, out: OutFolder, **options: Any) -> None:
    """Do the whole job: from footage to a map of cameras and people."""
    from birdsight.cli import printing

    result = birdsight.run(inputs, out=out, progress=True, **options)
    ending = f"Written to {out}. Open {out / 'report.html'} in a browser."
    printing.show_map(
        result.rig, result.start_s, result.lazy_tracks, printing.groups_text(result, out) + ending, result.clock
    )


@takes("start", "end", "timezone", "fps", "size", "device", "cluster")
def add(
    run: Annotated[Path, Argument(metavar="DIR", help="The folder of a run.")], inputs: Inputs, **options: Any
) -> None:
    """Extend a run with later footage. What it has already is skipped."""
    from birdsight.cli import printing

    added = birdsight.add(
        run, inputs, progress=True, **{name: each for name, each in options.items() if each is not None}
    )
    printing.show_added(added, run)


@takes(*names_in(InputSettings), but="size")
def detect(
    inputs: Inputs,
    out: Annotated[Path, Option(metavar="FILE", help="The sightings to write, as .parquet or .csv.")],
    **options: Any,
) -> None:
    """Find the people in each picture."""
    from birdsight.cli import printing
    from birdsight.pipeline import detect_lazily

    printing.show_sightings(detect_lazily(inputs, out, True, options))
    printing.say(f"Written to {out}.")


@takes(*OF_TABLES, *names_in(CalibrationSettings), "pose", "method", "model")
def calibrate(
    sightings: Annotated[Path, Argument(metavar="SIGHTINGS", help="A sightings file, as .parquet or .csv.")],
    out: Annotated[Path, Option(metavar="FILE", help="The rig to write, as .json; or with --each-instant a .csv.")],
    each_instant: Annotated[
        bool, Option("--each-instant", help="Place the cameras from every instant alone. --out is then a .csv.")
    ] = False,
    **options: Any,
) -> None:
    """Find each camera's lens, place and clock."""
    from birdsight.cli import printing
    from birdsight.pipeline import calibrate_into

    printing.show_map(*calibrate_into(out, sightings, each_instant, options), None, f"Written to {out}.")


@takes(*OF_TABLES, *names_in(CalibrationSettings, TrackingSettings), "cluster")
def track(
    sightings: Annotated[
        Path,
        Argument(metavar="SIGHTINGS", help="A sightings file, or floor points (time_s,x_m,y_m), which need no rig."),
    ],
    out: Annotated[Path, Option(metavar="FILE", help="The tracks to write, as .csv or .parquet.")],
    **options: Any,
) -> None:
    """Follow each person across the floor."""
    from birdsight.cli import printing
    from birdsight.pipeline import track_into

    if isinstance(made := track_into(out, sightings, options), tuple):
        result, rig_file = made
        ending = f"Written to {out}. The rig that was used is in {rig_file}."
        printing.show_map(result.rig, result.start_s, result.lazy_tracks, ending, result.clock)
    else:
        printing.show_tracks(made.pieces())
        printing.say(f"Written to {out}.")
