"""`--duration`: streams recorded to files, which are then footage like any other."""

import logging
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from birdsight import io
from birdsight.core import InputError
from birdsight.io import OPENING_S, SAME_SHAPE, Connection, StreamRecorder, check_connections, dated, named_streams, now
from birdsight.progress import progress_bar

log = logging.getLogger(__name__)

FOOTAGE = "footage"
POLL_S = 0.05
PARTING_S = 2.0


def record(
    named: Sequence[tuple[str | None, str]],
    duration_s: float,
    folder: Path,
    progress: bool = False,
    ca: io.PathLike | None = None,
) -> list[tuple[str, Path]]:
    """From addresses, each with the name that the user gave it, if any. No earlier recording is replaced."""
    streams, zero_s = named_streams(named, ca=ca), now()
    place = folder / FOOTAGE / dated(zero_s)
    while place.exists():
        place = place.with_name(f"{place.name}+")
    io.check_writable([place / "camera.mkv"])
    place.mkdir(parents=True)
    tapes = {name: StreamRecorder(place / stem, zero_s) for name, stem in _stems(list(streams)).items()}
    connections = [Connection(name, streams[name], tape, thorough=True) for name, tape in tapes.items()]
    try:
        for connection in connections:
            connection.start()
        _await(connections)
        with progress_bar("Recording", progress, duration_s) as advance:
            start_s = now()
            while (done_s := now() - start_s) < duration_s and any(each.link != "ended" for each in connections):
                check_connections(connections, others=True)
                for failure in filter(None, (tape.failure for tape in tapes.values())):
                    raise failure
                advance(done_s)
                time.sleep(POLL_S)
    finally:
        _end(connections, tapes, place)
    return [(name, path) for name, tape in tapes.items() for path in _usable(name, tape)]


def _await(connections: list[Connection]) -> None:
    """A recording that lacks a camera from the start is not worth waiting for."""
    end_s = now() + OPENING_S
    while absent := [each for each in connections if each.link not in ("running", "ended")]:
        if failed := [each for each in absent if each.is_barred or now() > end_s]:
            raise InputError(f"Camera {failed[0].name}, at {failed[0].address}: {failed[0].note or 'it is silent'}.")
        time.sleep(POLL_S)


def _end(connections: list[Connection], tapes: Mapping[str, StreamRecorder], place: Path) -> None:
    for connection in connections:
        connection.stop()
    end_s = now() + PARTING_S
    for connection in connections:
        connection.join(max(end_s - now(), 0.0))
        tapes[connection.name].close()
    if not any(place.iterdir()):
        place.rmdir()
    else:
        log.warning("The recordings are in %s.", place)


def _usable(name: str, tape: StreamRecorder) -> list[Path]:
    if not tape.parts:
        raise InputError(f"Camera {name} sent no whole picture. Give a longer --duration.")
    shapes = [width / height for _, (width, height) in tape.parts]
    usable = [
        path for (path, _), shape in zip(tape.parts, shapes, strict=True) if abs(shape / shapes[0] - 1) <= SAME_SHAPE
    ]
    if len(usable) < len(shapes):
        log.warning("The pictures of camera %s changed their shape. Only those of the first shape are used.", name)
    return usable


def _stems(names: list[str]) -> dict[str, str]:
    """File names that any system takes, and tells apart."""
    stems: dict[str, str] = {}
    for name in names:
        stem = re.sub(r"[^\w.-]+", "_", name).lstrip(".")[:100] or "camera"
        while any(stem.lower() == other.lower() for other in stems.values()):
            stem += "_"
        stems[name] = stem
    return stems
