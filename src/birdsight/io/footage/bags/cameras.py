"""The cameras of bags. Split bags are joined into recordings, and each chosen image topic becomes footage.

A camera's intrinsics come from `CameraInfo`, its height and tilt from tf, and its path from its robot's odometry.
"""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, groupby, islice, takewhile
from pathlib import Path
from typing import TypeAlias

import numpy as np

from birdsight.core import Array, InputError, Mount, pose_angles, pose_from_angles
from birdsight.io.footage.bags.index import (
    BagIndex,
    Publisher,
    SelectedTopic,
    asked_topics,
    by_robot,
    camera_topic,
    chosen_cameras,
    may_be_chosen,
    plain_topic,
    publisher_of,
    topic_name,
)
from birdsight.io.footage.bags.messages import CameraInfo, TransformTree, decoded, is_depth, lens_of, matrices
from birdsight.io.footage.bags.storage import COMPRESSED, IMAGE, Bag, TopicClock, stamp_ns
from birdsight.io.footage.base import SEAM_S, Footage, IndexedFootage, Sampling

log = logging.getLogger(__name__)

FIRST_TRIES = 30  # a camera may start with a few broken pictures

BODY_FROM_OPTICAL = pose_from_angles((0, 0, 0), 0, 0, 0)  # ROS's other frames have x ahead, y left and z up
FLOOR_FRAMES = ("base_footprint", "base_link")  # the first is on the floor, and the second usually near it
GROUND_FRAMES = ("map", "world", "earth")
MOUNT_HEIGHTS_M = (0.05, 50.0)  # outside these, the base's frame is not on the floor
STILL_M, STILL_DEG = 0.05, 1.0  # the odometry of a robot that stands wanders less
FASTEST_M_S, FASTEST_DEG_S, LEAST_JUMP_M, LEAST_JUMP_DEG = 15.0, 720.0, 0.3, 20.0  # more is a reset, and no motion

PART_NUMBER = re.compile(r"(_\d{4}(-\d\d){5})?_\d+$")  # as recorders add them to a split bag's name

NamedIndex: TypeAlias = tuple[str, bool, BagIndex]  # a name, whether the user gave it, and the bag


def bag_cameras(
    inputs: Sequence[tuple[str, bool, Path]], topics: Sequence[str] | str
) -> list[tuple[str, bool, Footage]]:
    """Each bag comes with its name, and whether the user gave that. So does each camera."""
    asked, named = asked_topics(topics), []
    once = {(name if given else "", path.resolve()): (name, given, path) for name, given, path in inputs}
    read = [
        (name, given, BagIndex.of(Bag(path), lambda t: may_be_chosen(t, asked))) for name, given, path in once.values()
    ]
    recordings = [(name, given, each, chosen_cameras(each, asked)) for name, given, each in _recordings(read)]
    _check_found(recordings, asked)
    uses = Counter(choice.name for *_, choices in recordings for choice in choices)
    for name, given, contents, choices in recordings:
        for choice in choices:
            own = choice.name or (choice.label if len(choices) > 1 else "")
            alone = choice.name is not None and uses[choice.name] == 1
            camera = own if alone else f"{name}/{own}".removesuffix("/")
            named.append((camera, given or alone, _camera(contents, choice)))
    return named


def _recordings(bags: list[NamedIndex]) -> list[NamedIndex]:
    """Bags are one recording if the user gave them one name, or if they follow each other under one but for numbers."""
    groups: list[tuple[str, bool, list[BagIndex]]] = []
    for name, given, contents in sorted(bags, key=lambda bag: bag[2].span_ns):
        for index, (known, was_given, parts) in enumerate(groups):
            if (name == known) if given and was_given else not (given or was_given) and _follows(contents, parts[-1]):
                groups[index] = known if given else PART_NUMBER.sub("", known), given, [*parts, contents]
                break
        else:
            groups.append((name, given, [contents]))
    for name, _, parts in groups:
        for earlier, later in combinations(parts, 2):
            if _overlap(earlier, later) and (shared := _topics(earlier) & _topics(later)):
                paths = f"{earlier.bags[0].path} and {later.bags[0].path}"
                raise InputError(f"{paths} have {min(shared)} at the same times, so they cannot both be {name}.")
    return [(name, given, BagIndex.joined(parts)) for name, given, parts in groups]


