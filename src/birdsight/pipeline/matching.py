"""Another program's rig, fitted to the inputs: whose camera is whose, and how large its pictures are."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from birdsight import io
from birdsight.core import InputError, Rig
from birdsight.io.renames import settle

log = logging.getLogger(__name__)

OFF_CENTRE = 0.2  # of the picture: no lens has its centre further from the middle


def read_any_rig(path: Path, image_sizes: Mapping[str, tuple[int, int]]) -> Rig:
    own = path / "rig.json" if path.is_dir() else path
    settle(own.parent)
    if own.suffix.lower() == ".json" and own.exists():
        return io.read_rig(own)
    from birdsight.io.formats.rigs import read_foreign_rig  # slow to import
    from birdsight.io.formats.world import UNKNOWN_SIZE, settled

    if (foreign := read_foreign_rig(path)) is None:
        if path.is_dir() or path.suffix.lower() in (".xml", ".yml", ".yaml", ".txt"):
            raise InputError(f"{path} holds no calibration in a format that birdsight knows.")
        return io.read_rig(path)
    cameras = settled(foreign, path, None, None, needs_floor=True)
    own_names = [camera.name for camera in cameras]
    if 0 < len(image_sizes.keys() & own_names) < len(shifted := renumbered(own_names, list(image_sizes))):
        raise counts_otherwise(str(path), shifted)
    names = _paired(own_names, list(image_sizes), all(camera.placed for camera in cameras))
    if names:
        log.warning("%s: its cameras are taken as %s.", path, ", ".join(f"{own} = {names[own]}" for own in names))
    cameras = [replace(camera, name=names.get(camera.name, camera.name)) for camera in cameras]
    unsized = [camera for camera in cameras if camera.image_size == UNKNOWN_SIZE and camera.name in image_sizes]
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
    if (
        None in ours
        or None in theirs
        or (len(ours), len(theirs)) != (len(own), len(inputs))
        or (0 in ours) == (0 in theirs)
    ):
        return {}
    shift = 1 if 0 in ours else -1
    return {
        name: theirs[number + shift] for number, name in ours.items() if number is not None and number + shift in theirs
    }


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
