"""birdsight as a ROS 2 node: cameras come in as feeds, and corrections, people and markers go out.

As REP 105 has it, a robot publishes odom → base_link, and whoever localises it publishes map → odom. A frame has only
one parent, so that is left to any other node that does so already.
"""

import logging
import math
from collections import deque
from collections.abc import Collection, Mapping
from threading import Event, Thread

from birdsight.core import Tracks
from birdsight.io.footage.bags.robots import GROUND_FRAMES
from birdsight.io.mcap import FRAME, MARKERS
from birdsight.io.streams.connection import now
from birdsight.io.streams.feeds import Feed, Pose
from birdsight.io.streams.ros.cameras import DEPTHS, RosCamera, RosCameras
from birdsight.io.streams.ros.dds import Channel, Participant
from birdsight.io.streams.ros.messages import (
    PEOPLE,
    TF,
    markers_message,
    people_message,
    transforms_message,
    type_hash,
)
from birdsight.settings import InputSettings, RosSettings

log = logging.getLogger(__name__)

PEOPLE_OUT, MARKERS_OUT = Channel("/birdsight/people", PEOPLE), Channel("/birdsight/markers", MARKERS)
OTHER_FRAME = "birdsight_map"  # where another node has a map of its own
POLL_S, REVIEW_S, CORRECTION_S = 0.01, 0.25, 0.05
VALID_S = (
    0.2  # a correction is dated this far ahead, as AMCL's is, so that the newest odometry can be looked up with it
)
STALE_S = 1.0  # no correction is given for odometry that is older
HINT_S = 10.0  # with no camera for so long, the user is told where they were looked for


class RosNode:
    """It joins the domain at once, and listens from `start` on, in a thread of its own."""

    def __init__(self, settings: RosSettings, reading: InputSettings, taken: Collection[str] = ()) -> None:
        self.malformed_messages, self.frame = 0, settings.ros_frame or FRAME
        self.failure: Exception | None = None
        self._settings, self._cameras = settings, RosCameras(reading, settings.person_class, taken)
        self._participant, self._closed = Participant(settings), Event()
        for channel in (PEOPLE_OUT, MARKERS_OUT):
            self._participant.advertise(channel, 10, type_hash(channel.kind))
        self._outbox: deque[tuple[Tracks, Mapping[str, tuple[Pose, float, bool]], float]] = deque(maxlen=10)
        self._corrected: dict[tuple[str, str], list[RosCamera]] = {}  # by tf's topic and odom's frame
        self._hint_s = math.inf if taken else now() + HINT_S
        self._thread = Thread(target=self._run, name="ros", daemon=True)

    @property
    def feeds(self) -> dict[str, Feed]:
        return {name: camera.feed for name, camera in self._cameras.cameras.items()}

    def start(self) -> None:
        if self._thread.ident is None:
            self._hint_s = max(self._hint_s, now() + HINT_S)
            self._thread.start()

    def publish(self, people: Tracks, cameras: Mapping[str, tuple[Pose, float, bool]], time_s: float) -> None:
        """`cameras` have their pose, height, and whether they run."""
        self._outbox.append((people, cameras, time_s))

    def close(self) -> None:
        if not self._closed.is_set():
            self._closed.set()
            if self._thread.is_alive():
                self._thread.join()
            self._participant.close()

    def _run(self) -> None:
        review_s = correction_s = 0.0
        try:
            while not self._closed.wait(POLL_S):
                self._listen()
                if (now_s := now()) > review_s:
                    review_s = now_s + REVIEW_S
                    self._review(now_s)
                if now_s > correction_s:
                    correction_s = now_s + CORRECTION_S
                    self._correct(now_s)
                while self._outbox:
                    people, cameras, time_s = self._outbox.popleft()
                    self._participant.publish(PEOPLE_OUT, people_message(people, time_s, self.frame))
                    self._participant.publish(MARKERS_OUT, markers_message(people, cameras, time_s, self.frame))
        except Exception as error:
            self.failure = error

    def _listen(self) -> None:
        for sample in self._participant.take():
            try:
                self._cameras.note(sample)
            except ValueError as error:
                self.malformed_messages += 1
                if self.malformed_messages == 1:
                    cause = ascii(str(error)[:200])[1:-1].rstrip(".")
                    log.warning("A message on %s is dropped: %s. More are only counted.", sample.topic, cause)

    def _review(self, now_s: float) -> None:
        depths = self._cameras.review(self._participant.offered())
        self._participant.subscribe(depths, {channel.kind: type_hash(channel.kind) for channel in depths})
        parents = {parent for links in self._cameras.index.links.values() for parent, _ in links.parents.values()}
        parents |= {wheels.frame for wheels in self._cameras.wheels.values()}
        if self.frame in parents and self._settings.ros_frame is None and self.frame != OTHER_FRAME:
            self.frame = OTHER_FRAME
            advice = f"If both maps are the same, give --ros-frame {FRAME}."
            log.warning("Another node has a frame %s, so birdsight's is %s. %s", FRAME, OTHER_FRAME, advice)
        self._assign_corrections()
        if now_s > self._hint_s and not any(camera.choice for camera in self._cameras.cameras.values()):
            self._hint_s, network = math.inf, self._settings.ros_network
            where = f"on {network}." if network else "on this machine. For others, give --ros-network."
            log.warning("No camera has been found in ROS domain %d %s", self._settings.domain, where)

    def _assign_corrections(self) -> None:
        """A correction goes to the tf topic that has its robot's transforms."""
        claims: dict[tuple[str, str], list[RosCamera]] = {}
        for camera in self._cameras.cameras.values():
            if not (on_robot := camera.on_robot) or not camera.wheels:
                continue
            odom = camera.wheels.frame
            topic = on_robot.tf_topics[-1].removesuffix("_static") if on_robot.tf_topics else "/tf"
            if parent := on_robot.links.parents.get(odom):
                self._cameras.tell(f"Another node publishes {parent[0]!a} → {odom}, so birdsight gives no correction.")
            elif odom not in ("", self.frame, *GROUND_FRAMES):
                claims.setdefault((topic, odom), []).append(camera)
        self._corrected = {}
        for (topic, odom), cameras in claims.items():
            if len({camera.wheels for camera in cameras}) > 1:
                self._cameras.tell(f"Several robots call their frame {odom} on {topic}, so none gets a correction.")
            else:
                self._corrected[topic, odom] = cameras
                self._participant.advertise(Channel(topic, TF), DEPTHS[TF], type_hash(TF))

    def _correct(self, now_s: float) -> None:
        """Stamped by each robot's own clock, which may be a simulator's."""
        transforms: dict[str, list[tuple[float, str, str, Pose]]] = {}
        for (topic, odom), cameras in self._corrected.items():
            for camera in cameras:
                if (wheels := camera.wheels) and now_s < wheels.heard_s + STALE_S and (pose := camera.feed.correction):
                    stamp_s = wheels.stamp_ns / 1e9 if wheels.stamp_ns else now_s
                    transforms.setdefault(topic, []).append((stamp_s + VALID_S, self.frame, odom, pose))
                    break
        for topic, own in transforms.items():
            self._participant.publish(Channel(topic, TF), transforms_message(own))