def _follows(later: BagIndex, earlier: BagIndex) -> bool:
    one, other = later.bags[0].path.absolute(), earlier.bags[0].path.absolute()
    stems = {PART_NUMBER.sub("", path.name if path.is_dir() else path.stem) for path in (one, other)}
    is_next = later.span_ns[0] - earlier.span_ns[1] <= SEAM_S * 1e9 and not _overlap(earlier, later)
    return one.parent == other.parent and len(stems) == 1 and is_next


def _overlap(earlier: BagIndex, later: BagIndex) -> bool:
    """A split is not quite in the order of recording."""
    (start_ns, end_ns), next_ns = earlier.span_ns, later.span_ns[0]
    return end_ns - next_ns >= min(SEAM_S * 1e9, (end_ns - start_ns) / 2)


def _topics(contents: BagIndex) -> set[str]:
    return {publisher.topic for publisher in contents.pictures}


def _check_found(
    recordings: list[tuple[str, bool, BagIndex, list[SelectedTopic]]], asked: dict[str, str | None]
) -> None:
    found = {choice.publishers[0].topic for *_, choices in recordings for choice in choices}
    offered = ", ".join(sorted({topic for _, _, contents, _ in recordings for topic in _topics(contents)})[:12])
    if missing := asked.keys() - found - set(map(plain_topic, found)):
        raise InputError(f"No bag has pictures on {min(missing)}." + f" There are {offered}." * bool(offered))
    for _, _, contents, choices in recordings:
        if not choices and not asked:
            raise InputError(
                f"{contents.bags[0].path} has no Image or CompressedImage topic of colour or grey pictures. "
                "If it belongs with another bag, give both one name, as in robot=a.bag robot=b.bag."
            )
        if not choices:
            log.warning("%s has none of --topics, and is left out.", contents.bags[0].path)


def _camera(contents: BagIndex, choice: SelectedTopic) -> Footage:
    (topic, frame, _), path = choice.publishers[0], contents.bags[0].path
    rows = np.concatenate([np.array(contents.pictures[publisher].rows, np.int64) for publisher in choice.publishers])
    rows = rows[np.lexsort((rows[:, 1], rows[:, 0]))] if len(choice.publishers) > 1 else rows
    clock, turn = TopicClock.of(rows[:, 1], rows[:, 2]), np.eye(3)
    if clock.fault:
        log.warning("%s: %s %s. The times of recording are used.", path, topic, clock.fault)
    camera = TopicFootage(contents.bags, choice.publishers, rows, clock)
    try:
        camera.lens, turn = lens_of(_calibrations(contents, topic, frame), topic, camera.image_size)
    except ValueError as error:
        log.warning("%s: the CameraInfo of %s is not used: %s. The lens is found from the people.", path, topic, error)
    on_robot = CameraOnRobot(contents, topic, frame, turn)
    camera.mount, camera.odometry = on_robot.mount(), on_robot.odometry(clock)
    return camera


def _calibrations(contents: BagIndex, topic: str, frame: str) -> set[CameraInfo]:
    """By ROS's rule it is the pictures' neighbour. Where cameras share a namespace, their frames must tell."""
    plain = plain_topic(topic)
    space = plain.rpartition("/")[0]
    neighbours = {camera_topic(other) for other in _topics(contents) if plain_topic(other).rpartition("/")[0] == space}
    frames = [
        publisher.frame for publisher in contents.pictures if camera_topic(publisher.topic) != camera_topic(topic)
    ]
    is_own_frame = bool(frame) and frame not in frames
    for keys in (
        [key for key in contents.lenses if key[0] == f"{plain}/camera_info"],
        [key for key in contents.lenses if key[0] == f"{space}/camera_info" and len(neighbours) == 1],
        [key for key in contents.lenses if key[1] == frame and is_own_frame],
    ):
        keys = [key for key in keys if key[1] == frame] or keys
        if len({key[0] for key in keys}) == 1:
            return set().union(*(contents.lenses[key] for key in keys))
    return set()


