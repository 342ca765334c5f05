"""An index of topics, as from one pass through a bag, and the choice of those image topics that are cameras."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, NamedTuple

from rosbags.interfaces import Connection

from birdsight.io.footage.bags.messages import (
    RECTIFIED,
    CameraInfo,
    TransformTree,
    encoding_of,
    is_depth,
    is_grey,
    is_readable,
    pose_numbers,
)
from birdsight.io.footage.bags.storage import (
    CAMERA_INFO,
    COMPRESSED,
    IMAGE,
    ODOMETRY,
    TRANSFORMS,
    Bag,
    frame_name,
    stamp_ns,
)
from birdsight.io.names import tidy_name

ODOMETRY_STEP_NS = 40_000_000  # closer poses say nothing new
# /tf is sampled, since only what never changes is taken from it. Its slowest publishers repeat once a second.
SAMPLE_NS, SAMPLE_EVERY_NS = 1_200_000_000, 5_000_000_000

TRANSPORT = re.compile(r"(?<=.)/(compressed|compressedDepth|theora|zstd|ffmpeg)$")
PROCESSED = re.compile(r"/image(_(raw|mono|color|rect|rect_color|rect_raw))?$")  # image_proc's forms of one picture
DEPTH_NAME = re.compile(r"(?i)(^|[/_])(depth|disparity|confidence)(?!_?(cam|sensor))($|[/_])(?!.*/(rgb|colou?r)/)")
PREVIEW_SHARE = 0.8  # a form with less than this share of another's pictures is only a preview
MOST_PUBLISHERS = 200  # more is a counter in the frame's name


class Publisher(NamedTuple):
    """Several robots may use one topic."""

    topic: str
    frame: str
    node: str  # only ROS 1 says


@dataclass
class ImageStream:
    encoding: str
    compressed: bool
    rows: list[tuple[int, int, int]] = field(default_factory=list)  # the bag's index, recorded_ns and stamp_ns
    boxes: bool = False  # whether it has only the detections in the pictures


class TopicIndex:
    def __init__(self) -> None:
        self.pictures: dict[Publisher, ImageStream] = {}
        self.lenses: dict[tuple[str, str], set[CameraInfo]] = defaultdict(set)  # by topic and frame
        self.odometry: dict[tuple[str, str], list[tuple[Any, ...]]] = defaultdict(list)  # recorded, stamp and pose
        self.links: dict[str, TransformTree] = defaultdict(TransformTree)  # by topic


class BagIndex(TopicIndex):
    def __init__(self) -> None:
        super().__init__()
        self.bags: list[Bag] = []
        self.span_ns = 2**63, 0  # of recording

    @classmethod
    def of(cls, bag: Bag, takes_pictures: Callable[[str], bool]) -> "BagIndex":
        def wanted(connection: Connection) -> bool:
            if connection.msgtype in (IMAGE, COMPRESSED):
                return takes_pictures(connection.topic)
            return connection.msgtype in (CAMERA_INFO, ODOMETRY, *TRANSFORMS)

        contents, (first_ns, last_ns) = cls(), (2**63, 0)
        contents.bags.append(bag)
        for connection, recorded_ns, data in bag.messages(wanted):
            first_ns, last_ns = min(first_ns, recorded_ns), max(last_ns, recorded_ns)
            is_sampled = connection.msgtype in TRANSFORMS and not connection.topic.endswith("static")
            if not is_sampled or (recorded_ns - first_ns) % SAMPLE_EVERY_NS < SAMPLE_NS:
                contents._note(connection, recorded_ns, bag.parsed(connection, data))
        contents.span_ns = first_ns, last_ns
        return contents

    @classmethod
    def joined(cls, parts: Sequence["BagIndex"]) -> "BagIndex":
        """The parts of a split bag, in order."""
        whole = cls()
        for part in parts:
            for publisher, stream in part.pictures.items():
                rows = whole.pictures.setdefault(publisher, ImageStream(stream.encoding, stream.compressed)).rows
                rows += [(len(whole.bags) + index, *times_ns) for index, *times_ns in stream.rows]  # type: ignore[misc]
            for key, calibrations in part.lenses.items():
                whole.lenses[key] |= calibrations
            for key, poses in part.odometry.items():
                whole.odometry[key] += poses
            for topic, links in part.links.items():
                whole.links[topic].extend(links)
            whole.bags += part.bags
        return whole

    def _note(self, connection: Connection, recorded_ns: int, message: Any) -> None:
        topic = topic_name(connection.topic)
        if connection.msgtype in TRANSFORMS:
            for link in links_in(message):
                self.links[topic].add(*link)
        elif connection.msgtype == CAMERA_INFO:
            self.lenses[topic, frame_name(message.header.frame_id)].add(CameraInfo.of(message))
        elif connection.msgtype == ODOMETRY:
            poses, pose = self.odometry[topic, frame_name(message.child_frame_id)], message.pose.pose
            if not poses or abs(recorded_ns - poses[-1][0]) >= ODOMETRY_STEP_NS:
                poses.append((recorded_ns, stamp_ns(message), *pose_numbers(pose.position, pose.orientation)))
        else:
            stream = ImageStream(encoding_of(message), connection.msgtype == COMPRESSED)
            stream = self.pictures.setdefault(publisher_of(connection, message), stream)
            stream.rows.append((0, recorded_ns, stamp_ns(message)))


def links_in(message: Any) -> Iterator[tuple[str, str, tuple[float, ...]]]:
    """Each transform's child, parent and pose."""
    for each in message.transforms:
        pose = pose_numbers(each.transform.translation, each.transform.rotation)
        yield frame_name(each.child_frame_id), frame_name(each.header.frame_id), pose


