"""Each request's hits, as CSV."""

from typing import BinaryIO

import polars as pl

from kvtune.records.replay import ReplayResult
from kvtune.reports.plain_text import visible
from kvtune.traces.tree import Int64s


class PerRequestCsv:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._needs_header = True

    def add(self, result: ReplayResult, hit_tokens: Int64s) -> None:
        rows = pl.DataFrame({"hit_tokens": hit_tokens}).select(
            policy=pl.lit(_never_a_formula(result.policy)),
            capacity_blocks=pl.lit(result.capacity_blocks),
            request=pl.int_range(pl.len()),
            hit_tokens="hit_tokens",
        )
        self._stream.write(rows.write_csv(include_header=self._needs_header).encode())
        self._needs_header = False


def _never_a_formula(text: str) -> str:
    """A spreadsheet runs a cell that starts with one of these signs, even a quoted one."""
    return "'" * text.lstrip().startswith(("=", "+", "-", "@")) + visible(text)
