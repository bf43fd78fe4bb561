"""Where a command's result goes."""

from dataclasses import dataclass
from typing import Annotated

from typer import Option

from kvtune.cli.console import warn
from kvtune.files import standard_output
from kvtune.records.common import Document
from kvtune.reports.page import Page


@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    json: Annotated[bool, Option("--json", help="Print one JSON document instead.")] = False

    def emit(self, document: Document, page: Page) -> None:
        from kvtune.reports.json_document import to_json
        from kvtune.reports.terminal import render_page

        with standard_output() as stream:
            if self.json:
                stream.buffer.write(to_json(document))
            else:
                stream.write(render_page(page, stream))
        warn(document.warnings)
