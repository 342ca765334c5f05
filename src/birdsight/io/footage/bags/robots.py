"""What the other topics say of a camera, in a bag or on a network.

Its intrinsics come from `CameraInfo`, its height and tilt from tf, and its path from its robot's odometry.
"""

import re
from itertools import takewhile

import numpy as np

from birdsight.core import Array, Mount, pose_angles, pose_from_angles
from birdsight.io.footage.bags.index import TopicIndex, by_robot, camera_topic, plain_topic
from birdsight.io.footage.bags.messages import TransformTree, is_depth, matrices
from birdsight.io.footage.bags.storage import TopicClock
from birdsight.io.footage.base import is_motion

BODY_FROM_OPTICAL = pose_from_angles((0, 0, 0), 0, 0, 0)  # ROS's other frames have x ahead, y left and z up
FLOOR_FRAMES = ("base_footprint", "base_link")  # the first is on the floor, and the second usually near it
GROUND_FRAMES = ("map", "world", "earth")
MOUNT_HEIGHTS_M = (0.05, 50.0)  # outside these, the base's frame is not on the floor
STILL_M, STILL_DEG = 0.05, 1.0  # the odometry of a robot that stands wanders less


def lens_keys(contents: TopicIndex, topic: str, frame: str) -> list[tuple[str, str]]:
    """By ROS's rule, `CameraInfo` is the pictures' neighbour. Where it is not, or is not alone, frames must tell."""
    plain = plain_topic(topic)
    space, filmed = plain.rpartition("/")[0], {each.topic for each, own in contents.pictures.items() if not own.boxes}
    neighbours = {camera_topic(other) for other in filmed if plain_topic(other).rpartition("/")[0] == space}
    rivals = [
        other.topic
        for other, own in contents.pictures.items()
        if other.frame == frame and camera_topic(other.topic) != camera_topic(topic) and not is_depth(own.encoding)
        if not own.boxes or topic not in filmed  # boxes may be of these very pictures
    ]
    framed = [key for key in contents.lenses if frame and key[1] == frame]
    framed = [key for key in framed if all(shared(key[0], topic) > shared(key[0], other) for other in rivals)]
    nearest = max((shared(key[0], topic) for key in framed), default=0)
    for keys in (
        [key for key in contents.lenses if key[0] == f"{plain}/camera_info"],
        [key for key in contents.lenses if key[0] == f"{space}/camera_info" and len(neighbours) <= 1],
        [key for key in framed if shared(key[0], topic) == nearest],
    ):
        keys = [key for key in keys if key[1] == frame] or keys
        if len({key[0] for key in keys}) == 1:
            return keys
    return []


