"""ROS 2 without ROS: its topics are DDS topics, and its messages are CDR."""

import sys

from birdsight._imports import require_extra
from birdsight.core import InputError

if sys.version_info >= (3, 14):
    raise InputError("ROS 2 needs Python 3.13 or older, since Cyclone DDS has no build for later ones.")
require_extra("ros", "cyclonedds", "ROS 2")
