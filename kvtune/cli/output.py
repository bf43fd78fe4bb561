"""Where a command's result goes."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from kvtune.cli.console import warn
from kvtune.commands.options import FileUse, Options, option, switch
from kvtune.commands.paths import is_job_summary, is_standard_error, is_standard_output
from kvtune.errors import MissingResourceError
from kvtune.files import atomic_output, standard_output
from kvtune.records.common import Document
from kvtune.reports.page import Page


def _also_write(what: str) -> Any:
    return option("FILE", f"Also write {what}.", file=FileUse.OUTPUT_OR_STDOUT)


class OutputOptions(Options, section="Output"):
    json: bool = switch("Print one JSON document instead.")
    details: bool = switch("Print the evidence too.")

    def emit(self, document: Document, page: Page) -> None:
        from kvtune.reports.json_document import to_json
        from kvtune.reports.notes import standing_alone
        from kvtune.reports.terminal import render_page

        with standard_output() as stream:
            if self.json:
                stream.buffer.write(to_json(document))
            else:
                stream.write(render_page(page, stream, document.warnings, self.details))
        in_full = self.json or self.details
        warn(document.warnings if in_full else standing_alone(document.warnings, page))


class ReportOptions(OutputOptions, section="Output"):
    html: str | None = _also_write("one page with charts")
    markdown: str | None = _also_write("Markdown, for a pull request")
    prometheus: str | None = _also_write("Prometheus gauges")

    def emit(self, document: Document, page: Page) -> None:
        """A file that goes to standard output takes the place of the terminal's report."""
        wanted = {self.markdown: _markdown, self.prometheus: _prometheus, self.html: _html}
        renderers = {path: render for path, render in wanted.items() if path is not None}
        if any(map(is_standard_output, renderers)):
            warn(document.warnings)
        else:
            super().emit(document, page)
        for path, render in renderers.items():
            _write(path, render(document, page).encode(errors="backslashreplace"))


def _write(path: str, content: bytes) -> None:
    with suppress(BrokenPipeError):  # a reader that stops early is no failure
        if is_standard_output(path):
            with standard_output() as stream:
                stream.buffer.write(content)
        elif is_standard_error(path):
            sys.stderr.buffer.write(content)
            sys.stderr.flush()
        elif is_job_summary(path):
            _append(path, content)
        else:
            with atomic_output(Path(path)) as file:
                file.write(content)


def _append(path: str, content: bytes) -> None:
    """Other commands of the step may have written to the summary too."""
    try:
        with Path(path).open("ab") as file:
            file.write(b"\n" + content if file.tell() else content)
    except OSError as error:
        raise MissingResourceError(
            f"{path}: can't be written: {error.strerror}. Free some space or write elsewhere."
        ) from error


def _html(document: Document, page: Page) -> str:
    from kvtune.reports.html import render_html

    return render_html(document, page)


def _markdown(document: Document, page: Page) -> str:
    from kvtune.reports.markdown import render_markdown

    return render_markdown(document, page)


def _prometheus(document: Document, _page: Page) -> str:
    from kvtune.reports.prometheus import render_prometheus

    return render_prometheus(document)
