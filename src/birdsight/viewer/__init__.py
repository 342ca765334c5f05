"""What shows a map: the web pages and their server, the film, and the picture of the floor."""

from typing import TYPE_CHECKING

from birdsight._imports import lazy_exports

if TYPE_CHECKING:
    from birdsight.viewer.access import Access, choose_access
    from birdsight.viewer.blurring import Blur
    from birdsight.viewer.figures import describe_stats
    from birdsight.viewer.film import Film, Playback, Site
    from birdsight.viewer.floor import MOST_STILLS, STILL_PX, Stills, shrunk, stitch_floors
    from birdsight.viewer.levels import FLOOR, PLAN, Shown, floor_rigs, picture_name, picture_names
    from birdsight.viewer.report import (
        Stretch,
        describe_level,
        describe_rig,
        describe_shapes,
        describe_stretch,
        map_bounds_m,
        padded_bounds_m,
        page_html,
        report_html,
        site_html,
    )
    from birdsight.viewer.server import JsonBody, guarded_app, serving
    from birdsight.viewer.stretches import SHORT_S, joint_span_s
else:
    __getattr__, __dir__ = lazy_exports(__name__)