def publisher_of(connection: Connection, message: Any) -> Publisher:
    node = getattr(connection.ext, "callerid", None) or ""
    return Publisher(topic_name(connection.topic), frame_name(message.header.frame_id), node.strip("/"))


def topic_name(topic: str) -> str:
    return "/" + topic.strip().strip("/")


@dataclass(frozen=True)
class SelectedTopic:
    label: str  # tells it from the bag's other cameras
    publishers: tuple[Publisher, ...]
    name: str | None = None  # the user's


def asked_topics(topics: Sequence[str] | str) -> dict[str, str | None]:
    """Each topic, with the name that NAME=TOPIC gives its camera."""
    listed = [each.rpartition("=") for each in (topics.split(",") if isinstance(topics, str) else topics)]
    return {topic_name(topic): tidy_name(name) or None for name, _, topic in listed if topic.strip()}


def may_be_chosen(topic: str, asked: Collection[str]) -> bool:
    """Before any of it is read."""
    return topic_name(topic) in asked or not DEPTH_NAME.search(topic)


def plain_topic(topic: str) -> str:
    return TRANSPORT.sub("", topic)


def camera_topic(topic: str) -> str:
    """What all forms of one camera's pictures have in common."""
    return PROCESSED.sub("", plain_topic(topic))


def chosen_cameras(
    contents: TopicIndex, asked: dict[str, str | None], *, prefers_raw: bool = True
) -> tuple[list[SelectedTopic], dict[str, str]]:
    """And why each of the topics that cannot be read is left out."""
    by_topic: dict[str, list[Publisher]] = defaultdict(list)
    for publisher in sorted(contents.pictures):
        by_topic[publisher.topic].append(publisher)
    streams = {topic: contents.pictures[publishers[0]] for topic, publishers in by_topic.items()}
    counts = {
        topic: sum(len(contents.pictures[each].rows) for each in publishers) for topic, publishers in by_topic.items()
    }
    names = {topic: asked[wish] for wish in asked for topic in _meant(wish, streams)}
    usable, faults = [], {}
    for topic in names if asked else [topic for topic, stream in streams.items() if not is_depth(stream.encoding)]:
        stream = streams[topic]
        if stream.boxes or is_readable(stream.encoding, stream.compressed):
            usable.append(topic)
        else:
            faults[topic] = f"{topic} is {stream.encoding}, which birdsight cannot read as pictures"
    chosen = usable if asked else _one_form_each(usable, streams, counts, prefers_raw)
    return [
        SelectedTopic("/".join([plain_topic(topic).strip("/"), *tags]), publishers, name and "/".join([name, *tags]))
        for topic in sorted(chosen)
        for name in [names.get(topic)]
        for tags, publishers in by_robot(by_topic[topic], contents)
    ], faults


def _meant(wish: str, topics: Collection[str]) -> list[str]:
    """In ROS, a topic's name stands for its compressed form too."""
    return [topic for topic in (wish, f"{wish}/compressed") if topic in topics][:1]


def _one_form_each(
    topics: list[str], streams: dict[str, ImageStream], counts: dict[str, int], prefers_raw: bool
) -> list[str]:
    """Colour goes before grey, the whole view before the rectified one, and then the preferred transport."""
    forms: dict[str, list[str]] = defaultdict(list)
    for topic in topics:
        forms[camera_topic(topic)].append(topic)

    def faults(topic: str, most: int) -> tuple[bool, ...]:
        grey = is_grey(streams[topic].encoding)
        is_preview, is_rectified = counts[topic] < PREVIEW_SHARE * most, bool(RECTIFIED.search(topic))
        return is_preview, grey, is_rectified, streams[topic].compressed == prefers_raw

    return [min(own, key=lambda topic: faults(topic, max(counts[each] for each in own))) for own in forms.values()]


def by_robot(publishers: list[Publisher], contents: TopicIndex) -> list[tuple[list[str], tuple[Publisher, ...]]]:
    """Publishers that use a topic at the same time are different cameras. One after another, they are one."""
    spans = [(rows[0][1], rows[-1][1]) for publisher in publishers for rows in [contents.pictures[publisher].rows]]
    if len(publishers) > MOST_PUBLISHERS or not any(
        max(a[0], b[0]) < min(a[1], b[1]) for a, b in combinations(spans, 2)
    ):
        return [([], tuple(publishers))]
    by_frame = len({publisher.frame for publisher in publishers}) == len(publishers)
    return [
        ([publisher.frame] if by_frame else list(filter(None, publisher[1:])), (publisher,)) for publisher in publishers
    ]