class CameraOnRobot:
    """A camera's extrinsics on its robot's base, by the tf tree, and the robot's odometry carried over to it."""

    def __init__(self, contents: TopicIndex, topic: str, frame: str, frame_from_pictures: Array) -> None:
        self._contents, self._topic, self._frame = contents, topic, frame
        self._rectifying = np.eye(4)
        self._rectifying[:3, :3] = frame_from_pictures
        # Robots' frames may have the same names. Then each has transforms under its own namespace.
        self.tf_topics = sorted(
            (name for name in contents.links if not self._is_anothers(name)),
            key=lambda name: (shared(name, topic), name.endswith("static")),
        )
        self.links = TransformTree()
        for name in self.tf_topics:
            self.links.parents |= contents.links[name].parents
        own = [key for key in sorted(contents.odometry) if not self._is_anothers(key[0])]
        own.sort(key=lambda key: (-shared(key[0], topic), "filtered" not in key[0]))
        linked = [key for key in own if self.links.between(key[1], frame) is not None]
        self.odometry = next(iter(linked or [key for key in own if self._may_carry(*key)]), None)  # topic and base
        self.base_from_frame = self.links.between(linked[0][1], frame) if linked else None

    @property
    def assumption(self) -> str:
        if self.odometry is None or self.base_from_frame is not None:
            return ""
        taken = "so the camera is taken to look ahead from the robot's middle"
        return f"no transform joins {self._topic} to {self.odometry[0]}, {taken}"

    def mount(self) -> Mount | None:
        frames = sorted({*self.links.parents, *(parent for parent, _ in self.links.parents.values())})
        for base in (frame for ending in FLOOR_FRAMES for frame in frames if frame.endswith(ending)):
            if (base_from_frame := self.links.between(base, self._frame)) is not None:
                pose = base_from_frame @ self._frame_from_camera(base_from_frame)
                _, pitch_deg, roll_deg = pose_angles(pose)
                is_above = MOUNT_HEIGHTS_M[0] <= pose[2, 3] <= MOUNT_HEIGHTS_M[1]
                return Mount(*np.round([pose[2, 3], pitch_deg, roll_deg], 6).tolist()) if is_above else None
        return None

    def carried(self, odom_from_base: Array) -> Array:
        """(N, 4, 4) the camera's poses in its robot's odometry."""
        if self.base_from_frame is None:
            return np.asarray(odom_from_base @ BODY_FROM_OPTICAL)
        poses = odom_from_base @ self.base_from_frame
        return np.asarray(poses @ self._frame_from_camera(poses[0]))

    def path(self, clock: TopicClock) -> Array | None:
        """(N, 4) as `Footage` has it, or None for a camera that stands."""
        if self.odometry is None:
            return None
        rows = self._contents.odometry[self.odometry]
        own_clock = TopicClock.of(*np.array([row[:2] for row in rows], np.int64).T)
        poses = matrices(np.array([row[2:] for row in rows]))
        if (kept := own_clock.rising & np.isfinite(poses[:, 0, 0])).sum() < 2:
            return None
        path = _path(own_clock.on(clock)[kept], self.carried(poses[kept]))
        return None if np.ptp(path[:, 1:3], axis=0).max() < STILL_M and np.ptp(path[:, 3]) < STILL_DEG else path

    def _frame_from_camera(self, level_from_frame: Array) -> Array:
        """Pictures should name an optical frame, but many name the housing's. Only one reading has them upright."""
        x_up, y_up = np.abs(level_from_frame[2, :2])
        is_optical = "optical" in self._frame or not (y_up < x_up or max(x_up, y_up) < 0.2 < level_from_frame[2, 2])
        return np.asarray((np.eye(4) if is_optical else BODY_FROM_OPTICAL) @ self._rectifying)

    def _is_anothers(self, topic: str) -> bool:
        """Whether it lies under the namespace of another robot: one with a camera or transforms of its own."""
        others = {publisher.topic for publisher in self._contents.pictures} | self._contents.links.keys()
        return any(shared(topic, other) > shared(topic, self._topic) for other in others)

    def _may_carry(self, topic: str, base: str) -> bool:
        """Where the transforms do not say, the names must. A camera on a joint does not move as its robot does."""
        root = self.links.root(self._frame)
        if root == self.links.root(base) or re.split("[/_]", root)[-1] in GROUND_FRAMES:
            return False
        publishers = [each for each, stream in self._contents.pictures.items() if not is_depth(stream.encoding)]
        is_alone = len({camera_topic(publisher.topic) for publisher in publishers}) <= 1
        own = [each for each in self._contents.pictures if each.topic == self._topic]
        return len(by_robot(own, self._contents)) == 1 and (is_alone or shared(topic, self._topic) > 0)


def shared(topic: str, other: str) -> int:
    """How many namespaces two topics have in common."""
    same = map(str.__eq__, topic.split("/")[1:-1], other.split("/")[1:-1])
    return sum(takewhile(bool, same))


def _path(times_s: Array, poses: Array) -> Array:
    """Made of the steps that a robot can take. The camera's right-hand side gives a heading at any pitch."""
    facing = 1j * np.exp(1j * np.arctan2(poses[:, 1, 0], poses[:, 0, 0]))
    place, step_s = poses[:, 0, 3] + 1j * poses[:, 1, 3], np.diff(times_s)
    steps, turns_deg = np.diff(place) / facing[:-1], np.angle(facing[1:] / facing[:-1], deg=True)
    possible = is_motion(np.abs(steps), turns_deg, step_s)
    heading_deg = np.cumsum([np.angle(facing[0], deg=True), *turns_deg * possible])
    place = np.cumsum([place[0], *steps * possible * np.exp(1j * np.radians(heading_deg[:-1]))])
    return np.column_stack([times_s, place.real, place.imag, heading_deg])
