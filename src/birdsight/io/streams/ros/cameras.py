"""The cameras among live topics, each as a feed. They are chosen and described by the rules of bags.

Those rules read an index of all messages. This one holds only the latest, and the rules are applied again and again.
"""

import logging
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from birdsight.core import MOST_CAMERAS, Camera, InputError, ahead
from birdsight.io.footage.bags.index import (
    MOST_PUBLISHERS,
    ODOMETRY_STEP_NS,
    ImageStream,
    Publisher,
    SelectedTopic,
    TopicIndex,
    asked_topics,
    camera_topic,
    chosen_cameras,
    links_in,
    may_be_chosen,
    plain_topic,
)
from birdsight.io.footage.bags.messages import (
    CameraInfo,
    decoded,
    encoding_of,
    is_depth,
    is_readable,
    lens_of,
    matrices,
    pose_numbers,
)
from birdsight.io.footage.bags.robots import CameraOnRobot, lens_keys
from birdsight.io.footage.bags.storage import CAMERA_INFO, COMPRESSED, IMAGE, ODOMETRY, frame_name, stamp_ns
from birdsight.io.footage.base import checked_size
from birdsight.io.streams.connection import Clock, now
from birdsight.io.streams.feeds import FURTHEST_M, Exposure, Feed
from birdsight.io.streams.ros.dds import Channel, Sample
from birdsight.io.streams.ros.messages import DETECTIONS, TF, PersonFilter, parsed
from birdsight.settings import InputSettings

log = logging.getLogger(__name__)

SEEING = (IMAGE, COMPRESSED, DETECTIONS)
DEPTHS = {TF: 100, CAMERA_INFO: 5, ODOMETRY: 50, IMAGE: 2, COMPRESSED: 5, DETECTIONS: 10}  # messages kept
SETTLING_S = 1.0  # after a topic's first frame, for its lens, its transforms and its other forms to come
COUNTED_S = 3.0  # of frames, which tell a preview from the real thing
SILENT_S = 3.0  # then a camera's other forms are tried
TAKEOVER_S = 1.0  # another writer on the same topic and frame is used only after this much silence
LONGEST_FRAME = 70  # letters
MOST_KEYS, MOST_LINKS = 1000, 5000  # bound the memory for frames that come and go


@dataclass(eq=False)
class Wheels:
    """The latest of one robot's odometry."""

    frame: str = ""
    stamp_ns: int = 0
    heard_s: float = -math.inf
    used: tuple[int, int] = (0, 0)  # the writer and the stamp of the last pose that was passed on


@dataclass
class RosCamera:
    name: str
    feed: Feed
    people: PersonFilter
    choice: SelectedTopic | None = None
    on_robot: CameraOnRobot | None = None
    described: Camera | None = None
    size: tuple[int, int] | None = None  # of its latest picture
    attachment: object = None  # to its robot
    source: object = None  # of its odometry. Another is a restart
    wheels: Wheels | None = None
    faults: list[str] = field(default_factory=list)


