"""Robots that talk ROS 2, for tests and benchmarks."""

import random
import socket
from contextlib import ExitStack, suppress

import numpy as np
from bagging import Recorder

from birdsight.io.streams.ros.messages import DETECTIONS, types


def free_domain():
    """One in which nothing on this machine has a port, and whose ports are below those that the system deals out."""
    for domain in random.SystemRandom().sample(range(40, 100), 60):
        with suppress(OSError), ExitStack() as stack:
            for port in range(7400 + 250 * domain, 7650 + 250 * domain):
                stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", port))
                stack.close()
            return domain
    raise OSError("every ROS domain is in use")


class Talker(Recorder):
    """Gives each message to `deliver(topic, kind, content)`. Its times count from `zero_s`."""

    def __init__(self, deliver, zero_s):
        self.deliver, self.zero_s, self.is_ros1, self.store = deliver, zero_s, False, types()

    def boxes(self, topic, time_s, corners=(), classes="person", scores=0.9, **when):
        header = self.header(time_s, when.get("frame", "optical"))
        nowhere = self.new("geometry_msgs/msg/Pose", *self.parts(np.eye(4), "Point"))
        nowhere, detections = self.new("geometry_msgs/msg/PoseWithCovariance", nowhere, np.zeros(36)), []
        for box, name, score in zip(
            corners, *(np.resize(each, len(corners)) for each in (classes, scores)), strict=True
        ):
            (x1, y1, x2, y2), hypothesis = box, self.vision("ObjectHypothesis", str(name), score)
            centre = self.vision("Pose2D", self.vision("Point2D", (x1 + x2) / 2, (y1 + y2) / 2), 0.0)
            results = [self.vision("ObjectHypothesisWithPose", hypothesis, nowhere)]
            bbox = self.vision("BoundingBox2D", centre, x2 - x1, y2 - y1)
            detections.append(self.vision("Detection2D", header, results, bbox, ""))
        self.send(topic, DETECTIONS, time_s, detections=detections, **when)

    def vision(self, kind, *fields):
        return self.new(f"vision_msgs/msg/{kind}", *fields)

    def header(self, time_s, frame, stamp_s=None):
        return super().header(0, frame, self.zero_s + time_s if stamp_s is None else stamp_s)

    def write(self, topic, message, _):
        self.deliver(topic, message.__msgtype__, bytes(self.store.serialize_cdr(message, message.__msgtype__)))
