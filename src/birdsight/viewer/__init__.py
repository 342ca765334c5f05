"""The map as a web page."""

from birdsight.viewer.report import report_html

__all__ = ["report_html"]
