"""People on the floor → Tracks."""

from typing import TYPE_CHECKING

from birdsight._imports import lazy_exports

if TYPE_CHECKING:
    from birdsight.tracking.clocks import clock_offset_s
    from birdsight.tracking.hindsight import OfflineTracker
    from birdsight.tracking.online import Tracker
    from birdsight.tracking.output import check_area, link_nearest, within
    from birdsight.tracking.reidentification import Samples
    from birdsight.tracking.stitching import Stitcher
    from birdsight.tracking.visits import Visited
else:
    __getattr__, __dir__ = lazy_exports(__name__)
