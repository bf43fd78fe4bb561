"""The results of the commands that write a trace or list what kvtune knows."""

from typing import Any

from kvtune.records.common import Document, TraceSummary


class WrittenTrace(Document, kw_only=True):
    """The result of `ingest` and `synth`."""

    path: str
    trace: TraceSummary


class Listing(Document, kw_only=True):
    """The result of `list`. Every item has a `name`."""

    items: list[dict[str, Any]]