class TopicFootage(IndexedFootage):
    def __init__(self, bags: Sequence[Bag], publishers: Sequence[Publisher], rows: Array, clock: TopicClock) -> None:
        """`rows` are (N, 3): each message's bag, its time of recording and its stamp."""
        self.path, self.topic, self.clock_zero_s = bags[0].path, " ".join(publishers[0]), clock.zero_s
        self._bags, self._publishers, self._name = bags, frozenset(publishers), publishers[0].topic
        self._rows, self._times_s = rows[clock.rising], clock.times_s[clock.rising]
        steps_s = np.diff(self._times_s)
        self.rate_hz = 1 / float(np.median(steps_s)) if len(steps_s) else 1.0
        self.span_s = float(self._times_s[0]), float(self._times_s[-1] + 1 / self.rate_hz)
        faults: list[str] = []
        first = next(self._pictures(islice(range(len(self._rows)), FIRST_TRIES), faults), None)
        if first is None:
            raise InputError(f"{self.path}: {self._name} holds no picture that can be decoded. {faults[0]}")
        self.image_size = first[1].shape[1], first[1].shape[0]

    def files(self) -> list[Path]:
        return [file for bag in self._bags for file in bag.files()]

    def _picked(self, sampling: Sampling) -> Iterator[int]:
        if (self._times_s[-1] - self._times_s[0]) * (sampling.rate_for(self.rate_hz) or self.rate_hz) < 1:
            sampling = replace(sampling, rate_hz=self.rate_hz)  # so short that it may hold no instant to sample at
        return super()._picked(sampling)

    def _where(self, index: int) -> str:
        return f"{self.path}: {self._name} at {self._times_s[index]:.2f} s"

    def _pictures(self, indices: Iterable[int], faults: list[str]) -> Iterator[tuple[int, Array]]:
        for number, own in groupby(indices, lambda index: int(self._rows[index, 0])):
            bag, messages = self._bags[number], None
            for index in own:
                _, recorded_ns, stamped_ns = self._rows[index].tolist()
                messages = messages or bag.messages(
                    lambda each: topic_name(each.topic) == self._name and each.msgtype in (IMAGE, COMPRESSED),
                    int(self._rows[index:][self._rows[index:, 0] == number, 1].min()),
                )
                then = ((each, bag.parsed(each, data)) for each, at_ns, data in messages if at_ns == recorded_ns)
                found = (
                    m for each, m in then if stamp_ns(m) == stamped_ns and publisher_of(each, m) in self._publishers
                )
                if (message := next(found, None)) is None:
                    raise InputError(f"{bag.path} has changed since it was opened.")
                try:
                    yield index, decoded(message, bag.path)
                except InputError:
                    raise
                except ValueError as error:
                    faults.append(f"{self._where(index)} is damaged: {error}.")


