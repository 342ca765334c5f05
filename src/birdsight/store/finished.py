"""Reading a stored map: run.json, and a run's or a live map's folder in its present frame."""

import hashlib
import json
import logging
import platform
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from importlib.metadata import PackageNotFoundError, version
from itertools import islice
from pathlib import Path
from time import time_ns
from typing import Any
from urllib.parse import unquote

import numpy as np
from numpy.typing import ArrayLike
from pydantic import ConfigDict, Field

from birdsight import inputs, io, viewer
from birdsight._version import __version__
from birdsight.analytics import Shapes, Stats
from birdsight.core import UNIX_TIME_S, Array, Clock, InputError, Rig, Sim2, Tracks, TrackSource, stretches
from birdsight.settings import Fps, InputSettings, Moment
from birdsight.store.corrections import Corrected, read_corrections
from birdsight.store.frames import ZONES, FrameMove, laid_overlay, laid_overlays, placed_shapes, total
from birdsight.store.live_folder import ALL_TIME, LiveFolder, is_live
from birdsight.viewer import Shown

log = logging.getLogger(__name__)

DESCRIPTION, REPORT, GROUPS = "run.json", "report.html", "groups"
LIBRARIES = ("av", "duckdb", "nncf", "numba", "numpy", "openvino", "scipy", "torch", "transformers")
NOTABLE_M = 0.05  # a smaller change of frame is within the map's own errors
SETTLED_NS = 2 * 10**9  # some disks round the times of files to this, so a newer one may change unseen
STILLS_SOUGHT = 16  # each costs a seek


class Input(io.Document):
    name: str | None = None
    path: Path


class Settings(io.Document):
    model_config = ConfigDict(extra="allow")

    fps: float | dict[str, float] | None = None
    topics: list[str] | str = ""
    rig: str | None = None
    area: list[list[float]] | None = None
    start: float | None = None
    end: float | None = None

    @property
    def span_s(self) -> tuple[float, float]:
        return InputSettings(self.start, self.end).span_s


class Description(io.Document):
    model_config = ConfigDict(extra="allow")

    inputs: list[Input] = Field(default_factory=list)
    settings: Settings = Settings()
    area_m: list[list[float]] | None = None  # `settings.area` in the present frame
    moves: list[FrameMove] = Field(default_factory=list)
    detection: dict[str, dict[str, int]] = Field(default_factory=dict)  # what each detector did, by camera
    recorded: dict[str, list[tuple[float, float]]] = Field(default_factory=dict)  # by camera, on its own clock
    blind: dict[str, list[tuple[float, float]]] = Field(default_factory=dict)  # in which its pictures showed nothing
    last_id: int | None = None  # nobody has a higher one, in any group
    clock: Clock | None = None  # the calendar of the map's clock
    digests: dict[str, str] | None = None  # of the files that birdsight could make again as they are

    @property
    def area(self) -> Array | None:
        return np.array(self.area_m) if self.area_m else None

    @classmethod
    def of(cls, about: dict[str, Any]) -> "Description":
        return cls.model_validate_json(json.dumps(about, default=str))

    @classmethod
    def read(cls, folder: Path) -> "Description":
        path = folder / DESCRIPTION
        return io.read_document(path, cls, "a run's description") if path.exists() else cls()

    def write(self, folder: Path) -> None:
        versions = {"birdsight": __version__, "python": platform.python_version()}
        for name in LIBRARIES:
            with suppress(PackageNotFoundError):
                versions[name] = version(name)
        heading = {"format": "birdsight.run", "version": 1, "origin": io.SIGNATURE}
        content = heading | {"versions": versions} | self.model_dump(warnings=False) | heading
        io.write_text(json.dumps(content, indent=2, default=str) + "\n", folder / DESCRIPTION)


def digest(path: Path) -> str:
    state = path.stat()
    is_settled = time_ns() - state.st_ctime_ns > SETTLED_NS
    return _digest(path, state.st_ino, state.st_size, state.st_ctime_ns if is_settled else time_ns(), state.st_mtime_ns)


@lru_cache(16)
def _digest(path: Path, *state: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]


