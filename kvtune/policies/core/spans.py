"""Ranges of blocks: the one currency between a trace, its caches and their drivers."""

from typing import Self

import numpy as np

from kvtune.native.structs import Row, Struct, Table, new_row, new_table
from kvtune.traces.tree import NO_RUN, Tree


class Spans(Struct):
    """A list of ranges [lo, hi), each within one run. `depth` counts the blocks above `lo`."""

    rows: Table
    size: Row

    @classmethod
    def with_room(cls, spans: int) -> Self:
        rows = new_table(spans, run=np.int32, lo=np.int32, hi=np.int32, depth=np.int32)
        return cls(rows, new_row(spans=np.int64, blocks=np.int64))

    def clear(self) -> None:
        self.size.spans = 0
        self.size.blocks = 0

    def add(self, run: int, lo: int, hi: int, depth: int) -> None:
        span = self.rows[self.size.spans]
        span.run, span.lo, span.hi, span.depth = run, lo, hi, depth
        self.size.spans += 1
        self.size.blocks += hi - lo

    def add_part(self, span: Row, lo: int, hi: int) -> None:
        """Add the blocks [lo, hi) of `span`, if there are any."""
        if lo < hi:
            self.add(span.run, lo, hi, span.depth + lo - span.lo)

    def add_upward(self, run: int, lo: int, hi: int, depth: int) -> None:
        """Add blocks, as part of the last span if they lie just above it."""
        if self.size.spans:
            last = self.rows[self.size.spans - 1]
            if last.lo == hi and last.run == run:
                last.lo, last.depth = lo, depth
                self.size.blocks += hi - lo
                return
        self.add(run, lo, hi, depth)

    def add_slice(self, source: "Spans", start: int, stop: int) -> None:
        """Add the blocks of `source` from the `start`-th up to the `stop`-th."""
        passed = 0
        for span in source.rows[: source.size.spans]:
            origin = span.lo - passed
            self.add_part(span, max(span.lo, origin + start), min(span.hi, origin + stop))
            passed += span.hi - span.lo

    def add_reversed(self, source: "Spans") -> None:
        for span in source.rows[: source.size.spans][::-1]:
            self.add_part(span, span.lo, span.hi)

    def add_difference(self, whole: "Spans", parts: "Spans") -> None:
        """Add what `whole` has beyond `parts`, which are pieces of its spans in the same order."""
        part_rows, next_part = parts.rows[: parts.size.spans], 0
        for span in whole.rows[: whole.size.spans]:
            lo, hi = span.lo, span.hi
            while lo < hi and next_part < len(part_rows) and lo <= part_rows[next_part].lo < hi:
                self.add_part(span, lo, part_rows[next_part].lo)
                lo = part_rows[next_part].hi
                next_part += 1
            self.add_part(span, lo, hi)

    def keep_unbroken(self, depth: int) -> None:
        """Keep only the spans that go on from `depth` without a gap."""
        kept, end = 0, depth
        while kept < self.size.spans and self.rows[kept].depth == end:
            end += self.rows[kept].hi - self.rows[kept].lo
            kept += 1
        self.size.spans, self.size.blocks = kept, end - depth

    def keep_above(self, depth: int) -> None:
        """Drop the blocks from `depth` on. The spans must run from shallow to deep."""
        while self.size.spans:
            last = self.rows[self.size.spans - 1]
            dropped = min(last.hi - last.lo, last.depth + last.hi - last.lo - depth)
            if dropped <= 0:
                return
            last.hi -= dropped
            self.size.blocks -= dropped
            self.size.spans -= last.lo == last.hi

    def set_to_path(self, tree: Tree, last_run: int) -> None:
        """Become the blocks from a root down to the end of `last_run`."""
        runs, run = tree.path_runs[last_run] if last_run != NO_RUN else 0, last_run
        blocks = 0
        for span in self.rows[:runs][::-1]:
            span.run, span.depth = run, tree.depth[run]
            span.lo, span.hi = tree.first_block[run], tree.first_block[run + 1]
            blocks, run = blocks + span.hi - span.lo, tree.parent[run]
        self.size.spans, self.size.blocks = runs, blocks
