"""A report as one HTML file that works offline."""

from kvtune.reports.html.render import render_html

__all__ = ["render_html"]
