"""The cameras of bags. Split bags are joined into recordings, and each chosen image topic becomes footage."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, groupby, islice
from pathlib import Path
from typing import TypeAlias

import numpy as np

from birdsight.core import Array, InputError
from birdsight.io.footage.bags.index import (
    BagIndex,
    Publisher,
    SelectedTopic,
    asked_topics,
    chosen_cameras,
    may_be_chosen,
    plain_topic,
    publisher_of,
    topic_name,
)
from birdsight.io.footage.bags.messages import decoded, lens_of
from birdsight.io.footage.bags.robots import CameraOnRobot, lens_keys
from birdsight.io.footage.bags.storage import COMPRESSED, IMAGE, Bag, TopicClock, stamp_ns
from birdsight.io.footage.base import SEAM_S, Footage, IndexedFootage, Sampling

log = logging.getLogger(__name__)

FIRST_TRIES = 30  # a camera may start with a few broken pictures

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
    recordings = [(name, given, each, _chosen(each, asked)) for name, given, each in _recordings(read)]
    _check_found(recordings, asked)
    uses = Counter(choice.name for *_, choices in recordings for choice in choices)
    for name, given, contents, choices in recordings:
        for choice in choices:
            own = choice.name or (choice.label if len(choices) > 1 else "")
            alone = choice.name is not None and uses[choice.name] == 1
            camera = own if alone else f"{name}/{own}".removesuffix("/")
            named.append((camera, given or alone, _camera(contents, choice)))
    return named


def _chosen(contents: BagIndex, asked: dict[str, str | None]) -> list[SelectedTopic]:
    chosen, faults = chosen_cameras(contents, asked)
    for fault in faults.values():
        if asked:
            raise InputError(f"{contents.bags[0].path}: {fault}.")
        log.warning("%s: %s. It is left out.", contents.bags[0].path, fault)
    return chosen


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
        calibrations = [each for key in lens_keys(contents, topic, frame) for each in contents.lenses[key]]
        camera.lens, turn = lens_of(calibrations, topic, camera.image_size)
    except ValueError as error:
        log.warning("%s: the CameraInfo of %s is not used: %s. The lens is found from the people.", path, topic, error)
    on_robot = CameraOnRobot(contents, topic, frame, turn)
    camera.mount, camera.odometry = on_robot.mount(), on_robot.path(clock)
    if camera.odometry is not None and on_robot.assumption:
        log.warning("%s: %s.", path, on_robot.assumption)
    return camera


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
