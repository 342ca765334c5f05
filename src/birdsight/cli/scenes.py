"""simulate, score and demo."""

import json
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

import birdsight
from birdsight.cli.options import OutFolder, takes

DEMO_S = 15.0  # enough to place the cameras well, and little to wait for
DATES = ["%Y-%m-%d", "%Y-%m-%dT%H:%M", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M:%S"]

Seed = Annotated[int, Option(metavar="N", help="The same seed gives the same scene.")]


def simulate(
    preset: Annotated[
        str,
        Argument(
            metavar="PRESET",
            help="demo, robots, room, junction, phones, standing, children, corridor, hall, 1080p, swarm, csrd, "
            "csrd-o, csrd-or, worn or shop.",
        ),
    ],
    out: OutFolder,
    seed: Seed = 0,
    videos: Annotated[
        bool | None, Option(help="Draw each camera's video as well as its boxes. By default, only for csrd scenes.")
    ] = None,
    duration: Annotated[float | None, Option(metavar="S", help="Seconds, in place of the preset's own.")] = None,
    people: Annotated[int | None, Option(metavar="N", help="People, in place of the preset's own.")] = None,
    cameras: Annotated[int | None, Option(metavar="N", help="Cameras in the hall.")] = None,
    joints: Annotated[bool, Option("--joints", help="Give the sightings joints.")] = False,
    knock: Annotated[bool, Option("--knock", help="Turn the last camera partway through.")] = False,
    hours: Annotated[float | None, Option(metavar="H", help="The shop's opening hours to film. A week has 84.")] = None,
    start: Annotated[
        datetime | None,
        Option(
            metavar="DATE", formats=DATES, help="When filming starts in the shop, as 2026-03-23 or 2026-03-23T17:00."
        ),
    ] = None,
) -> None:
    """Make up a scene with exact truth."""
    from birdsight import simulation
    from birdsight.cli import printing
    from birdsight.pipeline import save_scene, save_shop

    if preset == "shop":
        if videos or duration is not None or people is not None or cameras is not None or joints or knock:
            raise BadParameter("the shop takes only --seed, --hours and --start")
        shop = simulation.Shop(seed, start or simulation.Shop.start, simulation.Shop.hours if hours is None else hours)
        save_shop(shop, out, progress=True)
        printing.say(f"Written to {out}: {len(shop.rig.cameras)} cameras for {shop.hours:g} h.")
        return
    if hours is not None or start:
        raise BadParameter("--hours and --start are for the shop. Other presets take --duration")
    scene = simulation.simulate(
        preset, seed, duration_s=duration, people=people, cameras=cameras, joints=joints, knock=knock
    )
    save_scene(scene, out, videos=scene.scenario.labelled if videos is None else videos, progress=True)
    printing.say(f"Written to {out}: {len(scene.rig.cameras)} cameras and {len(set(scene.truth.id.tolist()))} people.")


def score(
    scene: Annotated[Path, Argument(metavar="SCENE", help="A folder with scene.json and truth.csv.")],
    run: Annotated[Path, Argument(metavar="DIR", help="A run's folder, or a tracks file in the truth's frame.")],
    start: Annotated[str | None, Option(metavar="TIME", help="Score from this time, not from the scene's own.")] = None,
    end: Annotated[str | None, Option(metavar="TIME", help="Score before this time.")] = None,
    fit: Annotated[
        bool | None,
        Option(help="Turn, shift and scale the run onto the truth. By default, unless it was given the true rig."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Measure a run against a scene's truth."""
    from birdsight.cli import printing
    from birdsight.pipeline import score_run

    scores = score_run(scene, run, start=start, end=end, fit=fit)
    if as_json:
        print(json.dumps(scores.flat()))
    else:
        printing.show_scores(scores)


@takes("device")
def demo(out: OutFolder = Path("birdsight-demo"), seed: Seed = 0, **options: Any) -> None:
    """Simulate videos, map them and show the errors."""
    from birdsight import simulation
    from birdsight.cli import printing
    from birdsight.pipeline import save_scene, score_run, warming_up
    from birdsight.store import check_run_folder

    scene = simulation.simulate("demo", seed, duration_s=DEMO_S)
    check_run_folder(out)
    with warming_up(scene.sightings) as wait:
        save_scene(scene, out / "scene", videos=True, progress=True)
        result = birdsight.run(out / "scene" / "videos", out=out, progress=True, on_detected=wait, **options)
    printing.show_rig(result.rig, result.start_s)
    printing.show_tracks(result.tracks.pieces())
    if len(result.rig.placed) > 1:
        printing.show_scores(score_run(out / "scene", out))
    printing.say(f"The videos are in {out / 'scene' / 'videos'}. Open {out / 'report.html'} in a browser.")
    printing.exit_by_verdicts(result.rig)
