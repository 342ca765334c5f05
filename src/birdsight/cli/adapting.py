"""adapt, and train scfusion."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import birdsight
from birdsight.cli import options
from birdsight.defaults import DEFAULT_SCENE_BACKBONE, DEFAULT_SCENE_STEPS

if TYPE_CHECKING:
    from birdsight.pipeline.scene.teaching import Taught

OutModel = Annotated[Path, Option("--out", metavar="MODEL", help="The model's folder, for --model.")]
Steps = Annotated[
    int | None,
    Option(metavar="N", min=1, help=f"Training steps, of one instant each. By default {DEFAULT_SCENE_STEPS}."),
]
Backbone = Annotated[str, Option(metavar="MODEL", help="A ResNet-18 in timm's format, by hub name or folder.")]


def adapt(
    run: Annotated[Path, Argument(metavar="DIR", help="The folder that `run` wrote.")],
    out: OutModel,
    videos: Annotated[
        list[str] | None, Option(metavar="INPUT", help="The footage, if it has moved or the run began from sightings.")
    ] = None,
    start: options.Start = None,
    end: options.End = None,
    fps: options.Fps = None,
    steps: Steps = None,
    seed: options.Seed = 0,
    backbone: Backbone = DEFAULT_SCENE_BACKBONE,
    device: options.Device = "auto",
) -> None:
    """Learn a quick model of these cameras from a finished run, with no labels."""
    from birdsight.cli import printing

    taught = birdsight.adapt(
        run,
        out,
        videos=videos,
        start=start,
        end=end,
        fps=options.frame_rates(fps),
        steps=steps,
        seed=seed,
        backbone=backbone,
        device=device,
        progress=True,
    )
    _show(taught, "the run")
    if taught.is_worse:
        printing.say("The model is worse than the run. Go on without it, or adapt on a longer recording.")
    elif not taught.held_out:
        printing.say("The run is too short to tell whether the model is as good. Adapt on a longer recording.")
    else:
        printing.say(f"The model agrees with the run{', after a second round' if taught.rounds > 1 else ''}.")
    printing.say(f"Written to {out}." + ("" if taught.is_worse else f" Use it with run --model {out}."))


def scfusion(
    data: Annotated[
        Path, Argument(metavar="DATA", help="A scene with videos, or WILDTRACK's or MultiviewX's folder as it comes.")
    ],
    out: OutModel,
    preset: Annotated[
        str, Option(metavar="NAME", help="paper: the published sizes, with all weights trained. This wants a GPU.")
    ] = "default",
    start: options.Start = None,
    end: options.End = None,
    fps: options.Fps = None,
    steps: Steps = None,
    seed: options.Seed = 0,
    dense: Annotated[bool, Option("--dense", help="Project bilinearly, as the paper's baseline does.")] = False,
    unweighted: Annotated[bool, Option("--unweighted", help="Sum the views without density weights.")] = False,
    beta: Annotated[float, Option(metavar="X", min=0, max=100, help="The weight of the consistency loss.")] = 0.1,
    resume: Annotated[bool, Option("--resume", help="Go on from MODEL's last checkpoint.")] = False,
    backbone: Backbone = DEFAULT_SCENE_BACKBONE,
    device: options.Device = "auto",
) -> None:
    """Train a scene model on labelled positions."""
    from birdsight.cli import printing
    from birdsight.pipeline.scene.teaching import train_scfusion

    taught = train_scfusion(
        data,
        out,
        preset=preset,
        start=start,
        end=end,
        fps=options.frame_rates(fps),
        steps=steps,
        seed=seed,
        dense=dense,
        weighted=not unweighted,
        beta=beta,
        resume=resume,
        backbone=backbone,
        device=device,
        progress=True,
    )
    _show(taught, "the labels")
    printing.say(f"Written to {out}. Use it with run --model {out}.")


def _show(taught: "Taught", teacher: str) -> None:
    from birdsight.cli import printing

    found, kind = taught.agreement, "held out" if taught.held_out else "that it learnt from"
    table = printing.new_table(f"against {teacher}", "people", "missed", "extra", "mean distance", "MODA", texts=1)
    counts = (str(count) for count in (found.people, found.missed, found.extra))
    distance = f"{found.error_m:.2f} m" if found.missed < found.people else ""
    table.add_row(f"{found.instants} instants {kind}", *counts, distance, f"{found.moda:.1f}")
    printing.console().print(table)
