"""The user's inputs, opened and checked, and then turned into sightings."""

import glob
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from birdsight import distillation, io
from birdsight.core import MOST_CAMERAS, Array, InputError, Sightings
from birdsight.inputs.dating import dated
from birdsight.inputs.resuming import Unfinished, footage_fingerprint
from birdsight.io import (
    LazySightings,
    Odometry,
    VideoInfo,
    check_named_rates,
    import_sightings,
    is_address,
    rate_of,
    recording_order,
    recover_folder,
    redacted,
    sightings_files,
    split_name,
    tidy_name,
)
from birdsight.settings import InputSettings

if TYPE_CHECKING:
    from birdsight.distillation import Student
    from birdsight.inputs.detection import AppearanceLoader
    from birdsight.io import Footage

log = logging.getLogger(__name__)

InputsLike: TypeAlias = Sightings | io.PathLike | Iterable[io.PathLike] | Mapping[str, io.PathLike]
Named: TypeAlias = Sequence[tuple[str | None, io.PathLike]]
NamedPaths: TypeAlias = list[tuple[str | None, Path]]

TABLE_ENDINGS = (".csv", ".parquet", ".tsv", ".txt")
HELD_ROWS = 300_000  # so few are read once, and kept in memory
TOUCHING_S = 0.002  # two files may share one frame


