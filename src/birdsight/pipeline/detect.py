"""`detect`: footage → sightings."""

from pathlib import Path
from typing import Any

from birdsight import io
from birdsight.core import InputError, Sightings
from birdsight.inputs import Inputs, InputsLike, Unfinished, named_paths, named_texts
from birdsight.methods import method_appearance, paper_method
from birdsight.settings import InputSettings, PathLike
from birdsight.store import check_output


def detect(inputs: InputsLike, *, out: PathLike | None = None, progress: bool = False, **options: Any) -> Sightings:
    """Finds the people in footage. `options` are the fields of `birdsight.settings.InputSettings`.

    With the file `out`, it writes them there, and goes on where it was stopped.
    """
    return detect_lazily(inputs, None if out is None else Path(out), progress, options).whole().in_order()


def detect_lazily(inputs: InputsLike, file: Path | None, progress: bool, options: dict[str, Any]) -> io.LazySightings:
    settings = InputSettings(**options)
    if file:
        check_output(file, (".parquet", ".csv"), [text for _, text in named_texts(inputs) if not io.is_address(text)])
    opened = open_inputs(inputs, settings, file, file and file.with_name(f"{file.name}.unfinished"), progress)
    if opened.footage:
        paper_method(opened)  # for its refusals
    sightings = opened.lazily(progress, appearance=method_appearance)
    if file:
        sightings.write(file)
        sightings = sightings.settled(file)
        opened.finish()
    return sightings


def open_inputs(
    inputs: InputsLike,
    settings: InputSettings,
    out: Path | None,
    unfinished: Path | None,
    progress: bool,
    *,
    as_export: bool | None = None,
) -> Inputs:
    """For sightings that will go to `out`. Streams are recorded beside it first, and pieces kept in `unfinished`."""
    if out is None and settings.duration is not None:
        raise InputError("Streams are recorded beside the output, so `duration` needs `out`.")
    if out is None or unfinished is None or (isinstance(inputs, Sightings) and settings.duration is None):
        return Inputs(inputs, settings)
    io.check_writable([unfinished / "piece"])
    named = named_texts(inputs)
    streams = [each for each in named if settings.duration and io.is_address(each[1])]
    if settings.duration and not streams:
        raise InputError("--duration is how long to record streams, and no input is one. For files, give --end.")
    paths = [path for each in named if each not in streams for path in named_paths([each])]
    if (settings.start, settings.end) != (None, None) and out.resolve() in (path.resolve() for _, path in paths):
        raise InputError(f"{out} would be replaced by only a stretch of itself. Choose another --out.")
    if settings.duration:
        from birdsight.inputs import record  # slow to import, and files need none

        paths += record(streams, settings.duration, out.parent, progress, settings.camera_ca)
    return Inputs(paths, settings, Unfinished(unfinished), as_export)
