"""The user's rig, in any format, matched to the inputs' cameras and checked against them."""

import logging
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from birdsight import io
from birdsight.core import Camera, InputError, Rig, Sightings, Verdict
from birdsight.io import plain_name, recover_folder
from birdsight.registration import ENOUGH_EVIDENCE, Known, KnownLength, Pin, mount_fits_people, rig_evidence
from birdsight.settings import CalibrationSettings, Moving

log = logging.getLogger(__name__)

OFF_CENTRE = 0.2  # of the picture: no lens has its centre further from the middle
SAME_SHAPE = 0.01  # the relative difference of two aspect ratios that rounding explains


def read_any_rig(path: Path, image_sizes: Mapping[str, tuple[int, int]]) -> Rig:
    own = path / "rig.json" if path.is_dir() else path
    recover_folder(own.parent)
    if own.suffix.lower() == ".json" and own.exists():
        return io.read_rig(own)
    if (foreign := io.import_rig(path)) is None:
        if path.is_dir() or path.suffix.lower() in (".xml", ".yml", ".yaml", ".txt"):
            raise InputError(f"{path} holds no calibration in a format that birdsight knows.")
        return io.read_rig(path)
    cameras = io.normalised_cameras(foreign, path, None, None, needs_floor=True)
    own_names = [camera.name for camera in cameras]
    if 0 < len(image_sizes.keys() & own_names) < len(shifted := renumbered(own_names, list(image_sizes))):
        raise counts_otherwise(str(path), shifted)
    names = _paired(own_names, list(image_sizes), all(camera.placed for camera in cameras))
    if names:
        log.warning("%s: its cameras are taken as %s.", path, ", ".join(f"{own} = {names[own]}" for own in names))
    cameras = [replace(camera, name=names.get(camera.name, camera.name)) for camera in cameras]
    unsized = [camera for camera in cameras if camera.image_size == io.UNKNOWN_SIZE and camera.name in image_sizes]
    for camera in unsized:
        assert camera.lens is not None
        if np.abs(np.divide((camera.lens.cx, camera.lens.cy), image_sizes[camera.name]) - 0.5).max() > OFF_CENTRE:
            raise InputError(
                f"{path} does not say how large its pictures are, and the lens of {camera.name} is not centred in the "
                "input's. Convert it with --size, giving the size that it was calibrated at."
            )
    return Rig(tuple(replace(c, image_size=image_sizes[c.name]) if c in unsized else c for c in cameras))


def renumbered(own: Sequence[str], inputs: Sequence[str]) -> dict[str, str]:
    """Which camera is which, if the rig counts from 0 and the inputs from 1, or the other way round."""
    ours, theirs = ({_last_number(name): name for name in names} for names in (own, inputs))
    are_numbered = None not in ours | theirs and (len(ours), len(theirs)) == (len(own), len(inputs))
    shift = (0 in ours) - (0 in theirs) if are_numbered else 0
    return {ours[n]: theirs[n + shift] for n in ours if shift and n is not None and n + shift in theirs}


def counts_otherwise(source: str, shifted: Mapping[str, str]) -> InputError:
    own, meant = min(shifted.items())
    return InputError(
        f"{source} and the inputs seem to count their cameras from different numbers: its {own} may be {meant}. "
        "Make the names agree, with NAME=INPUT or `birdsight convert --names`."
    )


def _paired(own: Sequence[str], inputs: Sequence[str], can_be_checked: bool) -> dict[str, str]:
    """Where no name agrees: by file name without its ending, else by number, else in order.

    Order alone is trusted only for one camera, or for poses, which calibration then checks against the people.
    """
    if set(own) & set(inputs):
        return {}
    keys: list[Callable[[str], object]] = [lambda name: PurePosixPath(name).stem.lower(), _last_number]
    for key in keys:
        ours, theirs = ({key(name): name for name in names} for names in (own, inputs))
        distinct = len(ours) == len(own) and len(theirs) == len(inputs) and None not in ours
        if distinct and (ours.keys() <= theirs.keys() or theirs.keys() <= ours.keys()):
            return {ours[each]: theirs[each] for each in ours if each in theirs}
    if len(own) == len(inputs) and (can_be_checked or len(own) == 1):
        return dict(zip(*(sorted(names, key=_counting_order) for names in (own, inputs)), strict=True))
    return {}


