"""Each request's hits, as CSV."""

from typing import BinaryIO

import polars as pl

from kvtune.records.replay import ReplayResult
from kvtune.traces.tree import Int64s


class PerRequestCsv:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._needs_header = True

    def add(self, result: ReplayResult, hit_tokens: Int64s) -> None:
        rows = pl.DataFrame({"hit_tokens": hit_tokens}).select(
            policy=pl.lit(result.policy),
            capacity_blocks=pl.lit(result.capacity_blocks),
            request=pl.int_range(pl.len()),
            hit_tokens="hit_tokens",
        )
        self._stream.write(rows.write_csv(include_header=self._needs_header).encode())
        self._needs_header = False
