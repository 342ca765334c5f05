"""What shows a map: the web pages and their server, the film, and the picture of the floor."""

from typing import TYPE_CHECKING

from birdsight._imports import lazy_exports

if TYPE_CHECKING:
    from birdsight.viewer.access import Access, choose_access
    from birdsight.viewer.film import Annotator, Film, Playback
    from birdsight.viewer.floor import MOST_STILLS, STILL_PX, Stills, shrunk, stitch_floor
    from birdsight.viewer.report import (
        describe_overlay,
        describe_rig,
        describe_shapes,
        map_bounds_m,
        padded_bounds_m,
        page_html,
        report_html,
    )
    from birdsight.viewer.server import JsonBody, guarded_app, serving
else:
    __getattr__, __dir__ = lazy_exports(__name__)