class Inputs:
    def __init__(
        self,
        inputs: InputsLike | Named,
        reading: InputSettings,
        unfinished: Unfinished | None = None,
        as_export: bool | None = None,
    ) -> None:
        """`as_export` settles whether videos with times in their names are a recorder's."""
        self.settings, self._unfinished = reading, unfinished
        self.named = [] if isinstance(inputs, Sightings) else named_paths(inputs)
        self.tables = [LazySightings.of(inputs)] if isinstance(inputs, Sightings) else []
        seen = [(name, path) for name, path in self.named if holds_sightings(path)]
        self.tables += [read_any_sightings(name, path, reading) for name, path in seen]
        _check_apart(self.tables, [path for _, path in seen])
        self.backgrounds: dict[str, Array | None] = {}  # these three are those of `Detected`, once footage is detected
        self.students: dict[str, Student] = {}
        self.shares: dict[str, dict[str, int]] = {}
        self.footage: dict[str, Footage] = {}
        if filmed := [(name, path) for name, path in self.named if (name, path) not in seen]:
            from birdsight.io import find_footage  # slow to import, and work on sightings needs none

            self.footage = find_footage(
                filmed, reading.fps, reading.topics, reading.timezone, as_export=as_export, summarises=True
            )
            self.students = given_students(reading)
        counted = [name for name, each in self.footage.items() if each.counts_frames]
        for table, (_, path) in zip(self.tables, seen, strict=False):
            counted += table.cameras if sightings_files(path) else ()
        check_named_rates(reading.fps, counted)
        self.image_sizes = {
            name: (int(width), int(height))
            for table in self.tables
            for name, (width, height) in zip(table.cameras, table.outline.image_sizes, strict=True)
        }
        if twice := self.image_sizes.keys() & self.footage.keys():
            raise InputError(f"Camera {min(twice)} has both footage and sightings. Give one of them.")
        self.image_sizes |= {name: footage.image_size for name, footage in self.footage.items()}
        if len(self.image_sizes) > MOST_CAMERAS:
            raise InputError(f"{self}: there are {len(self.image_sizes)} cameras. birdsight takes {MOST_CAMERAS}.")
        self.clock, self.settings = dated(self.tables, self.footage, reading)  # `start` and `end` are now seconds
        self._narrow()

    def _narrow(self) -> None:
        """To the files between `start` and `end`. A recorder's camera that has none there is left out."""
        chosen = {name: each.between(*self.settings.span_s) for name, each in self.footage.items()}
        self.footage = {name: each for name, each in chosen.items() if each is not None}
        if chosen and not self.footage and not self.tables:
            raise InputError(f"{self}: there is no frame between --start and --end.")
        for name in chosen.keys() - self.footage.keys():
            log.warning("Camera %s has no footage between --start and --end, and is left out.", name)
            del self.image_sizes[name]

    def __str__(self) -> str:
        paths = [str(path) for _, path in self.named] or ["the sightings"]
        return ", ".join(paths[:4]) + (f" and {len(paths) - 4} more" if len(paths) > 4 else "")

    def stretches_s(self) -> dict[str, Array]:
        """When each camera has frames, by its own clock. For footage, this is rough."""
        tables = LazySightings.joined(self.tables).index if self.tables else {}
        filmed = {name: each.stretches_s for name, each in self.footage.items()}
        return {name: each.stretches_s for name, each in tables.items()} | filmed

    def sightings(self, progress: bool, *, detects: bool = True) -> Sightings:
        return self.lazily(progress, detects=detects).whole()

    def lazily(
        self,
        progress: bool,
        odometry: Odometry | None = None,
        *,
        detects: bool = True,
        appearance: "AppearanceLoader | None" = None,
        known: Mapping[str, Array] | None = None,
    ) -> LazySightings:
        """`odometry` goes before what the inputs have for the same cameras. `detects` takes in the footage too.

        Each camera's `known` stretches are left out, and then nothing need be left.
        """
        span_s = self.settings.span_s
        parts = [(table.without(known) if known else table).between(*span_s) for table in self.tables]
        if self.footage and detects:
            from birdsight.inputs.scheduling import detect_footage

            seen, self.backgrounds, self.students, self.shares = detect_footage(
                self.footage, self.settings, progress, self._unfinished, appearance, self.students, known
            )
            parts.append(seen)
        joined = LazySightings.joined(parts).about(clock=self.clock)
        if odometry or joined.minutes[:, 1].sum() * joined.row_weight <= HELD_ROWS:
            sightings = joined.whole().in_order()
            joined = LazySightings.of(_with_odometry(sightings, odometry) if odometry and len(sightings) else sightings)
        stretch = "" if np.isinf(span_s).all() else " between --start and --end"
        if known is None and not joined.span_s:
            raise InputError(f"{self}: there is no frame{stretch}.")
        if known is None and not joined.minutes[:, 2].any():
            self.finish()
            raise InputError(f"{self}: nobody is seen{stretch}. birdsight needs people in view.")
        return joined

    def start_from(self, folder: Path) -> None:
        """Takes that run's students, unless they were taught on this very footage: a repeated run repeats exactly."""
        if self.footage and self.settings.distill and not self.settings.student:
            with suppress(InputError):  # there are none, or they are damaged, and new ones are taught
                kept = distillation.read_students(folder)
                own = {name: footage_fingerprint(each) for name, each in self.footage.items()}
                self.students = {name: each for name, each in kept.items() if each.footage != own.get(name)}

    def finish(self) -> None:
        """Once the result is safe, the pieces that it came from are deleted."""
        if self._unfinished and self.footage:
            self._unfinished.clear()


def given_students(reading: InputSettings) -> dict[str, "Student"]:
    return distillation.read_students(Path(reading.student).expanduser()) if reading.student else {}


def is_table(path: Path) -> bool:
    return path.suffix.lower() in TABLE_ENDINGS and not path.is_dir()


def holds_sightings(path: Path) -> bool:
    """A folder that has footage too is footage."""
    if not path.is_dir():
        return is_table(path) or path.suffix.lower() == ".json"
    if not sightings_files(path):
        return False
    from birdsight.io import FOOTAGE_ENDINGS

    endings = {file.suffix.lower() for pattern in ("*", "*/*") for file in path.glob(pattern)}
    return not endings & FOOTAGE_ENDINGS


