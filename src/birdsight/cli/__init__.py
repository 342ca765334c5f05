"""The command line. Commands import their work when they run, so that `--help` is instant."""

import io
import re
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from birdsight._version import __version__
from birdsight.cli import live, mapping, scenes, training, using
from birdsight.cli import live as swarm
from birdsight.cli import training as adapting
from birdsight.cli.options import Command

# As NumPy, DuckDB, PyTorch, OpenCV, OpenVINO and the system say it.
OUT_OF_MEMORY = re.compile(r"MemoryError|OutOfMemory|[Cc]an(?:not|'t) allocate memory|Failed to allocate|bad_alloc")

app = typer.Typer(
    help="One bird's-eye map of people from any cameras, with no calibration. Try: birdsight demo",
    epilog="Exit status: 0 done; 3 done, but some camera is not placed; 2 bad input or usage; 1 anything else.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (
    mapping.run,
    mapping.add,
    mapping.detect,
    mapping.calibrate,
    mapping.track,
    adapting.adapt,
    live.live,
    swarm.node,
    swarm.keys,
    using.view,
    using.pin,
    using.stats,
    using.render,
    using.convert,
    scenes.simulate,
    scenes.score,
    scenes.demo,
):
    app.command(cls=Command)(command)
app.add_typer(training.app, name="train")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"birdsight {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None: ...


def _without_passwords(arguments: Sequence[str]) -> list[str]:
    if not any("://" in argument for argument in arguments):
        return list(arguments)
    from birdsight.io import redact_argument

    return [redact_argument(argument) for argument in arguments]


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a terminal that cannot show a name still gets the table
    try:
        app(_without_passwords(sys.argv[1:] if arguments is None else arguments), prog_name="birdsight")
    except Exception as error:
        from birdsight.core import InputError

        if not isinstance(error, InputError) and OUT_OF_MEMORY.search(f"{type(error).__name__} {error}"):
            plain = "There is not enough memory. Close other programs, or choose a stretch with --start and --end."
        elif isinstance(error, InputError | OSError):
            plain = (
                f"{error.filename}: {error.strerror}." if isinstance(error, OSError) and error.filename else str(error)
            )
        else:
            raise
        print(f"Error: {plain}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
