"""One bag's messages and their times, whichever of ROS 1's format, SQLite and MCAP holds them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.interfaces import Connection
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from birdsight.core import Array, InputError
from birdsight.io.files import existing_file
from birdsight.io.footage.bags import METADATA, bag_files
from birdsight.io.footage.base import CLOCK_RESET_S, SAME_CLOCK_S

IMAGE, COMPRESSED = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
CAMERA_INFO, ODOMETRY = "sensor_msgs/msg/CameraInfo", "nav_msgs/msg/Odometry"
TRANSFORMS = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")


class Bag:
    def __init__(self, path: Path) -> None:
        self.path, self._whole_path = path, path.absolute()
        self._is_ros1 = not path.is_dir() and ".bag" in [ending.lower() for ending in path.suffixes[-2:]]
        self._is_ros1 &= path.suffix.lower() not in (".db3", ".mcap")
        if path.suffix.lower() == ".zstd" and not path.is_dir():
            raise InputError(f"{path} is part of a compressed bag. Give the folder that holds it and its {METADATA}.")
        for file in bag_files(path):
            existing_file(file)
            if (log := file.with_name(f"{file.name}-wal")).is_file() and log.stat().st_size:
                checkpoint = f"sqlite3 {file} 'PRAGMA wal_checkpoint'"
                raise InputError(f"{file} was not closed: some messages are still in {log.name}. Run: {checkpoint}")

    def files(self) -> list[Path]:
        return bag_files(self._whole_path)

    def messages(
        self, wanted: Callable[[Connection], bool], start_ns: int | None = None
    ) -> Iterator[tuple[Connection, int, bytes]]:
        """In the order of recording, each with its time of recording."""
        with self._opened() as reader:
            if connections := [connection for connection in reader.connections if wanted(connection)]:
                yield from reader.messages(connections, start_ns)

    def parsed(self, connection: Connection, data: bytes) -> Any:
        """By the standard definitions. The bag's own need not be there, and those of other topics need not parse."""
        types = _types(self._is_ros1)
        try:
            return (types.deserialize_ros1 if self._is_ros1 else types.deserialize_cdr)(data, connection.msgtype)
        except SerdeError as error:
            raise InputError(f"{self.path}: a message of {connection.topic} is damaged.") from error

    @contextmanager
    def _opened(self) -> Iterator[rosbag1.Reader | rosbag2.Reader]:
        try:
            with (rosbag1.Reader if self._is_ros1 else rosbag2.Reader)(self._whole_path) as reader:
                if isinstance(reader, rosbag2.Reader) and reader.compression_mode == "file":
                    self._unlink_unpacked(reader)
                yield reader
        except OSError as error:
            raise self._unreadable(error.strerror or str(error)) from error
        except Exception as error:  # damage comes as the error of whichever library stumbles on it
            raise self._unreadable(str(error).rstrip(".") or "its index does not fit its messages") from error

    def _unlink_unpacked(self, reader: rosbag2.Reader) -> None:
        """rosbags unpacks into a temporary folder, where a kill would leave the pictures. Open files stay readable."""
        own = {file.resolve() for file in self.files()}
        for storage in getattr(reader.storage, "storages", ()):
            if storage.path.resolve() not in own:
                with suppress(OSError):
                    storage.path.unlink()

    def _unreadable(self, cause: str) -> InputError:
        endings = {file.suffix.lower() for file in self.files()}
        if ".db3" in endings and set("?#%") & set(str(self._whole_path)):
            return InputError(f"{self.path} cannot be opened under a path that has ?, # or % in it. Rename it.")
        mend = "rosbag reindex" if self._is_ros1 else "mcap recover" if ".mcap" in endings else "sqlite3 FILE .recover"
        return InputError(
            f"{self.path} cannot be read as a bag: {cause[:200]}.\nIt may be cut off, damaged or another kind of file. "
            f"`{mend}` mends a bag whose recorder was killed."
        )


def stamp_ns(message: Any) -> int:
    return int(message.header.stamp.sec) * 10**9 + int(message.header.stamp.nanosec)


def frame_name(name: str) -> str:
    return name.strip().lstrip("/")  # ROS 1 had a leading slash, or not


@cache
def _types(is_ros1: bool) -> Typestore:
    types = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    for name in set(TRANSFORMS) - types.types.keys():
        types.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", name))
    return types


@dataclass(frozen=True, eq=False)
class TopicClock:
    times_s: Array  # (N,)
    lag_s: float  # from a message's time to its recording
    fault: str = ""  # why the times are those of recording

    @classmethod
    def of(cls, recorded_ns: Array, stamps_ns: Array) -> "TopicClock":
        """By the stamps. A message without one is as late as the others are."""
        stamped = stamps_ns > 0
        if not stamped.any() or (len(stamps_ns) > 1 and np.ptp(stamps_ns) == 0):
            return cls(_seconds(recorded_ns), 0.0, "has no header stamps")
        if (np.diff(stamps_ns[stamped]) < -CLOCK_RESET_S * 1e9).any():
            return cls(_seconds(recorded_ns), 0.0, "has header stamps that jump back")
        lags_ns = (recorded_ns - stamps_ns)[stamped]
        lag_ns = int(np.sort(lags_ns)[len(lags_ns) // 2])
        # A program that converts a recording writes at its own pace, so its lag says nothing.
        is_steady = np.median(np.abs(lags_ns - lag_ns)) < SAME_CLOCK_S / 4 * 1e9
        return cls(_seconds(np.where(stamped, stamps_ns, recorded_ns - lag_ns)), lag_ns / 1e9 if is_steady else 0.0)

    @property
    def zero_s(self) -> float:
        """The recorder's time at time 0."""
        return self.lag_s if abs(self.lag_s) > SAME_CLOCK_S else 0.0

    @property
    def rising(self) -> Array:
        """(N,) which messages are later than all before them."""
        return np.asarray(np.diff(np.maximum.accumulate(self.times_s), prepend=-np.inf) > 0)

    def on(self, other: "TopicClock") -> Array:
        """These times on another topic's clock."""
        shift_s = self.lag_s - other.lag_s
        return self.times_s + (shift_s if abs(shift_s) > SAME_CLOCK_S else 0.0)


def _seconds(times_ns: Array) -> Array:
    return np.asarray((times_ns + 500) // 1000 / 1e6)  # a double holds a Unix time to a microsecond
