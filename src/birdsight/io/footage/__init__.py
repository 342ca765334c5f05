"""Cameras' recordings: videos, recorders' exports, pictures and bags. This file tells which cameras paths hold."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from birdsight.core import Clock, InputError
from birdsight.io.files import is_own
from birdsight.io.footage.bags import BAG_ENDINGS, is_bag
from birdsight.io.footage.base import PICTURE_ENDINGS, VIDEO_ENDINGS, Footage, Sampling
from birdsight.io.footage.exports import find_export
from birdsight.io.footage.parts import SplitRecording, check_not_parts
from birdsight.io.footage.pictures import ImageSequence
from birdsight.io.footage.video import Video
from birdsight.io.names import OTHERS, Fps, by_camera, recording_order, tidy_name
from birdsight.settings import machine_timezone

log = logging.getLogger(__name__)

FOOTAGE_ENDINGS = VIDEO_ENDINGS | PICTURE_ENDINGS | BAG_ENDINGS


def find_footage(
    inputs: Sequence[tuple[str | None, Path]],
    fps: Fps,
    topics: Sequence[str] | str = (),
    timezone: str | None = None,
    *,
    as_export: bool | None = None,
    summarises: bool = False,
) -> dict[str, Footage]:
    """From paths, each with the name that the user gave its camera, if any.

    Plain videos are all opened, so faults show at once. A recorder's export is timed by Unix times, from local times in
    `timezone` or else this machine's. Videos that only have times in their names are one if any camera has several,
    if `timezone` is given, or if `as_export` says so.
    """
    exported: dict[str, Footage] = {}
    if as_export is not False:
        clock = Clock(timezone or machine_timezone())
        export = find_export(inputs, by_camera(fps), clock, bool(as_export or timezone))
        if summarises and (summary := export.summary(clock)):
            log.warning("%s", summary)
        exported = {**export.cameras}
        bagged = [
            (name, bag)
            for name, path in inputs
            if path.is_dir() and (name, path) not in export.others
            for bag in _bags(path)
        ]
        inputs = export.others + bagged
    unnamed: list[Footage] = []
    parts: dict[str, list[Footage]] = {}
    bags: list[tuple[str, bool, Path]] = []
    for name, path in inputs:
        if own := _bags(path):
            bags += [(name or _own_name(bag), bool(name), bag) for bag in own]
            if is_bag(path) or not _files(path, VIDEO_ENDINGS):
                continue
        cameras = [_opened(each, name, by_camera(fps)) for each in (_in_folder(path) if path.is_dir() else [path])]
        if not name:
            unnamed += cameras
        elif len(cameras) > 1 and not isinstance(cameras[0], Video):
            raise InputError(f"{name}={path} gives one name to {len(cameras)} cameras. Name each of them, or none.")
        else:  # videos that are given one name are one recording
            parts.setdefault(name, []).extend(cameras)
    alone = [own[0] for own in parts.values() if len(own) == 1]
    check_not_parts([footage for footage in unnamed if isinstance(footage, Video)])
    ImageSequence.count_together([footage for footage in (*unnamed, *alone) if isinstance(footage, ImageSequence)])
    listed = [(_own_name(footage.path), False, footage) for footage in unnamed]
    listed += [(name, True, SplitRecording(own) if len(own) > 1 else own[0]) for name, own in parts.items()]
    listed += [(name, True, footage) for name, footage in exported.items()]
    if bags:
        from birdsight.io.footage.bags.cameras import bag_cameras  # slow to import, and videos need none

        listed += bag_cameras(bags, topics)
    elif topics:
        raise InputError("--topics chooses among a bag's pictures, and no input is a bag.")
    plain = Counter(name for name, _, _ in listed)
    named: dict[str, Footage] = {}
    for name, given, footage in listed:
        name = f"{_own_name(footage.path.absolute().parent)}/{name}" if plain[name] > 1 and not given else name
        if name in named:
            clash = f"{named[name].path} and {footage.path} would both be camera {name}."
            raise InputError(f"{clash} Name them, as in left={footage.path}.")
        named[name] = footage
    return dict(sorted(named.items()))


def _bags(path: Path) -> list[Path]:
    """The bag itself, or those in the folder. An export of birdsight's own is none of the user's recordings."""
    if is_bag(path):
        return [path]
    return (
        [each for each in _entries(path, VIDEO_ENDINGS) if is_bag(each) and not is_own(each)] if path.is_dir() else []
    )


def _opened(source: Path | list[Path], name: str | None, rates: dict[str, float]) -> Footage:
    """A video, or a camera's pictures."""
    path = source[0].parent if isinstance(source, list) else source
    names = [name] if name else [f"{_own_name(path.absolute().parent)}/{_own_name(path)}", _own_name(path)]
    true_fps = next((rates[each] for each in names if each in rates), None)
    if isinstance(source, list):
        return ImageSequence(source, true_fps or rates.get(OTHERS))
    if path.suffix.lower() in PICTURE_ENDINGS and path.exists():
        raise InputError(f"{path} is one picture. Give the folder of this camera's pictures, and --fps.")
    return Video(path, rates.get(OTHERS), true_fps)


def _in_folder(folder: Path) -> list[Path] | list[list[Path]]:
    """Its videos, or each camera's pictures."""
    if videos := _files(folder, VIDEO_ENDINGS):
        return videos
    inner = [path for path in _entries(folder) if path.is_dir()]
    cameras = [files for path in inner if (files := _files(path, PICTURE_ENDINGS))]
    own = _files(folder, PICTURE_ENDINGS)
    if len(own) > max((len(files) for files in cameras), default=0) or [len(own)] == [len(files) for files in cameras]:
        cameras = [own]  # and what lies below is thumbnails or the like
    if not cameras:
        nearby = [str(path) for path in inner if _files(path, VIDEO_ENDINGS)]
        hint = f" There are videos in {', '.join(nearby[:3])}." if nearby else ""
        if any(_files(path, {".heic", ".heif"}) for path in (folder, *inner)):
            raise InputError(f"{folder} holds HEIC pictures, which birdsight cannot read. Export them as JPEG.")
        raise InputError(f"{folder} holds no videos, bags, pictures or folders of pictures.{hint}")
    return cameras


def _files(folder: Path, endings: set[str]) -> list[Path]:
    return [path for path in _entries(folder) if path.suffix.lower() in endings and not path.is_dir()]


def _entries(folder: Path, but: Collection[str] = ()) -> list[Path]:
    try:
        paths = (path for path in folder.iterdir() if not path.name.startswith(".") and path.suffix not in but)
        return sorted(paths, key=recording_order)
    except OSError as error:
        raise InputError(f"{folder} cannot be read: {error.strerror}.") from error


def _own_name(path: Path) -> str:
    name = (path.name if path.name not in ("", "..") else path.resolve().name) if path.is_dir() else path.stem
    return tidy_name(name.encode(errors="replace").decode())  # old archives hold bytes that are no text
