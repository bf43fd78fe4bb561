"""Standard error only carries messages, so a command goes on where it is closed or full."""

import io
import os
import sys
from typing import Any

_DESCRIPTOR = 2


def make_standard_error_optional() -> None:
    """Replace the stream itself, because Typer, rich and warnings all write to it."""
    if sys.stderr is not sys.__stderr__:  # a program that calls kvtune has its own
        return
    if sys.stderr is None:
        _fill_descriptor()
    sys.stderr = io.TextIOWrapper(
        io.BufferedWriter(_Lossy(_DESCRIPTOR, "w", closefd=False)),
        encoding=getattr(sys.stderr, "encoding", None),
        errors="backslashreplace",
        line_buffering=True,
    )


def _fill_descriptor() -> None:
    """Otherwise the next file to be opened would get it, and with it the messages of C code."""
    if (null := os.open(os.devnull, os.O_WRONLY)) != _DESCRIPTOR:
        os.dup2(null, _DESCRIPTOR)
        os.close(null)


class _Lossy(io.FileIO):
    def write(self, content: Any, /) -> int:
        try:
            return super().write(content) or len(content)  # None if a pipe is full and won't wait
        except OSError:
            return len(content)