def _last_number(name: str) -> int | None:
    numbers = re.findall(r"\d+", PurePosixPath(name).stem)
    return int(numbers[-1]) if numbers else None


def _counting_order(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.lower())


def whole_rig(rig: Rig | io.PathLike | None, image_sizes: Mapping[str, tuple[int, int]]) -> Rig | None:
    if rig is None:
        return None
    return _for_export(rig if isinstance(rig, Rig) else read_any_rig(Path(rig), image_sizes), image_sizes)


def _for_export(rig: Rig, inputs: Collection[str]) -> Rig:
    """A camera named after one file of a recorder is that file's camera. Its clock counted from that file's start."""
    lacking = [name for name in rig.names if name not in inputs and re.search(r"20\d\d", name)]
    names = {old: new for old in lacking if (new := io.exported_camera(old)) and new in inputs and new not in rig.names}
    if not names or len(set(names.values())) < len(names):
        return rig
    log.warning("The rig's cameras are taken as %s.", ", ".join(f"{old} = {new}" for old, new in names.items()))
    timeless: dict[str, Any] = {"time_offset_s": 0.0, "clock_drift_ppm": 0.0, "clock_corrections": (), "moves": ()}
    cameras = (
        replace(c, name=names[c.name], world_from_camera=c.pose_at(np.inf), **timeless) if c.name in names else c
        for c in rig.cameras
    )
    return replace(rig, cameras=tuple(cameras), links=())


def given_rig(
    rig: Rig | io.PathLike | None, image_sizes: Mapping[str, tuple[int, int]], file: object = None
) -> Rig | None:
    """The rig's cameras that the inputs have, with their lenses at the pictures' size. `file` names it in errors."""
    source = _source(file or rig)
    if (rig := whole_rig(rig, image_sizes)) is None:
        return None
    undescribed = {plain_name(name): name for name in image_sizes if name not in rig.names}
    for name in rig.names:
        if name not in image_sizes and (meant := undescribed.get(plain_name(name))):
            raise InputError(f"{source} has a camera {name}, and the inputs have {meant}. Make the names agree.")
    cameras = [
        _resized(camera, image_sizes[camera.name], source) for camera in rig.cameras if camera.name in image_sizes
    ]
    if not cameras:
        raise InputError(
            f"{source} describes {_listed(rig.names)}, but the inputs' cameras are {_listed(tuple(image_sizes))}.\n"
            "Make the names agree. NAME=INPUT names an input's camera."
        )
    links = tuple(link for link in rig.links if set(link.cameras) <= image_sizes.keys())
    return replace(rig, cameras=tuple(sorted(cameras, key=lambda camera: camera.name)), links=links)


def check_numbering(rig: Rig | None, sightings: Sightings, file: object) -> None:
    """Refuses a whole rig that the people bear out better with each camera's number one higher, or one lower."""
    if rig is None or len(shifted := renumbered(rig.names, sightings.cameras)) < 2:
        return
    sizes = dict(zip(sightings.cameras, map(tuple, sightings.image_sizes.tolist()), strict=True))
    other = Rig(tuple(replace(rig[own], name=name) for own, name in shifted.items()))
    with suppress(InputError):  # then its lenses do not even fit the pictures
        other = given_rig(other, sizes) or other
    if rig_evidence(sightings, other) > rig_evidence(sightings, given_rig(rig, sizes) or rig) + ENOUGH_EVIDENCE:
        raise counts_otherwise(_source(file), shifted)


