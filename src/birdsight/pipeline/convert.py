"""`convert`: rigs, sightings and tracks to and from other programs' formats."""

import filecmp
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from birdsight import io, mapper
from birdsight.core import LONGEST_LAG_S, InputError, Rig, Sightings, TrackSource
from birdsight.inputs import dated, given_masks, is_table, named_path, read_any_rig, read_any_sightings
from birdsight.pipeline.windows import Window, windows
from birdsight.settings import FORMATS, Fps, InputSettings, Moment
from birdsight.store import SIGHTINGS, FinishedRun, check_output, is_run

BY_ENDING = {".json": "birdsight", ".toml": "anipose", ".xml": "opencv", ".csv": "csv", ".parquet": "parquet"}
BY_ENDING |= {".geojson": "geojson", ".mcap": "mcap"}
ALIASES = {"rig": "birdsight", "json": "birdsight", "pose2sim": "anipose", "camera_info": "camera-info"}


def convert(
    source: io.PathLike,
    target: io.PathLike,
    to: str | None = None,
    *,
    units: str | float | None = None,
    left_handed: bool | None = None,
    size: tuple[int, int] | None = None,
    names: Sequence[str] | None = None,
    fps: Fps = None,
    start: Moment = None,
    end: Moment = None,
    timezone: str | None = None,
    rig: io.PathLike | None = None,
) -> str:
    """What `source` holds is recognised. `to` may be left out where the ending of `target` tells. Gives the format."""
    reading, target, path = (
        InputSettings(start, end, fps=fps, size=size, timezone=timezone),
        Path(target),
        named_path(source)[1],
    )
    to = ALIASES.get(name := (to or BY_ENDING.get(target.suffix.lower(), "")).lower(), name)
    if not any(to in formats for formats in FORMATS.values()):
        choices = "; ".join(f"{what}: {', '.join(formats)}" for what, formats in FORMATS.items())
        raise InputError(f"Name the format to write with --to. For {choices}.")
    mapped = path.is_dir() and is_run(path)
    is_plain = mapped or (path.is_file() and path.suffix.lower() in (".csv", ".parquet", ".json"))
    foreign = None if is_plain else io.import_rig(path)
    what = _content(path, to, mapped, bool(foreign))
    if to == "birdsight" and what != "rigs":
        to = "parquet" if target.suffix.lower() == ".parquet" else "csv"
    if to not in FORMATS[what]:
        raise InputError(f"{path} holds {what}, which convert to {', '.join(FORMATS[what])}, not to {to}.")
    if (to == "parquet") != (target.suffix.lower() == ".parquet"):
        raise InputError(f"{target}: a file's name ends in .parquet if it is Parquet, and only then.")
    check_output(target, (), [path, rig])
    with _staged(target) as staged:
        if what == "sightings":
            sightings = read_any_sightings(*named_path(source), reading)
            io.check_named_rates(fps, sightings.cameras if io.sightings_files(path) else ())
            clock, reading = dated([sightings], {}, reading)
            sightings.between(*reading.span_s).about(clock=clock).mapped(Sightings.in_order).write(staged)
        elif to in ("boxes", "mot-boxes"):
            seen = _identified(finished := FinishedRun(path, timezone=timezone), finished.chosen_s(start, end))
            if to == "boxes":
                io.write_boxes(seen, staged)
            else:
                io.write_mot_boxes(seen, staged, {name: io.rate_of(fps, name) for name in finished.rig.names})
        elif what == "tracks":
            io.check_named_rates(fps, ())
            span_s = FinishedRun(path, timezone=timezone).chosen_s(start, end)
            finished = FinishedRun(path, span_s, timezone)
            if not (tracks := io.TracksBetween(finished, *span_s)).span_s:
                raise InputError(f"{path} has no tracks{' between --start and --end' if finished.span_s else ''}.")
            _write_tracks(
                tracks, read_any_rig(Path(rig), {}) if rig else finished.rig, staged, to, io.rate_of(fps, io.OTHERS)
            )
        else:
            if to == "colmap" and any((target / name).exists() for name in (*io.COLMAP_FILES[::2], "frames.txt")):
                raise InputError(f"{target} holds another COLMAP model. Name an empty folder.")
            unit_m = None if units is None else io.unit_length_m(units)
            cameras = foreign and io.normalised_cameras(foreign, path, unit_m, left_handed, False)
            found = Rig(tuple(cameras)) if cameras else io.read_rig(path / "rig.json" if path.is_dir() else path)
            found = _renamed(_sized(found, size, path), names)
            io.write_rig(found, staged) if to == "birdsight" else io.export_rig(found, staged, to, unit_m or 1.0)
    return to


