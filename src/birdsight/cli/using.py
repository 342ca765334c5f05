"""view, pin, stats, render and convert: what is done with a finished run."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

import birdsight
from birdsight.cli.options import Videos, takes
from birdsight.settings import DEFAULT_FILM_RATE_HZ, DEFAULT_MARGIN_M, FORMATS

BROWSER_START_S = 30.0

Run = Annotated[Path, Argument(metavar="DIR", help="A run's folder, or a tracks file.")]


@takes("timezone", "fps")
def view(
    run: Run,
    videos: Videos = None,
    port: Annotated[int, Option(metavar="N", help="The port on this machine. 0 is any that is free.")] = 0,
    browser: Annotated[bool, Option(help="Open the page, when run from a terminal.")] = True,
    **options: Any,
) -> None:
    """Explore the map beside the videos, draw zones and masks, correct tracks, join groups and pin a plan."""
    with (
        suppress(KeyboardInterrupt),
        birdsight.view(run, videos=videos, port=port, **options) as address,
    ):
        print(f"The map is at {address} until you press Ctrl-C.", flush=True)
        if browser and sys.stdout.isatty():
            _open_in_browser(address, run if run.is_dir() else run.parent)
        while True:
            time.sleep(60)


def _open_in_browser(address: str, folder: Path) -> None:
    """Through a private file, since every user can read a browser's command line, and the token with it."""
    import webbrowser

    # Beside the run if possible: sandboxed browsers cannot read the system's temporary folder.
    with TemporaryDirectory(prefix=".birdsight-", dir=folder if os.access(folder, os.W_OK) else None) as private:
        page = Path(private, "open.html").absolute()
        page.write_text(f'<meta http-equiv="refresh" content="0; url={address}">', "utf-8")
        webbrowser.open(page.as_uri())
        time.sleep(BROWSER_START_S)


def pin(
    run: Annotated[Path, Argument(metavar="DIR", help="A run's folder.")],
    points: Annotated[
        Path | None,
        Argument(
            metavar="[POINTS]",
            help="A table of two or more points. Their true places are x_m,y_m or latitude,longitude. Each is a "
            "camera's own place (camera), a spot of the floor that it sees (camera,u_px,v_px) or a place on the map "
            "(map_x_m,map_y_m).",
        ),
    ] = None,
    plan: Annotated[
        Path | None, Option(metavar="PICTURE", help="A floor plan to show, whose lower left corner is at 0,0.")
    ] = None,
    plan_width: Annotated[float | None, Option(metavar="M", help="That picture's width in metres.")] = None,
    plan_level: Annotated[
        str | None, Option(metavar="NAME", help="The level that it shows. By default, that of the points.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write a pinned copy, and leave the run as it is.")] = None,
    undo: Annotated[bool, Option("--undo", help="Take the last pin back.")] = False,
    move_zones: Annotated[
        Path | None, Option(metavar="FILE", help="Bring a GeoJSON file of your own along to the map's present frame.")
    ] = None,
) -> None:
    """Move a run onto known places, at true scale."""
    if bool(points) + undo + bool(move_zones) != 1:
        raise BadParameter("give one of POINTS, --undo and --move-zones")
    if points:
        from birdsight.cli import printing as tables

        tables.show_pinning(
            birdsight.pin(run, points, plan=plan, plan_width=plan_width, plan_level=plan_level, out=out)
        )
        print(f"Written to {out or run}.")
    elif plan or plan_width is not None or plan_level is not None or out:
        raise BadParameter("--plan, --plan-width, --plan-level and --out go with POINTS")
    elif not move_zones:
        birdsight.unpin(run)
        print(f"The last pin of {run} is taken back.")
    elif original := birdsight.move_zones(run, move_zones):
        print(f"{move_zones} is now in the map's present frame. The original is {original}.")
    else:
        print(f"The map has not moved since {move_zones} was saved, so it is left as it is.")


@takes("start", "end", "timezone")
def stats(
    run: Run,
    zones: Annotated[
        Path | None, Option(metavar="FILE", help="Polygons and lines as GeoJSON. By default, DIR/zones.geojson.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="The folder to write. By default, DIR/stats.")] = None,
    interval: Annotated[float | None, Option(metavar="S", help="Seconds in each row of the occupancy table.")] = None,
    margin: Annotated[
        float, Option(metavar="M", help="Metres that somebody must go past a border for it to count.")
    ] = DEFAULT_MARGIN_M,
    **options: Any,
) -> None:
    """Count footfall, occupancy, dwell, queues, flows and groups, and draw a heat map."""
    from birdsight.cli import printing as tables

    out = out or (run if run.is_dir() else run.parent) / "stats"
    tables.show_stats(birdsight.stats(run, zones, margin=margin, interval=interval, out=out, **options))
    print(f"The tables, figures.xlsx, plots.svg and the heat map are in {out}.")


@takes("start", "end", "timezone", "fps")
def render(
    run: Run,
    out: Annotated[Path | None, Option(metavar="FILE", help="The .mp4 to write. By default, DIR/map.mp4.")] = None,
    videos: Videos = None,
    rate: Annotated[float, Option(metavar="N", help="Frames a second to draw.")] = DEFAULT_FILM_RATE_HZ,
    blur: Annotated[bool, Option("--blur", help="Blur the people in the cameras' pictures.")] = False,
    map_only: Annotated[bool, Option("--map-only", help="Draw the map alone, with no camera's pictures.")] = False,
    **options: Any,
) -> None:
    """Make a video of the cameras beside the map."""
    written = birdsight.render(
        run, out, videos=videos, rate=rate, blur=blur, map_only=map_only, progress=True, **options
    )
    print(f"Written to {written}.")


@takes("start", "end", "timezone", "fps", "size")
def convert(
    source: Annotated[str, Argument(metavar="FROM", help="A rig, sightings, tracks or a run. Its format is found.")],
    target: Annotated[Path, Argument(metavar="TO", help="The file or folder to write.")],
    to: Annotated[
        str | None,
        Option(metavar="FORMAT", help=" ".join(f"For {what}: {', '.join(names)}." for what, names in FORMATS.items())),
    ] = None,
    units: Annotated[
        str | None, Option(metavar="UNIT", help="The other program's unit: m, cm, mm, ft, in, or its length in metres.")
    ] = None,
    left_handed: Annotated[
        bool | None, Option("--left-handed/--right-handed", help="The other program's world, if the file leaves doubt.")
    ] = None,
    names: Annotated[str | None, Option(metavar="A,B,...", help="New names for a rig's cameras, in order.")] = None,
    rig: Annotated[
        Path | None, Option(metavar="FILE", help="The tracks' rig, if it is not the rig.json beside them.")
    ] = None,
    **options: Any,
) -> None:
    """Convert rigs, sightings and tracks to and from other programs' formats."""
    listed = None if names is None else [name.strip() for name in names.split(",")]
    written = birdsight.convert(
        source, target, to, units=units, left_handed=left_handed, names=listed, rig=rig, **options
    )
    print(f"Written to {target}, as {written}.")
