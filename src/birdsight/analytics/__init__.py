"""Figures from tracks: zones, lines and each person's walk, and the map's place on a plan."""

from typing import TYPE_CHECKING

from birdsight._imports import lazy_exports

if TYPE_CHECKING:
    from birdsight.analytics.columns import Table
    from birdsight.analytics.coverage import ShapeSight, in_sight
    from birdsight.analytics.events import BLIND_M, LOST_S, SETTLED_S, Event, Watcher, is_line
    from birdsight.analytics.heat import HeatMap
    from birdsight.analytics.pins import Pinning, fit_pins, place_seen
    from birdsight.analytics.plots import heat_map_png, plots_svg
    from birdsight.analytics.shapes import Shapes
    from birdsight.analytics.tables import TABLES, Stats, measure, spelled
    from birdsight.analytics.totals import Totals
    from birdsight.analytics.visits import HIDDEN_S
else:
    __getattr__, __dir__ = lazy_exports(__name__)
