"""People on the floor → Tracks."""

from typing import TYPE_CHECKING

from birdsight._imports import lazy_exports

if TYPE_CHECKING:
    from birdsight.tracking.hindsight import Hindsight
    from birdsight.tracking.online import Tracker
    from birdsight.tracking.output import check_area, join_tracks, within
    from birdsight.tracking.points import follow_instant, link_nearest, point_fixes, track_points
else:
    __getattr__, __dir__ = lazy_exports(__name__)
