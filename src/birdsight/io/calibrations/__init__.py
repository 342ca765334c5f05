"""Other programs' camera calibrations, in and out. This file tells which format a path holds."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from birdsight.core import Camera, InputError, Rig
from birdsight.io.calibrations import colmap, opencv, ros, tsai
from birdsight.io.calibrations.conversion import ImportedRig
from birdsight.io.files import unix_text, visible
from birdsight.io.names import repeated, tidy_name

log = logging.getLogger(__name__)

MARKS = {  # what only each format's files hold, in the order of testing
    "tsai": r"<Geometry\b",
    "kalibr": r"(?m)^cam0:",
    "opencv": r"<opencv_storage|!!opencv-matrix",
    "camera-info": r"(?m)^camera_matrix:",
}
COLMAP_FILES = [f"{name}{ending}" for name in ("cameras", "images", "points3D") for ending in (".bin", ".txt")]
WRITERS: dict[str, Callable[[Sequence[Camera], Path, float], None]] = {
    "opencv": opencv.write_opencv,
    "colmap": colmap.write_colmap,
    "anipose": opencv.write_anipose,
    "camera-info": ros.write_camera_info,
}
NEEDS_POSES = ("colmap", "anipose")


def import_rig(path: Path) -> ImportedRig | None:
    """None if the path holds no other program's calibration."""
    if (imported := _read(path)) is None:
        return None
    cameras = [replace(camera, name=tidy_name(camera.name)) for camera in imported.cameras]
    if not cameras:
        raise InputError(f"{path} describes no camera.")
    if twice := repeated(camera.name for camera in cameras):
        raise InputError(f"{path} has more than one camera named {twice[0]}.")
    return replace(imported, cameras=cameras)


def export_rig(rig: Rig, path: Path, kind: str, unit_m: float) -> None:
    """What the format cannot hold is left out, and logged."""
    need = "pose" if kind in NEEDS_POSES else "lens"
    cameras = [camera for camera in rig.cameras if (camera.placed if need == "pose" else camera.lens)]
    if not cameras:
        raise InputError(f"{kind} needs each camera's {need}, and no camera of this rig has one.")
    WRITERS[kind](cameras, path, unit_m)
    for camera in rig.cameras:
        if camera not in cameras:
            log.warning("Camera %s has no %s, so it is left out.", camera.name, need)
        elif camera.moves and kind != "camera-info":
            log.warning("Camera %s moves, and %s holds only its first pose.", camera.name, kind)
    drifts = {c.name: f" and {c.clock_drift_ppm:+.1f} parts in a million" * bool(c.clock_drift_ppm) for c in cameras}
    for camera in (camera for camera in cameras if camera.clock_corrections):
        log.warning("Camera %s's clock steps, and %s cannot hold that.", camera.name, kind)
    if offsets := [f"{c.name} {c.time_offset_s:+.3f} s{drifts[c.name]}" for c in cameras if c.time_offset_s]:
        log.warning("%s holds no clocks. Add these to the cameras' timestamps: %s.", kind, ", ".join(offsets))


def _read(path: Path) -> ImportedRig | None:
    folders = [path, path / "0", path / "sparse", path / "sparse" / "0"] if path.is_dir() else []
    models = [folder / name for folder in folders for name in COLMAP_FILES[:2] if (folder / name).is_file()]
    if models or path.name in COLMAP_FILES:
        return colmap.read_colmap(models[0] if models else path.with_stem("cameras"))
    found: dict[str, list[Path]] = {}
    for file in [*visible(path, "*"), *visible(path, "*/*")] if path.is_dir() else [path]:
        if kind := _kind(file):
            found.setdefault(kind, []).append(file)
    if not found:
        return None
    (kind, files), *others = found.items()
    if others or (kind in ("toml", "kalibr") and len(files) > 1):
        first, second, *_ = [files[0], others[0][1][0]] if others else files
        raise InputError(f"{path} holds more than one calibration, such as {first.name} and {second.name}. Give one.")
    if kind == "opencv":
        return opencv.read_opencv(files, path)
    if kind in ("toml", "kalibr"):
        return opencv.read_toml(files[0]) if kind == "toml" else ros.read_kalibr(files[0])
    return tsai.read_tsai(files) if kind == "tsai" else ros.read_camera_info(files)


def _kind(file: Path) -> str | None:
    if file.suffix.lower() == ".toml":
        return "toml"
    text = unix_text(file) if file.suffix.lower() in opencv.ENDINGS else ""
    return next((kind for kind, mark in MARKS.items() if re.search(mark, text)), None)