def _content(path: Path, to: str, mapped: bool, is_foreign_rig: bool) -> str:
    if mapped:
        return "rigs" if to in FORMATS["rigs"] else "tracks"
    if is_foreign_rig:
        return "rigs"
    if io.sightings_files(path):
        return "sightings"
    if is_table(path):
        return "tracks" if io.holds_points(path) else "sightings"
    if path.suffix.lower() == ".json" or (path / "rig.json").exists():
        return "rigs"
    raise InputError(f"{path} is no rig, sightings or tracks in a format that birdsight knows.")


@contextmanager
def _staged(target: Path) -> Iterator[Path]:
    """Where to write a file or a folder that then becomes `target`, unless that would replace somebody else's file."""
    if not target.is_dir() and not target.exists():
        io.check_writable([target])
    target = target.resolve()
    with io.atomic_files(target.parent) as staging:
        yield staging / target.name
        pairs = [(file, target.parent / file.relative_to(staging)) for file in staging.rglob("*") if file.is_file()]
        io.check_writable(old for new, old in pairs if not (old.is_file() and filecmp.cmp(new, old, shallow=False)))


def _identified(run: FinishedRun, span_s: tuple[float, float]) -> Iterator[Sightings]:
    """The boxes that are somebody's, in all groups, with their ids."""
    if not (run.folder / SIGHTINGS).is_file():
        raise InputError(f"{run.folder} has no {SIGHTINGS}, so it has no boxes.")
    runs, found = [each for each in (run, *run.groups.values()) if each.rig.levels], False
    cameras = {camera.name: camera for each in runs for camera in each.rig.cameras}
    seen = io.open_sightings(run.folder / SIGHTINGS).mapped(given_masks(None, run.folder, {}).applied)
    seen = Window(*span_s).own(seen.of_cameras(cameras), cameras)
    for window in windows(seen, cameras) if seen.span_s else ():
        sightings = window.own(seen, cameras).whole().in_order()
        ids, near_s = np.full(len(sightings), -1), (window.start_s - LONGEST_LAG_S, window.end_s + LONGEST_LAG_S)
        for each in runs:
            tracks = each.between(max(near_s[0], span_s[0] - LONGEST_LAG_S), min(near_s[1], span_s[1] + LONGEST_LAG_S))
            ids = np.maximum(ids, mapper.identify(sightings, each.rig, tracks))
        if (ids >= 0).any():
            found = True
            yield replace(sightings, person_id=ids).keep_boxes(ids >= 0)
    if not found:
        stretch = " between --start and --end" * bool(run.span_s and np.isfinite(span_s).any())
        raise InputError(f"{run.folder} has no boxes of tracked people{stretch}.")


def _write_tracks(tracks: TrackSource, rig: Rig, path: Path, to: str, fps: float | None) -> None:
    if to in ("csv", "parquet"):
        io.write_tracks(tracks, path)
    elif to == "geojson":
        if rig.origin_deg is None:
            raise InputError("GeoJSON is in latitude and longitude. Pin the run by those first: birdsight pin.")
        io.write_tracks_geojson(tracks, rig.origin_deg, path)
    elif to == "mcap":
        io.write_mcap(tracks, rig, path)
    elif to == "pedpy":
        io.write_pedpy(tracks, fps, path)
    else:
        io.write_mot(tracks, fps, path, world_columns=to == "mot-3d")


def _sized(rig: Rig, size: tuple[int, int] | None, path: Path) -> Rig:
    if size is None and any(camera.image_size == io.UNKNOWN_SIZE for camera in rig.cameras):
        raise InputError(f"{path} does not say how large its pictures are. Give --size, like 1920x1080.")
    cameras = (replace(c, image_size=size) if size and c.image_size == io.UNKNOWN_SIZE else c for c in rig.cameras)
    return replace(rig, cameras=tuple(cameras))


def _renamed(rig: Rig, names: Sequence[str] | None) -> Rig:
    if names is None:
        return rig
    names = [io.tidy_name(name) for name in names]
    if len(set(names)) != len(names) or len(names) != len(rig.cameras) or not all(names):
        raise InputError(f"--names needs a different name for each of {', '.join(rig.names)}, in that order.")
    new = dict(zip(rig.names, names, strict=True))
    return replace(rig, cameras=tuple(replace(camera, name=new[camera.name]) for camera in rig.cameras), links=())