def stored_tracks(path: Path, timezone: str | None = None) -> TrackSource:
    """A run's own need no checking, unless they were edited."""
    is_intact = False
    with suppress(InputError, OSError):
        noted = (Description.read(path.parent).digests or {}).get(path.name)
        is_intact = bool(noted) and noted == digest(path)
    return io.open_tracks(path, timezone, is_intact=is_intact)


def on_map_clock(
    recorded: Mapping[str, ArrayLike], blind: Mapping[str, ArrayLike], rig: Rig
) -> dict[str, Array] | None:
    """When each camera could see."""
    seeing_s = {name: stretches.common(own, stretches.outside(blind.get(name, ()))) for name, own in recorded.items()}
    return {c.name: c.reference_time(seeing_s[c.name]) for c in rig.cameras if c.name in seeing_s} or None


def used_rig_file(tracks: Path) -> Path:
    """Where `track` keeps the rig that it used."""
    return tracks.with_name(f"{tracks.name}.rig.json")


def group_folder(run: Path, name: str) -> Path:
    return run / GROUPS / re.sub(r"^\.|[. ]$", lambda end: f"%{ord(end[0]):02X}", io.file_name(name))


def group_folders(run: Path) -> dict[str, Path]:
    """By the names of the groups that are not joined to the map."""
    described = sorted((run / GROUPS).glob(f"*/{DESCRIPTION}"))
    return {unquote(file.parent.name): file.parent for file in described if io.is_own(file)}


def is_run(path: Path) -> bool:
    io.recover_folder(path)
    return (path / "tracks.csv").exists() or is_live(path)