def named_texts(inputs: InputsLike | Named) -> list[tuple[str | None, str]]:
    """Each path or address, with the name that the user gave its camera, if any."""
    if isinstance(inputs, Sightings):
        return []
    listed = (
        inputs.items() if isinstance(inputs, Mapping) else [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    )
    named = [(each[0], os.fspath(each[1])) if isinstance(each, tuple) else _split(os.fspath(each)) for each in listed]
    if not named or not all(text for _, text in named):
        raise InputError("An input is missing. Give videos, folders of pictures, bags or a sightings file.")
    return [(name and tidy_name(name), text) for name, text in named]


def named_paths(inputs: InputsLike | Named) -> NamedPaths:
    paths: NamedPaths = []
    for name, text in named_texts(inputs):
        if is_address(text):
            raise InputError(f"{redacted(text)} is a stream. Give --duration to record it, or use `birdsight live`.")
        path = Path(text).expanduser()
        recover_folder(path if path.is_dir() else path.parent)
        # Windows leaves patterns to the program, and no shell expands one after NAME=.
        found = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))), key=recording_order)  # noqa: PTH207
        if not found:
            raise InputError(f"{redacted(text)}: there is no such file or folder.")
        paths += [(name, file) for each in found for file in _tables_in(each) or [each]]
    return paths


def _tables_in(path: Path) -> list[Path]:
    """A folder that holds nothing but Parquet files stands for them."""
    is_tables = path.is_dir() and all(file.suffix.lower() == ".parquet" for file in path.glob("[!.]*"))
    return sorted(path.glob("[!.]*"), key=recording_order) if is_tables else []


def named_path(source: io.PathLike) -> tuple[str | None, Path]:
    if len(found := named_paths(source)) > 1:
        raise InputError(f"{source} stands for {len(found)} files, where one is needed.")
    return found[0]


def _split(text: str) -> tuple[str | None, str]:
    if is_address((split := split_name(text))[1]):
        return split
    name, equals, path = text.partition("=")
    return (name.strip(), path) if equals and name.strip() and not Path(text).exists() else (None, text)


def read_any_sightings(name: str | None, path: Path, reading: InputSettings) -> LazySightings:
    if files := sightings_files(path):
        info = VideoInfo(rate_of(reading.fps, name) if name else reading.fps, reading.size)
        sightings = LazySightings.of(import_sightings(files, info))
    elif is_table(path):
        sightings = io.open_sightings(path, reading.timezone)
    else:
        raise InputError(f"{path} is neither COCO's JSON nor OpenPose's, so it holds no sightings.")
    if name and len(sightings.cameras) > 1:
        raise InputError(f"{name}={path} gives one name to {len(sightings.cameras)} cameras.")
    if not name:
        return sightings
    outline, (index,) = sightings.outline, sightings.index.values()
    renamed = replace(sightings.mapped(lambda part: replace(part, cameras=(name,))), index={name: index})
    own = {key: dict(zip([name], getattr(outline, key).values(), strict=False)) for key in ("lens_cues", "blind_s")}
    return renamed.about(
        cameras=(name,), described=tuple(replace(each, name=name) for each in outline.described), **own
    )


def _check_apart(tables: Sequence[LazySightings], paths: Sequence[Path]) -> None:
    """Files may hold one camera's recording in parts. If their times overlap, they are two cameras with one name."""
    for (one, path), (other, other_path) in combinations(zip(tables, paths, strict=False), 2):
        for name in sorted(set(one.cameras) & set(other.cameras)):
            ours_s, theirs_s = one.stretches_s(name), other.stretches_s(name)
            if max(ours_s[0, 0], theirs_s[0, 0]) + TOUCHING_S < min(ours_s[-1, 1], theirs_s[-1, 1]):
                raise InputError(
                    f"{path} and {other_path} both have camera {name} at the same times. "
                    f"If these are two cameras, name them, as in left={path}."
                )


def _with_odometry(sightings: Sightings, odometry: Odometry) -> Sightings:
    added = odometry.added_to(sightings)
    if sightings.odometry is None or added.odometry is None:
        return added
    told = np.isin(sightings.cameras, odometry.camera)[sightings.frame_camera]
    return replace(added, odometry=np.where(told[:, None], added.odometry, sightings.odometry))