class RosCameras:
    """`taken` are the other inputs' names."""

    def __init__(
        self, settings: InputSettings, person_class: str | None, taken: Collection[str] = (), clock: Clock = now
    ) -> None:
        self.index, self.asked = TopicIndex(), asked_topics(settings.topics)
        self.cameras: dict[str, RosCamera] = {}  # replaced and never changed, since other threads read it
        self.wheels: dict[tuple[str, str], Wheels] = {}
        self._settings, self._person_class, self._taken, self._clock = settings, person_class, taken, clock
        self._routes: dict[Publisher, RosCamera] = {}
        self._holders: dict[Publisher, tuple[int, float]] = {}  # the writer that is used, and when it was last heard
        self._doubled_s: dict[Publisher, float] = {}
        self._lenses: dict[tuple[str, str], tuple[int, CameraInfo]] = {}  # the writer, and the first that it sent
        self._writers: dict[str, set[int]] = {}  # of each topic that may be a camera
        self._told: set[str] = set()
        self._is_changed = False
        for topic, name in self.asked.items():
            if (name := name or _label(topic)) in (*taken, *self.cameras):
                raise InputError(f"Two inputs would both be camera {name}. Name each, as in --topics door={topic}.")
            self._camera(name).feed.remark = f"no pictures or boxes come on {topic}"

    def note(self, sample: Sample) -> None:
        """A malformed message raises ValueError."""
        message = parsed(sample.content, sample.kind)
        if sample.kind == TF:
            self._note_links(sample.topic, message)
        elif sample.kind == CAMERA_INFO:
            self._note_lens(sample, message)
        elif sample.kind == ODOMETRY:
            self._note_odometry(sample, message)
        else:
            self._note_frame(sample, message)

    def review(self, offered: Mapping[int, Channel]) -> dict[Channel, int]:
        """Chooses the cameras anew. Gives the channels to listen to, and how many messages of each to keep."""
        now_s, writers = self._clock(), dict[str, set[int]]()
        for writer, channel in offered.items():
            if channel.kind in SEEING and may_be_chosen(channel.topic, self.asked):
                writers.setdefault(channel.topic, set()).add(writer)
        for publisher, stream in list(self.index.pictures.items()):
            first, *later = stream.rows
            stream.rows = [first, *(row for row in later[:-1] if row[1] > (now_s - COUNTED_S) * 1e9), *later[-1:]]
            has_newcomer = writers.get(publisher.topic, set()) - self._writers.get(publisher.topic, set())
            if has_newcomer and not self._is_usable(stream):
                del self.index.pictures[publisher]
        self._is_changed |= writers.keys() != self._writers.keys()
        self._writers = writers
        self._route(self._choose(now_s))
        if self._is_changed:
            self._is_changed = False
            for camera in self.cameras.values():
                self._describe(camera)
        for camera in self.cameras.values():
            self._remark(camera, now_s)
        wanted = {topic for topic in writers if self._is_wanted(topic, now_s)}
        return {
            channel: DEPTHS[channel.kind]
            for channel in offered.values()
            if channel.kind in DEPTHS and (channel.kind not in SEEING or channel.topic in wanted)
        }

    def _note_links(self, topic: str, message: Any) -> None:
        links = self.index.links[topic]
        for child, parent, pose in links_in(message):
            if not all(abs(number) < FURTHEST_M for number in pose):
                raise ValueError("a transform is not finite")
            if (before := links.parents.get(child)) is None and len(links.parents) >= MOST_LINKS:
                continue
            if topic.endswith("static"):  # the latest holds, as in tf2
                links.parents.pop(child, None)
            links.add(child, parent, pose)
            self._is_changed |= links.parents[child] != before

    def _note_lens(self, sample: Sample, message: Any) -> None:
        key, info = (sample.topic, _frame(message.header.frame_id)), CameraInfo.of(message)
        if key not in self._lenses and len(self._lenses) >= MOST_KEYS:
            return
        if self._lenses.get(key, (None,))[0] != sample.writer:  # a driver that starts again may be calibrated anew
            self._lenses[key] = sample.writer, info
        if (both := {self._lenses[key][1], info}) != self.index.lenses[key]:
            self.index.lenses[key], self._is_changed = both, True

    def _note_odometry(self, sample: Sample, message: Any) -> None:
        key, frame = (sample.topic, _frame(message.child_frame_id)), _frame(message.header.frame_id)
        if key not in self.wheels:
            if len(self.wheels) >= MOST_KEYS:
                return
            self.wheels[key], self.index.odometry[key], self._is_changed = Wheels(), [], True
        wheels, pose = self.wheels[key], message.pose.pose
        wheels.frame, wheels.stamp_ns, wheels.heard_s = frame, stamp_ns(message), self._clock()
        if sample.writer == wheels.used[0] and 0 < wheels.stamp_ns - wheels.used[1] < ODOMETRY_STEP_NS / 2:
            return
        with np.errstate(all="ignore"):
            odom_from_base = matrices(np.array([pose_numbers(pose.position, pose.orientation)]).clip(-1e9, 1e9))
        if not np.isfinite(odom_from_base).all():
            raise ValueError("its pose is not set")
        wheels.used = sample.writer, wheels.stamp_ns
        for camera in self.cameras.values():
            if (on_robot := camera.on_robot) and camera.wheels is wheels:
                own, source = on_robot.carried(odom_from_base)[0], (sample.writer, frame, camera.attachment)
                place = own[0, 3], own[1, 3], np.angle(ahead(own), deg=True)
                camera.feed.add_odometry(place, _stamp_s(message), restarted=source != camera.source)
                camera.source = source

    def _note_frame(self, sample: Sample, message: Any) -> None:
        publisher, now_s = Publisher(sample.topic, _frame(message.header.frame_id), ""), self._clock()
        has_boxes = sample.kind == DETECTIONS
        latest = ImageStream("" if has_boxes else encoding_of(message)[:80], sample.kind == COMPRESSED, boxes=has_boxes)
        if publisher not in self.index.pictures:
            if len(self.index.pictures) >= MOST_KEYS or len(self._publishers(sample.topic)) >= MOST_PUBLISHERS:
                return
            self._is_changed = True
        holder, heard_s = self._holders.get(publisher, (sample.writer, now_s))
        if holder != sample.writer and now_s < heard_s + TAKEOVER_S:
            self._doubled_s[publisher] = now_s
            return
        self._holders[publisher] = sample.writer, now_s
        stream = self.index.pictures.setdefault(publisher, latest)
        if not self._is_usable(stream):
            stream.encoding = latest.encoding
        stream.rows.append((0, round(now_s * 1e9), 0))
        camera = self._routes.get(publisher)
        if camera and has_boxes == camera.feed.has_boxes and (camera.described or not has_boxes):
            expose = partial(self._boxes if has_boxes else self._picture, camera, message)
            camera.feed.add(expose, _stamp_s(message), sample.skew_s if _stamp_s(message) else 0.0)

    def _boxes(self, camera: RosCamera, message: Any) -> Exposure:
        assert camera.described
        return Exposure.of_boxes(camera.described, *camera.people(message.detections))

    def _picture(self, camera: RosCamera, message: Any) -> Exposure:
        picture = decoded(message, Path("it"))
        if camera.size != (size := (picture.shape[1], picture.shape[0])):
            camera.size = size
            self._describe(camera)
        assert camera.described
        return Exposure(camera.described, picture)

    def _choose(self, now_s: float) -> list[SelectedTopic]:
        """Over a network, compressed pictures go before raw ones."""
        settled = TopicIndex()
        settled.pictures = {
            publisher: stream
            for publisher, stream in self.index.pictures.items()
            if publisher in self._routes or stream.rows[0][1] < (now_s - SETTLING_S) * 1e9
        }
        chosen, faults = chosen_cameras(settled, self.asked, prefers_raw=False)
        for fault in faults.values():
            self.tell(f"{fault}. It is left out.")
        return chosen if self.asked else self._one_form_each(chosen)

    def _one_form_each(self, chosen: list[SelectedTopic]) -> list[SelectedTopic]:
        """Boxes are left out if their camera's pictures are there: a robot's detector may look for other things."""
        kept: list[tuple[SelectedTopic, str, list[tuple[str, str]]]] = []
        for choice in sorted(chosen, key=lambda choice: self.index.pictures[choice.publishers[0]].boxes):
            topic, frame, _ = publisher = self._latest(choice)
            lens = lens_keys(self.index, topic, frame)
            if not self.index.pictures[publisher].boxes or not any(
                lens == theirs if lens else frame == their_frame for _, their_frame, theirs in kept
            ):
                kept.append((choice, frame, lens))
        return [choice for choice, *_ in kept]

    def _route(self, chosen: list[SelectedTopic]) -> None:
        before, self._routes = self._routes, {}
        for choice in chosen:
            topic, has_boxes = choice.publishers[0].topic, self.index.pictures[choice.publishers[0]].boxes
            tags = choice.label.removeprefix(plain_topic(topic).strip("/"))
            name = choice.name or _label(topic) + tags
            if name not in self.cameras and (name in self._taken or len(self.cameras) >= MOST_CAMERAS):
                self.tell(f"{topic} is left out, since there is a camera {name} already, or there are too many.")
                continue
            camera = self._camera(name)
            if camera.choice != choice or before.get(self._latest(choice)) is not camera:
                camera.choice, camera.feed.has_boxes, self._is_changed = choice, has_boxes, True
                camera.feed.thin_to(self._settings.rate)
            self._routes |= dict.fromkeys(choice.publishers, camera)
        used = {camera.name for camera in self._routes.values()}
        self.cameras = {  # without those that have turned out to be several, or another's duplicate
            name: camera
            for name, camera in self.cameras.items()
            if name in used or not (camera.choice or any(each.startswith(f"{name}/") for each in used))
        }

    def _describe(self, camera: RosCamera) -> None:
        if camera.choice is None:
            return
        (topic, frame, _), contents = self._latest(camera.choice), TopicIndex()
        # Cameras that are not listened to still tell which robot is which.
        unheard = {
            Publisher(each, "", ""): ImageStream("", False) for each in self._writers if not self._publishers(each)
        }
        vars(contents).update(vars(self.index), pictures=unheard | self.index.pictures)
        keys = lens_keys(contents, topic, frame)
        infos = [info for key in keys for info in contents.lenses[key]]
        size, lens, turn, camera.faults = camera.size, None, np.eye(3), []
        try:
            if camera.feed.has_boxes:
                size = next((info.picture_size for info in infos if all(info.picture_size)), self._settings.size)
                size = size and checked_size(*size, Path("it"))
            if size:
                with np.errstate(all="ignore"):
                    lens, turn = lens_of(infos, topic, size)
        except ValueError as error:
            size = camera.size or self._settings.size if isinstance(error, InputError) else size
            camera.faults.append(f"its CameraInfo is not used: {str(error).rstrip('.')}")
        if camera.feed.has_boxes and not size:
            camera.faults.append(f"no camera_info or --size tells the size of the pictures of {topic}")
        camera.on_robot = CameraOnRobot(contents, topic, frame or next((key[1] for key in keys), ""), turn)
        camera.wheels = camera.on_robot.odometry and self.wheels[camera.on_robot.odometry]
        camera.attachment = camera.on_robot.odometry, np.asarray(camera.on_robot.base_from_frame).tolist()
        camera.described = Camera("", size, lens, mount=camera.on_robot.mount()) if size else None

    def _remark(self, camera: RosCamera, now_s: float) -> None:
        if camera.choice is None or camera.on_robot is None:
            return
        remarks = [*camera.faults, camera.on_robot.assumption]
        if any(
            self._doubled_s.get(publisher, -math.inf) > now_s - TAKEOVER_S for publisher in camera.choice.publishers
        ):
            remarks.append("two nodes publish its topic and frame, and the later is left out")
        if camera.people.others:
            classes = ", ".join(map(ascii, sorted(camera.people.others)))
            remarks.append(f"it has detected only {classes}; if one of those is people, give --person-class")
        camera.feed.remark = "; ".join(filter(None, remarks))

    def _is_wanted(self, topic: str, now_s: float) -> bool:
        if self.asked:
            forms = {plain_topic(topic)} if f"{plain_topic(topic)}/compressed" == topic else set()
            return topic in self.asked or bool(forms & self.asked.keys() - self._writers.keys())
        streams = {publisher: self.index.pictures[publisher] for publisher in self._publishers(topic)}
        if not streams or any(stream.rows[0][1] > (now_s - 2 * SETTLING_S) * 1e9 for stream in streams.values()):
            return True
        if not any(map(self._is_usable, streams.values())):
            return False
        is_silent = (
            camera.feed.framed_s < now_s - SILENT_S
            for publisher, camera in self._routes.items()
            if camera_topic(publisher.topic) == camera_topic(topic)
        )
        return any(publisher in self._routes or stream.boxes for publisher, stream in streams.items()) or any(is_silent)

    def _is_usable(self, stream: ImageStream) -> bool:
        is_shown = bool(self.asked) or not is_depth(stream.encoding)
        return stream.boxes or (is_shown and is_readable(stream.encoding, stream.compressed))

    def _publishers(self, topic: str) -> list[Publisher]:
        return [publisher for publisher in self.index.pictures if publisher.topic == topic]

    def _latest(self, choice: SelectedTopic) -> Publisher:
        """Of a camera whose frame has changed its name."""
        return max(choice.publishers, key=lambda publisher: self._holders[publisher][1])

    def _camera(self, name: str) -> RosCamera:
        if name not in self.cameras:
            camera = RosCamera(name, Feed(clock=self._clock), PersonFilter(self._person_class))
            self.cameras = self.cameras | {name: camera}
        return self.cameras[name]

    def tell(self, text: str) -> None:
        """Once."""
        if text not in self._told and len(self._told) < MOST_KEYS:
            self._told.add(text)
            log.warning("%s", text)


def _label(topic: str) -> str:
    """The same for all forms of one camera's pictures."""
    return (camera_topic(topic) or plain_topic(topic)).strip("/")


def _frame(name: str) -> str:
    """Some drivers count their frames there."""
    if len(name) > LONGEST_FRAME or not name.isprintable():
        raise ValueError("its frame has no usable name")
    return "" if name.strip().isdecimal() else frame_name(name)


def _stamp_s(message: Any) -> float | None:
    return stamp_ns(message) / 1e9 or None
