"""adapt and train."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

import birdsight
from birdsight.cli.options import Command, Videos, takes
from birdsight.settings import (
    DEFAULT_BACKBONE,
    DEFAULT_EPOCHS,
    DEFAULT_LOCONET_STEPS,
    DEFAULT_LOCONET_WIDTH,
    DEFAULT_SCENE_BACKBONE,
    DEFAULT_SCENE_STEPS,
)

if TYPE_CHECKING:
    from birdsight.methods import TrainingResult

Seed = Annotated[int, Option(metavar="N", min=0, max=2**32, help="The same seed gives the same weights.")]
OutModel = Annotated[Path, Option("--out", metavar="MODEL", help="The model's folder, for --model.")]
Steps = Annotated[
    int | None,
    Option(metavar="N", min=1, help=f"Training steps, of one instant each. By default {DEFAULT_SCENE_STEPS}."),
]
Backbone = Annotated[str, Option(metavar="MODEL", help="A ResNet-18 in timm's format, by hub name or folder.")]


@takes("start", "end", "fps", "device")
def adapt(
    run: Annotated[Path, Argument(metavar="DIR", help="The folder that `run` wrote.")],
    out: OutModel,
    videos: Videos = None,
    steps: Steps = None,
    seed: Seed = 0,
    backbone: Backbone = DEFAULT_SCENE_BACKBONE,
    **options: Any,
) -> None:
    """Learn a quick model of these cameras from a finished run, with no labels."""
    from birdsight.cli import printing

    taught = birdsight.adapt(
        run, out, videos=videos, steps=steps, seed=seed, backbone=backbone, progress=True, **options
    )
    _show(taught, "the run")
    if taught.is_worse:
        printing.say("The model is worse than the run. Go on without it, or adapt on a longer recording.")
    elif not taught.held_out:
        printing.say("The run is too short to tell whether the model is as good. Adapt on a longer recording.")
    else:
        printing.say(f"The model agrees with the run{', after a second round' if taught.rounds > 1 else ''}.")
    printing.say(f"Written to {out}." + ("" if taught.is_worse else f" Use it with run --model {out}."))


@takes("start", "end", "fps", "device")
def scfusion(
    data: Annotated[
        Path, Argument(metavar="DATA", help="A scene with videos, or WILDTRACK's or MultiviewX's folder as it comes.")
    ],
    out: OutModel,
    preset: Annotated[
        str, Option(metavar="NAME", help="paper: the published sizes, with all weights trained. This wants a GPU.")
    ] = "default",
    steps: Steps = None,
    seed: Seed = 0,
    dense: Annotated[bool, Option("--dense", help="Project bilinearly, as the paper's baseline does.")] = False,
    unweighted: Annotated[bool, Option("--unweighted", help="Sum the views without density weights.")] = False,
    beta: Annotated[float, Option(metavar="X", min=0, max=100, help="The weight of the consistency loss.")] = 0.1,
    resume: Annotated[bool, Option("--resume", help="Go on from MODEL's last checkpoint.")] = False,
    backbone: Backbone = DEFAULT_SCENE_BACKBONE,
    **options: Any,
) -> None:
    """Train a scene model on labelled positions."""
    from birdsight.cli import printing
    from birdsight.methods import train_scfusion

    options |= {"steps": steps, "seed": seed, "resume": resume, "backbone": backbone, "progress": True}
    taught = train_scfusion(data, out, preset=preset, dense=dense, weighted=not unweighted, beta=beta, **options)
    _show(taught, "the labels")
    printing.say(f"Written to {out}. Use it with run --model {out}.")


def _show(taught: "TrainingResult", teacher: str) -> None:
    from birdsight.cli import printing

    found, kind = taught.agreement, "held out" if taught.held_out else "that it learnt from"
    table = printing.new_table(f"against {teacher}", "people", "missed", "extra", "mean distance", "MODA", texts=1)
    counts = (str(count) for count in (found.people, found.missed, found.extra))
    distance = f"{found.error_m:.2f} m" if found.missed < found.people else ""
    table.add_row(f"{found.instants} instants {kind}", *counts, distance, f"{found.moda:.1f}")
    printing.console().print(table)


app = Typer(help="Train the papers' networks.", no_args_is_help=True, rich_markup_mode=None)
app.command(cls=Command)(scfusion)


@app.command(cls=Command)
@takes("pose", "start", "end", "fps", "device")
def registration(
    data: Annotated[
        list[Path], Argument(metavar="DATA...", help="Finished runs, labelled scenes, or folders of scenes.")
    ],
    out: OutModel,
    videos: Videos = None,
    epochs: Annotated[int, Option(metavar="N", min=0, help="Passes over the instants.")] = DEFAULT_EPOCHS,
    learning_rate: Annotated[float | None, Option(metavar="X", help="Adam's, in place of the usual one.")] = None,
    seed: Seed = 0,
    resume: Annotated[bool, Option("--resume", help="Go on from the last epoch that MODEL has had.")] = False,
    whole: Annotated[
        bool, Option("--whole", help="Train all of the ResNet on 256×128 crops, as published. This wants a GPU.")
    ] = False,
    backbone: Annotated[str, Option(metavar="MODEL", help="A ResNet, by hub name or folder.")] = DEFAULT_BACKBONE,
    loconet: Annotated[Path | None, Option(metavar="FILE", help="Start from this, not the shipped LocoNet.")] = None,
    **options: Any,
) -> None:
    """Train both networks through the registration, and sweep the thresholds."""
    from birdsight.cli import printing
    from birdsight.methods import train_registration

    options |= {"epochs": epochs, "learning_rate": learning_rate, "seed": seed, "resume": resume, "progress": True}
    limits, errors = train_registration(
        data, out, videos=videos, whole=whole, backbone=backbone, loconet=loconet, **options
    )
    table = printing.new_table("held out", "share", "mean error", texts=1)
    for name, share, sizes in (("cameras", errors.placed, errors.cameras), ("people", errors.found, errors.people)):
        mean = f"{sizes[:, 0].mean():.2f} m, {sizes[:, 1].mean():.1f}°" if len(sizes) else ""
        table.add_row(name, f"{100 * share:.0f} %", mean)
    printing.console().print(table)
    printing.say(f"Thresholds: similarity {limits.similarity:g}, {limits.distance_m:g} m, {limits.angle_deg:g}°.")
    if limits.margin is not None:
        printing.say(
            "One shared person, as published, places these cameras metres off. "
            f"The model joins two cameras by all the people who agree, with a margin of {limits.margin:g}."
        )
    printing.say(f"Written to {out}. Use it with --method paper --model {out}.")


@app.command(cls=Command)
def loconet(
    out: Annotated[Path, Option(metavar="FILE", help="The weights to write, as .safetensors.")],
    seed: Seed = 0,
    width: Annotated[
        int, Option(metavar="N", min=8, max=4096, help="Of its layers. The paper's is 1024.")
    ] = DEFAULT_LOCONET_WIDTH,
    steps: Annotated[int, Option(metavar="N", min=1, max=200_000, help="Batches.")] = DEFAULT_LOCONET_STEPS,
) -> None:
    """Train LocoNet on simulated skeletons. The defaults make the shipped weights."""
    from birdsight.cli import printing
    from birdsight.methods import train_loconet

    train_loconet(out, seed=seed, width=width, steps=steps, progress=True)
    printing.say(f"Written to {out}.")
