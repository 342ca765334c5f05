"""ROS 1 and ROS 2 bags as footage, without ROS. This file tells which paths are bags, and is quick to import."""

from pathlib import Path

BAG_ENDINGS = {".bag", ".db3", ".mcap"}
METADATA = "metadata.yaml"


def is_bag(path: Path) -> bool:
    """A file, or the folder that ROS 2 writes. A recorder that is killed leaves a .bag.active."""
    if path.is_dir():
        return (path / METADATA).is_file() and any(map(_is_storage, path.iterdir()))
    return _is_storage(path)


def bag_files(path: Path) -> list[Path]:
    return [*sorted(filter(_is_storage, path.iterdir())), path / METADATA] if path.is_dir() else [path]


def _is_storage(path: Path) -> bool:
    return Path(path.name.lower().removesuffix(".active").removesuffix(".zstd")).suffix in BAG_ENDINGS
