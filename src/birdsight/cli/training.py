"""train."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from birdsight.cli import adapting, options
from birdsight.cli.command import Command
from birdsight.defaults import DEFAULT_BACKBONE, DEFAULT_EPOCHS, DEFAULT_LOCONET_STEPS, DEFAULT_LOCONET_WIDTH

app = Typer(help="Train the papers' networks on labels.", no_args_is_help=True, rich_markup_mode=None)
app.command(cls=Command)(adapting.scfusion)


@app.command(cls=Command)
def registration(
    data: Annotated[list[Path], Argument(metavar="DATA...", help="Labelled scenes, or folders of them.")],
    out: Annotated[Path, Option(metavar="MODEL", help="The model's folder, for --model.")],
    epochs: Annotated[int, Option(metavar="N", min=0, help="Passes over the instants.")] = DEFAULT_EPOCHS,
    learning_rate: Annotated[float | None, Option(metavar="X", help="Adam's, in place of the usual one.")] = None,
    seed: options.Seed = 0,
    resume: Annotated[bool, Option("--resume", help="Go on from the last epoch that MODEL has had.")] = False,
    whole: Annotated[
        bool, Option("--whole", help="Train all of the ResNet on 256×128 crops, as published. This wants a GPU.")
    ] = False,
    backbone: Annotated[str, Option(metavar="MODEL", help="A ResNet, by hub name or folder.")] = DEFAULT_BACKBONE,
    loconet: Annotated[Path | None, Option(metavar="FILE", help="Start from this, not the shipped LocoNet.")] = None,
    pose: options.Pose = None,
    device: options.Device = "auto",
) -> None:
    """Train both networks through the registration, and sweep the thresholds."""
    from birdsight.cli import printing
    from birdsight.pipeline.training import train_registration

    limits, errors = train_registration(
        data,
        out,
        epochs=epochs,
        learning_rate=learning_rate,
        seed=seed,
        resume=resume,
        whole=whole,
        backbone=backbone,
        loconet=loconet,
        pose=pose,
        device=device,
        progress=True,
    )
    table = printing.new_table("held out", "share", "mean error", texts=1)
    for name, share, sizes in (("cameras", errors.placed, errors.cameras), ("people", errors.found, errors.people)):
        mean = f"{sizes[:, 0].mean():.2f} m, {sizes[:, 1].mean():.1f}°" if len(sizes) else ""
        table.add_row(name, f"{100 * share:.0f} %", mean)
    printing.console().print(table)
    printing.say(f"Thresholds: similarity {limits.similarity:g}, {limits.distance_m:g} m, {limits.angle_deg:g}°.")
    printing.say(f"Written to {out}. Use it with --method paper --model {out}.")


@app.command(cls=Command)
def loconet(
    out: Annotated[Path, Option(metavar="FILE", help="The weights to write, as .safetensors.")],
    seed: options.Seed = 0,
    width: Annotated[
        int, Option(metavar="N", min=8, max=4096, help="Of its layers. The paper's is 1024.")
    ] = DEFAULT_LOCONET_WIDTH,
    steps: Annotated[int, Option(metavar="N", min=1, max=200_000, help="Batches.")] = DEFAULT_LOCONET_STEPS,
) -> None:
    """Train LocoNet on simulated skeletons. The defaults make the shipped weights."""
    from birdsight.cli import printing
    from birdsight.pipeline.training import train_loconet

    train_loconet(out, seed=seed, width=width, steps=steps, progress=True)
    printing.say(f"Written to {out}.")
