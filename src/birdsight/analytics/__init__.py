"""Figures from tracks: zones, lines and each person's walk, and the map's place on a plan."""

from birdsight.analytics.events import Event, Watcher
from birdsight.analytics.tables import Stats, measure

__all__ = ["Event", "Stats", "Watcher", "measure"]