def with_described(given: Rig | None, sightings: Sightings, known: Known | None = None) -> Rig | None:
    """Adds the lenses and mounts that the footage states. The user's own, and a known length, go first."""
    if not sightings.described:
        return given
    cameras = {camera.name: camera for camera in (given.cameras if given else ())}
    for stated in sightings.described:
        told = cameras.get(stated.name, Camera(stated.name, stated.image_size))
        if stated.name not in sightings.cameras or told.stays():
            continue
        told = replace(told, lens=told.lens or stated.lens)
        if (
            stated.mount
            and not (told.mount or known)
            and mount_fits_people(replace(told, mount=stated.mount), sightings)
        ):
            told = replace(told, mount=stated.mount)
        cameras[told.name] = told
    return replace(given or Rig(()), cameras=tuple(cameras[name] for name in sorted(cameras)))


def measured(settings: CalibrationSettings, image_sizes: Mapping[str, tuple[int, int]]) -> tuple[Known, io.Pins | None]:
    """The user's lengths and pins, with the pins' file as it was read."""
    lengths = tuple(KnownLength(kind, metres, tuple(names)) for kind, *names, metres in settings.lengths)
    check_cameras([name for length in lengths for name in length.cameras], tuple(image_sizes))
    if settings.pins is None:
        return Known(lengths), None
    file, pins = io.read_pins(Path(settings.pins)), []
    if file.levels:
        raise InputError(f"{settings.pins} has levels. Only `birdsight pin` takes those.")
    for label, name, pixel, place in zip(file.names, file.camera.tolist(), file.pixel, file.true_m, strict=True):
        if not name:
            raise InputError(f"{settings.pins}: {label} is a place on a map. Only `birdsight pin` takes those.")
        check_cameras([name], tuple(image_sizes))
        if (pixel < 0).any() or (pixel > image_sizes[name]).any():
            size = "{}×{}".format(*image_sizes[name])
            raise InputError(f"{settings.pins}: {label} lies outside the {size} picture of camera {name}.")
        pins.append(Pin(name, None if np.isnan(pixel[0]) else (pixel[0], pixel[1]), complex(*place)))
    if len({pin.place for pin in pins}) < 2:
        raise InputError(f"{settings.pins} needs at least two points in different places.")
    return Known(lengths, tuple(pins)), file


def given_masks(path: io.PathLike | None, folder: Path | None, image_sizes: Mapping[str, tuple[int, int]]) -> io.Masks:
    """Of that file, or else the folder's own, which may have more cameras than these."""
    if path is None:
        return io.read_masks(folder / io.MASKS) if folder and (folder / io.MASKS).is_file() else io.Masks()
    masks = io.read_masks(path)
    check_cameras(masks.camera.tolist(), tuple(image_sizes))
    return masks


def moving_cameras(moving: Moving, names: tuple[str, ...]) -> list[str]:
    if isinstance(moving, str):
        listed = [moving] if moving in names else [name.strip() for name in moving.split(",") if name.strip()]
        moving = names if moving == "all" else listed
    check_cameras(moving, names)
    return sorted(set(moving))


def check_cameras(named: Collection[str], names: tuple[str, ...]) -> None:
    for name in named:
        if name not in names:
            raise InputError(f"There is no camera {name}. The inputs' cameras are {_listed(names)}.")


def taken_as_given(rig: Rig) -> Rig:
    cameras = (replace(camera, verdict=camera.verdict or Verdict("given")) for camera in rig.cameras)
    return replace(rig, cameras=tuple(cameras))


def _resized(camera: Camera, image_size: tuple[int, int], source: str) -> Camera:
    if camera.image_size == image_size or camera.lens is None:
        return replace(camera, image_size=image_size)
    across, down = image_size[0] / camera.image_size[0], image_size[1] / camera.image_size[1]
    if abs(across / down - 1) > SAME_SHAPE:
        raise InputError(
            f"{source} gives camera {camera.name} a lens for {camera.image_size[0]}×{camera.image_size[1]} pictures, "
            f"but its pictures are {image_size[0]}×{image_size[1]}, which is another shape."
        )
    lens = camera.lens
    lens = replace(lens, fx=lens.fx * across, fy=lens.fy * down, cx=lens.cx * across, cy=lens.cy * down)
    return replace(camera, image_size=image_size, lens=lens)


def _source(file: object) -> str:
    return "The rig" if file is None or isinstance(file, Rig) else str(file)


def _listed(names: tuple[str, ...]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
