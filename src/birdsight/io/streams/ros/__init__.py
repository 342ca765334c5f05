"""ROS 2 without ROS: its topics are DDS topics, and its messages are CDR. This file needs no extra."""

import sys
from collections.abc import Collection
from typing import TYPE_CHECKING

from birdsight._imports import require_extra
from birdsight.core import InputError
from birdsight.settings import InputSettings, RosSettings

if TYPE_CHECKING:
    from birdsight.io.streams.ros.node import RosNode


def join_ros(settings: RosSettings, reading: InputSettings, taken: Collection[str]) -> "RosNode":
    """`taken` are the names of the other inputs' cameras."""
    if sys.version_info >= (3, 14):
        raise InputError("ROS 2 needs Python 3.13 or older, since Cyclone DDS has no build for later ones.")
    require_extra("ros", "cyclonedds", "ROS 2")
    from birdsight.io.streams.ros.node import RosNode

    return RosNode(settings, reading, taken)
