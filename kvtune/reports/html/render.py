"""Fills the page's template, and inlines all that it needs."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files

import msgspec
from jinja2 import Environment, StrictUndefined
from plotly.offline import get_plotlyjs

from kvtune.records.common import Document
from kvtune.reports.html.charts import charts_of
from kvtune.reports.page import Chart, Page, Section
from kvtune.reports.plain_text import visible


def render_html(document: Document, page: Page) -> str:
    charts = charts_of(document)
    scripts = [get_plotlyjs(), _asset("draw.js")] if charts else []
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["visible"] = visible
    environment.filters["kind"] = lambda part: type(part).__name__
    return environment.from_string(_asset("page.html.jinja")).render(
        document=document,
        page=page,
        is_synthetic=getattr(getattr(document, "trace", None), "synthetic", False),
        sections=_without_charts(page.sections),
        charts=charts,
        details=_without_charts(page.details),
        settings={name: _setting(value) for name, value in document.settings.items()},
        style=_asset("page.css"),
        scripts=scripts,
        policy=_security_policy(scripts),
    )


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _without_charts(sections: Sequence[Section]) -> list[Section]:
    """A page's own charts are sketches for a terminal. `charts_of` draws the same data in full."""
    kept = (
        Section(s.title, [p for p in s.parts if p and not isinstance(p, Chart)]) for s in sections
    )
    return [section for section in kept if section.parts]


def _setting(value: object) -> str:
    match value:
        case None | [] | "":
            return "none"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:,.0f}" if abs(value) >= 1e5 else f"{value:,.6g}"
        case list() | tuple():
            return "; ".join(map(_setting, value))
        case dict():
            return ", ".join(f"{key}: {_setting(item)}" for key, item in value.items()) or "none"
        case msgspec.Struct():
            return _setting(msgspec.structs.asdict(value))
        case _:
            return str(value)


def _security_policy(scripts: list[str]) -> str:
    """No network, and no script but these. plotly styles inline, and saves images as blobs."""
    digests = (base64.b64encode(hashlib.sha256(s.encode()).digest()).decode() for s in scripts)
    allowed = " ".join(f"'sha256-{digest}'" for digest in digests) or "'none'"
    return (
        f"default-src 'none'; script-src {allowed}; style-src 'unsafe-inline'; "
        "img-src data: blob:; base-uri 'none'; form-action 'none'"
    )
