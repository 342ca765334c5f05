"""What the user says of the cameras, checked against the inputs."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from birdsight import io
from birdsight.core import Camera, InputError, Rig, Sightings, Verdict
from birdsight.io.names import plain_name
from birdsight.pipeline.matching import counts_otherwise, read_any_rig, renumbered
from birdsight.registration import KnownLength
from birdsight.registration.checks import support
from birdsight.registration.evidence import ENOUGH_EVIDENCE
from birdsight.registration.given import suits_people

Moving = Collection[str] | str  # names, or "a,b", or "all"

SAME_SHAPE = 0.01  # the relative difference of two aspect ratios that rounding explains


def whole_rig(rig: Rig | io.PathLike | None, image_sizes: Mapping[str, tuple[int, int]]) -> Rig | None:
    return rig if rig is None or isinstance(rig, Rig) else read_any_rig(Path(rig), image_sizes)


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
    if support(sightings, other) > support(sightings, given_rig(rig, sizes) or rig) + ENOUGH_EVIDENCE:
        raise counts_otherwise(_source(file), shifted)


def with_described(given: Rig | None, sightings: Sightings, known: KnownLength | None = None) -> Rig | None:
    """Adds the lenses and mounts that the footage states. The user's own, and a known length, go first."""
    if not sightings.described:
        return given
    cameras = {camera.name: camera for camera in (given.cameras if given else ())}
    for stated in sightings.described:
        told = cameras.get(stated.name, Camera(stated.name, stated.image_size))
        if stated.name not in sightings.cameras or told.stays():
            continue
        told = replace(told, lens=told.lens or stated.lens)
        if stated.mount and not (told.mount or known) and suits_people(replace(told, mount=stated.mount), sightings):
            told = replace(told, mount=stated.mount)
        cameras[told.name] = told
    return replace(given or Rig(()), cameras=tuple(cameras[name] for name in sorted(cameras)))


def check_known_cameras(known: KnownLength | None, names: tuple[str, ...]) -> None:
    _check_named(known.cameras if known else (), names)


def moving_cameras(moving: Moving, names: tuple[str, ...]) -> list[str]:
    if isinstance(moving, str):
        listed = [moving] if moving in names else [name.strip() for name in moving.split(",") if name.strip()]
        moving = names if moving == "all" else listed
    _check_named(moving, names)
    return sorted(set(moving))


def _check_named(named: Collection[str], names: tuple[str, ...]) -> None:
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