class FinishedRun:
    """From a run's or a live map's folder, or from a tracks file, whose rig and zones are those beside it.

    Of a live map, only the tracks in `span_s` are read, as they are when they are first asked for. `timezone` goes
    before the run's own, and is that of a table's dates that have no offset.
    """

    def __init__(self, path: io.PathLike, span_s: tuple[float, float] = ALL_TIME, timezone: str | None = None) -> None:
        path = Path(path)
        io.recover_folder(path.parent)
        if not path.exists():
            raise InputError(f"{path}: there is no such file or folder.")
        if path.is_dir() and not is_run(path):
            raise InputError(f"{path} has no tracks.csv. Give the folder that `birdsight run` or `live` wrote.")
        self.folder, self._tracks_file = (path, path / "tracks.csv") if path.is_dir() else (path.parent, path)
        self.live, self._span_s = LiveFolder(path) if is_live(path) else None, span_s
        self._timezone = InputSettings(timezone=timezone).timezone

    @cached_property
    def rig(self) -> Rig:
        if self.live:
            return self._live_rig[0]
        files = [file for file in (used_rig_file(self._tracks_file), self.folder / "rig.json") if file.exists()]
        return io.read_rig(files[0]) if files else Rig(())

    @cached_property
    def description(self) -> Description:
        return Description() if self.live else Description.read(self.folder)

    @cached_property
    def groups(self) -> dict[str, "FinishedRun"]:
        folders = group_folders(self.folder) if self._tracks_file.name == "tracks.csv" else {}
        return {name: FinishedRun(folder) for name, folder in folders.items()}

    @property
    def is_group(self) -> bool:
        folder = self.folder.resolve()
        return folder in group_folders(folder.parent.parent).values()

    @cached_property
    def moves(self) -> list[FrameMove]:
        return self._live_rig[1] if self.live else self.description.moves

    @cached_property
    def stored(self) -> TrackSource:
        """The tracks as they are on disk."""
        if self.live:
            return self.live.tracks(len(self.moves))
        return stored_tracks(self._tracks_file, self._timezone)

    @property
    def corrections_folder(self) -> Path | None:
        """A run's has those of its groups too. Another file of tracks has none."""
        own = self.folder.resolve().parent.parent if self.is_group else self.folder
        return own if self._tracks_file.name == "tracks.csv" else None

    @cached_property
    def corrected(self) -> Corrected:
        """The stored tracks with the user's corrections. `tracks`, `pieces` and `between` give those."""
        own = read_corrections(folder) if (folder := self.corrections_folder) else []
        if self.is_group:
            own = [each for each in own if each.cameras & set(self.rig.names)]
        else:
            own = [each for each in own if not any(each.cameras & set(g.rig.names) for g in self.groups.values())]
        return Corrected(self.stored, self.rig, own, self._warn_of_lost)

    def _warn_of_lost(self, what: str, time_s: float) -> None:
        moment = self.clock.text(time_s) if self.clock else f"{time_s:.1f} s"
        log.warning("The %s at %s no longer finds its person, and does nothing. `view` lists it.", what, moment)

    @cached_property
    def staff(self) -> set[int]:
        """The ids of those whom the user has marked."""
        return self.corrected.staff()

    @cached_property
    def tracks(self) -> Tracks:
        """All at once. Of a live map, those in its `span_s`."""
        return Tracks.concatenate(self.pieces(*(self._span_s if self.live else ALL_TIME)))

    @property
    def span_s(self) -> tuple[float, float] | None:
        """The times of the first and last rows, if there are any."""
        return self.stored.span_s

    def pieces(self, start_s: float = -np.inf, end_s: float = np.inf) -> Iterator[Tracks]:
        """The rows of that stretch in order of time, in pieces that fit in memory. No instant is cut in two."""
        return self.corrected.tracks.pieces(start_s, end_s)

    def between(self, start_s: float, end_s: float) -> Tracks:
        return Tracks.concatenate(self.pieces(start_s, end_s))

    @cached_property
    def clock(self) -> Clock | None:
        """None if the start is not known."""
        if self.live:
            return Clock(self._timezone or self.live.manifest().settings.get("timezone") or "UTC")
        own = self.description.clock if self._tracks_file.name == "tracks.csv" else None
        own = own or (Clock() if self.span_s and self.span_s[0] > UNIX_TIME_S else None)
        return own and Clock(self._timezone or own.timezone, own.zero_s)

    def chosen_s(self, start: Moment, end: Moment) -> tuple[float, float]:
        """The user's `start` and `end`, which may be local dates and times, as timestamps."""
        if (start, end) == (None, None):
            return ALL_TIME
        recorded_s = np.concatenate(
            [np.ravel(self.span_s or ()), *(own.ravel() for own in (self.recorded or {}).values())]
        )
        recording_s = (recorded_s.min(), recorded_s.max()) if len(recorded_s) else None
        return InputSettings(start, end).span_on(self.clock, recording_s)

    @cached_property
    def recorded(self) -> dict[str, Array] | None:
        """For each camera, (N, 2) stretches of the map's clock in which it gave pictures. None if that is not known."""
        if self.live:
            return self.live.recorded() or None
        return (
            on_map_clock(self.own_recorded, self.description.blind, self.rig)
            if self._tracks_file.name == "tracks.csv"
            else None
        )

    @cached_property
    def own_recorded(self) -> dict[str, Array]:
        """Of a run, on each camera's own clock. Version 1 of run.json need not have it, and then the sightings tell."""
        if self.description.recorded:
            return {name: np.reshape(own_s, (-1, 2)) for name, own_s in self.description.recorded.items()}
        with suppress(InputError):
            seen = io.open_sightings(self.folder / io.SIGHTINGS).between(*self.description.settings.span_s)
            return {name: seen.stretches_s(name) for name in seen.cameras}
        return {}

    @cached_property
    def _live_rig(self) -> tuple[Rig, list[FrameMove]]:
        return LiveFolder(self.folder).rig(self._span_s)

    def shapes(self, path: io.PathLike | None = None) -> Shapes:
        """The zones and lines of that file, else the run's own, in the map's present frame."""
        if path is None and not (self.folder / ZONES).exists():
            return Shapes()
        path = Path(path or self.folder / ZONES)
        drawing = io.read_drawing(path, self.rig.origin_deg)
        if (reach_m := self.move_since(drawing, path).reach_m(self.rig)) > NOTABLE_M:
            log.warning(
                "The map has moved by up to %.1f m since %s was saved. To move its shapes along, run: birdsight pin "
                "%s --move-zones %s. If they are in the present frame already, save the file again.",
                *(reach_m, path, self.folder, path),
            )
        return placed_shapes(drawing, self.rig, str(path))

    def shown(self, shapes: Shapes | None = None, footage: dict[str, "io.Footage"] | None = None) -> Shown:
        """By default with its own shapes, if they can be read. Floors that it lacks come from `footage`."""
        if shapes is None:
            with suppress(InputError):
                shapes = self.shapes()
        pictures = laid_overlays(self.folder, self.rig)
        lacking = {
            name for file, own in viewer.floor_rigs(self.rig).items() if file not in pictures for name in own.names
        }
        pictures |= self._floors({name: each for name, each in (footage or {}).items() if name in lacking})
        return Shown(self.rig, self, pictures, shapes or Shapes(), self.clock, self.recorded, self.corrected.staff)

    def move_since(self, drawing: io.Drawing, path: Path) -> Sim2:
        """For a user's own file in metres, which does not say what frame it is in."""
        if drawing.landmarks or drawing.was_in_degrees:
            return Sim2()
        return total([each for each in self.moves if each.made_s > path.stat().st_mtime])

    def overlay(self, name: str) -> io.Overlay | None:
        return laid_overlay(self.folder / name, self.rig)

    def show_in_report(self, shapes: Shapes | None = None, stats: Stats | None = None) -> None:
        """Writes the run's report again, if it has one. `stats` are those of the shapes."""
        if self._tracks_file.name == "tracks.csv" and io.is_own(self.folder / REPORT):
            groups = {name: each.shown() for name, each in self.groups.items()}
            page = viewer.site_html(
                replace(self.shown(shapes), stats=stats), groups, len(self.moves), None, self.description.detection
            )
            io.write_text(page, self.folder / REPORT)

    def footage(self, videos: Iterable[io.PathLike] | None, fps: Fps) -> dict[str, "io.Footage"]:
        """The cameras' footage: the run's own inputs, unless the user says where it is."""
        about = Description.read(self.folder)
        named = inputs.named_paths(videos) if videos else [(each.name, each.path) for each in about.inputs]
        for _, path in named:
            if not path.exists():
                log.warning("%s is gone. If it has moved, give its place with --videos.", path)
        filmed = [(name, path) for name, path in named if path.exists() and not inputs.holds_sightings(path)]
        rates = io.by_camera(about.settings.fps) | io.by_camera(fps)
        # Names are read in the zone in which the run read them, whatever zone it is shown in.
        clock = about.clock if about.clock and (about.detection or not videos) else self.clock
        topics, as_export = () if videos else about.settings.topics, bool(clock and not clock.zero_s)
        found = io.find_footage(filmed, rates, topics, clock.timezone if clock else None, as_export=as_export)
        io.check_named_rates(fps, [name for name, each in found.items() if each.counts_frames])
        if videos and (strangers := found.keys() - set(self.rig.names)):
            cameras = ", ".join(self.rig.names)
            raise InputError(f"The run has no camera {min(strangers)}, but {cameras}. NAME=INPUT names a video.")
        return {name: found[name] for name in self.rig.names if name in found}

    def _floors(self, footage: dict[str, "io.Footage"]) -> dict[str, io.Overlay]:
        """It takes the run's sightings, which say where its people are."""
        if not footage or not (self.folder / "sightings.parquet").exists():
            return {}
        sightings, backgrounds = io.open_sightings(self.folder / io.SIGHTINGS), {}
        for name in footage.keys() & set(sightings.cameras):
            own, stills = sightings.of_cameras([name]), viewer.Stills()
            own_s, times_s = own.stretches_s(name), []
            lengths_s = np.r_[0, np.diff(own_s).cumsum()].repeat(2)[1:-1]
            for start_s in np.interp(np.linspace(0, lengths_s[-1], STILLS_SOUGHT + 1)[:-1], lengths_s, own_s.ravel()):
                for frame in islice(footage[name].frames(io.Sampling(None, float(start_s) - 1e-3)), 1):
                    stills.keep(*frame)
                    times_s.append(frame[0])
            backgrounds[name] = stills.background(own.near(times_s))
        return viewer.stitch_floors(self.rig, self, backgrounds)
