"""Where a command's result goes."""

import sys
from dataclasses import dataclass
from typing import Annotated

from typer import Option

from kvtune.cli.console import warn
from kvtune.records.common import Document
from kvtune.reports.page import Page


@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    json: Annotated[bool, Option("--json", help="Print one JSON document instead.")] = False

    def emit(self, document: Document, page: Page) -> None:
        from kvtune.reports.json_document import to_json
        from kvtune.reports.terminal import print_page

        if self.json:
            sys.stdout.buffer.write(to_json(document))
        else:
            print_page(page, sys.stdout)
        sys.stdout.flush()
        warn(document.warnings)
