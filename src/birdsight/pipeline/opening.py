"""Inputs opened for an output: that is checked before any slow work, and what is unfinished is kept beside it."""

from pathlib import Path

from birdsight import io
from birdsight.core import InputError, Sightings
from birdsight.io.streams.addresses import is_address
from birdsight.pipeline.inputs import Inputs, InputsLike, NamedPaths, named_paths, named_texts
from birdsight.pipeline.settings import Reading
from birdsight.pipeline.storing import check_output, check_run_folder
from birdsight.pipeline.unfinished import Unfinished

UNFINISHED = "unfinished"


def opened_for_folder(
    inputs: InputsLike, reading: Reading, out: io.PathLike | None, duration_s: float | None, progress: bool
) -> Inputs:
    if out is None:
        return _opened_alone(inputs, reading, duration_s)
    check_run_folder(folder := Path(out))
    return _opened(inputs, reading, folder / "sightings.parquet", folder / UNFINISHED, duration_s, progress)


def opened_for_file(
    inputs: InputsLike, reading: Reading, out: io.PathLike | None, duration_s: float | None, progress: bool
) -> Inputs:
    if out is None:
        return _opened_alone(inputs, reading, duration_s)
    if (file := Path(out)).suffix.lower() not in (".parquet", ".csv"):
        raise InputError(f"--out {file} must be a file whose name ends in .parquet or .csv.")
    check_output(file, [text for _, text in named_texts(inputs) if not is_address(text)])
    io.check_writable([file])
    return _opened(inputs, reading, file, file.with_name(f"{file.name}.{UNFINISHED}"), duration_s, progress)


def _opened_alone(inputs: InputsLike, reading: Reading, duration_s: float | None) -> Inputs:
    if duration_s is not None:
        raise InputError("Streams are recorded beside the output, so `duration` needs `out`.")
    return Inputs(inputs, reading)


def _opened(
    inputs: InputsLike, reading: Reading, sightings: Path, unfinished: Path, duration_s: float | None, progress: bool
) -> Inputs:
    if isinstance(inputs, Sightings) and duration_s is None:
        return Inputs(inputs, reading)
    io.check_writable([unfinished / "piece"])
    named = (
        named_paths(inputs)
        if duration_s is None
        else _recorded(inputs, reading, duration_s, sightings.parent, progress)
    )
    if (reading.start, reading.end) != (None, None) and sightings.resolve() in (path.resolve() for _, path in named):
        raise InputError(f"{sightings} would be replaced by only a stretch of itself. Choose another --out.")
    return Inputs(named, reading, Unfinished(unfinished))


def _recorded(inputs: InputsLike, reading: Reading, duration_s: float, folder: Path, progress: bool) -> NamedPaths:
    named = named_texts(inputs)
    streams, files = (
        [each for each in named if is_address(each[1])],
        [each for each in named if not is_address(each[1])],
    )
    if not streams:
        raise InputError("--duration is how long to record streams, and no input is one. For files, give --end.")
    from birdsight.pipeline.taping import record  # slow to import, and files need none

    found = named_paths([(name, Path(text)) for name, text in files]) if files else []
    return [*found, *record(streams, duration_s, folder, progress, reading.camera_ca)]