class CameraOnRobot:
    """A camera's extrinsics on its robot's base, by the tf tree, and the robot's odometry carried over to it."""

    def __init__(self, contents: BagIndex, topic: str, frame: str, frame_from_pictures: Array) -> None:
        self._contents, self._topic, self._frame = contents, topic, frame
        self._rectifying = np.eye(4)
        self._rectifying[:3, :3] = frame_from_pictures
        self._links = TransformTree()
        # Robots' frames may have the same names. Then each has transforms under its own namespace.
        for name in sorted(contents.links, key=lambda name: (_shared(name, topic), name.endswith("static"))):
            if not self._is_anothers(name):
                self._links.parents |= contents.links[name].parents

    def mount(self) -> Mount | None:
        frames = sorted({*self._links.parents, *(parent for parent, _ in self._links.parents.values())})
        for base in (frame for ending in FLOOR_FRAMES for frame in frames if frame.endswith(ending)):
            if (base_from_frame := self._links.between(base, self._frame)) is not None:
                pose = base_from_frame @ self._frame_from_camera(base_from_frame)
                _, pitch_deg, roll_deg = pose_angles(pose)
                is_above = MOUNT_HEIGHTS_M[0] <= pose[2, 3] <= MOUNT_HEIGHTS_M[1]
                return Mount(*np.round([pose[2, 3], pitch_deg, roll_deg], 6).tolist()) if is_above else None
        return None

    def odometry(self, clock: TopicClock) -> Array | None:
        """(N, 4) as `Footage` has it, or None for a camera that stands."""
        own = [key for key in sorted(self._contents.odometry) if not self._is_anothers(key[0])]
        own.sort(key=lambda key: (-_shared(key[0], self._topic), "filtered" not in key[0]))
        linked = [key for key in own if self._links.between(key[1], self._frame) is not None]
        chosen = next(iter(linked or [key for key in own if self._may_carry(*key)]), None)
        if chosen is None:
            return None
        rows = self._contents.odometry[chosen]
        own_clock = TopicClock.of(*np.array([row[:2] for row in rows], np.int64).T)
        poses = matrices(np.array([row[2:] for row in rows]))
        if (kept := own_clock.rising & np.isfinite(poses[:, 0, 0])).sum() < 2:
            return None
        if (base_from_frame := self._links.between(chosen[1], self._frame)) is None:
            poses = poses[kept] @ BODY_FROM_OPTICAL
        else:
            poses = poses[kept] @ base_from_frame
            poses = poses @ self._frame_from_camera(poses[0])
        path = _path(own_clock.on(clock)[kept], poses)
        if np.ptp(path[:, 1:3], axis=0).max() < STILL_M and np.ptp(path[:, 3]) < STILL_DEG:
            return None
        if not linked:
            log.warning(
                "%s: no transform joins %s to %s, so the camera is taken to look ahead from the robot's middle.",
                *(self._contents.bags[0].path, self._topic, chosen[0]),
            )
        return path

    def _frame_from_camera(self, level_from_frame: Array) -> Array:
        """Pictures should name an optical frame, but many name the housing's. Only one reading has them upright."""
        x_up, y_up = np.abs(level_from_frame[2, :2])
        is_optical = "optical" in self._frame or not (y_up < x_up or max(x_up, y_up) < 0.2 < level_from_frame[2, 2])
        return np.asarray((np.eye(4) if is_optical else BODY_FROM_OPTICAL) @ self._rectifying)

    def _is_anothers(self, topic: str) -> bool:
        """Whether it lies under the namespace of another camera's robot."""
        others = {publisher.topic for publisher in self._contents.pictures}
        is_tf = topic in self._contents.links and topic.count("/") > 1
        return (is_tf and not _shared(topic, self._topic)) or any(
            _shared(topic, other) > _shared(topic, self._topic) for other in others
        )

    def _may_carry(self, topic: str, base: str) -> bool:
        """Where the transforms do not say, the names must. A camera on a joint does not move as its robot does."""
        root = self._links.root(self._frame)
        if root == self._links.root(base) or re.split("[/_]", root)[-1] in GROUND_FRAMES:
            return False
        publishers = [each for each, stream in self._contents.pictures.items() if not is_depth(stream.encoding)]
        is_alone = len({camera_topic(publisher.topic) for publisher in publishers}) <= 1
        own = [each for each in self._contents.pictures if each.topic == self._topic]
        return len(by_robot(own, self._contents)) == 1 and (is_alone or _shared(topic, self._topic) > 0)


def _shared(topic: str, other: str) -> int:
    """How many namespaces two topics have in common."""
    same = map(str.__eq__, topic.split("/")[1:-1], other.split("/")[1:-1])
    return sum(takewhile(bool, same))


def _path(times_s: Array, poses: Array) -> Array:
    """Made of the steps that a robot can take. The camera's right-hand side gives a heading at any pitch."""
    facing = 1j * np.exp(1j * np.arctan2(poses[:, 1, 0], poses[:, 0, 0]))
    place, step_s = poses[:, 0, 3] + 1j * poses[:, 1, 3], np.diff(times_s)
    steps, turns_deg = np.diff(place) / facing[:-1], np.angle(facing[1:] / facing[:-1], deg=True)
    possible = np.abs(steps) <= np.maximum(FASTEST_M_S * step_s, LEAST_JUMP_M)
    possible &= np.abs(turns_deg) <= np.maximum(FASTEST_DEG_S * step_s, LEAST_JUMP_DEG)
    heading_deg = np.cumsum([np.angle(facing[0], deg=True), *turns_deg * possible])
    place = np.cumsum([place[0], *steps * possible * np.exp(1j * np.radians(heading_deg[:-1]))])
    return np.column_stack([times_s, place.real, place.imag, heading_deg])
