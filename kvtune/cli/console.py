"""Everything that goes to standard error: errors, warnings and progress."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

from kvtune.commands.progress import Bar, Progress
from kvtune.records.common import Notice

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress as Display


@cache
def _console() -> "Console":
    from rich.console import Console

    from kvtune.reports.page import MOST_COLUMNS

    console = Console(stderr=True, highlight=False)
    console.width = min(console.width, MOST_COLUMNS)
    return console


def tell(label: str, message: str, style: str = "") -> None:
    """Print one message. Logs get it on one line, so that they can be searched."""
    from kvtune.reports.terminal import plain

    text = plain(f"{label}: ", style) + plain(message)
    _console().print(text, soft_wrap=not sys.stderr.isatty())


def warn(warnings: Iterable[Notice]) -> None:
    for warning in warnings:
        tell("warning", warning.message, "yellow")


class ShownProgress(Progress):
    @contextmanager
    def bar(self, label: str) -> Iterator[Bar]:
        if not sys.stderr.isatty():
            yield Bar()
            return
        from rich import progress

        with progress.Progress(console=_console(), transient=True) as display:
            yield _ShownBar(display, label)

    def note(self, message: str) -> None:
        tell("note", message)


class _ShownBar(Bar):
    def __init__(self, display: "Display", label: str) -> None:
        self._display = display
        self._task = display.add_task(label, total=None)
        self._total = 0

    def set(self, done: int, total: int | None) -> None:
        self._display.update(self._task, completed=done, total=total)

    def extend(self, work: int) -> None:
        self._total += work
        self._display.update(self._task, total=self._total)

    def advance(self, work: float) -> None:
        self._display.advance(self._task, work)
