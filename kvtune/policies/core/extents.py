"""The blocks that a run-level policy tracks, as ranges that are cut only when they must be."""

from typing import Self

import numpy as np

from kvtune.native.structs import Row, Struct, Table, new_array, new_row, new_table
from kvtune.policies.core.free_list import FreeList
from kvtune.policies.core.interface import NONE, Setup
from kvtune.traces.tree import Int32s


class Extents(Struct):
    """Ranges of one run whose blocks have all been treated alike. Most runs have one or none.

    An extent lives while it is cached or pinned. Those of a run form a list by depth.
    """

    rows: Table
    shallowest: Int32s  # by run
    pool: FreeList
    wanted: Int32s  # the uncached extents of the latest `acquire`
    totals: Row

    @classmethod
    def of(cls, setup: Setup) -> Self:
        extents = setup.most_tracked_blocks() + 1
        fields = ("run", "lo", "hi", "depth", "shallower", "deeper", "pins")
        rows = new_table(extents, **dict.fromkeys(fields, np.int32), cached=np.bool_)
        shallowest = np.full(len(setup.trace.tree.parent), NONE, np.int32)
        wanted = new_array(extents, np.int32)
        return cls(rows, shallowest, FreeList.of(extents), wanted, new_row(wanted=np.int64))

    def exactly(self, span: Row) -> int:
        """Return the extent that equals `span`, in the usual case that its run starts with it."""
        extent = int(self.shallowest[span.run])
        if extent == NONE:
            return NONE
        row = self.rows[extent]
        return extent if (row.lo == span.lo) & (row.hi == span.hi) else NONE

    def seek(self, span: Row) -> tuple[int, int]:
        """Return the last extent wholly above `span` in its run, and the one after that."""
        above, extent = NONE, int(self.shallowest[span.run])
        while extent != NONE and self.rows[extent].hi <= span.lo:
            above, extent = extent, int(self.rows[extent].deeper)
        return above, extent

    def starts_before(self, extent: int, block: int) -> bool:
        return bool(extent != NONE and self.rows[extent].lo < block)

    def create(self, span: Row, lo: int, hi: int, above: int, below: int) -> int:
        """Track the blocks [lo, hi) of `span`, neither cached nor pinned, between two extents."""
        extent = self.pool.take()
        row = self.rows[extent]
        row.run, row.lo, row.hi, row.depth = span.run, lo, hi, span.depth + lo - span.lo
        row.pins, row.cached = 0, False
        self.join(row.run, above, extent)
        self.join(row.run, extent, below)
        return extent

    def cut(self, extent: int, block: int) -> int:
        """End `extent` before `block`, and return a new one for the rest."""
        row = self.rows[extent]
        rest = self.create(row, block, int(row.hi), extent, int(row.deeper))
        self.rows[rest].pins, self.rows[rest].cached = row.pins, row.cached
        row.hi = block
        return rest

    def delete(self, extent: int) -> None:
        row = self.rows[extent]
        self.join(row.run, int(row.shallower), int(row.deeper))
        self.pool.give_back(extent)

    def join(self, run: int, above: int, below: int) -> None:
        if above == NONE:
            self.shallowest[run] = below
        else:
            self.rows[above].deeper = below
        if below != NONE:
            self.rows[below].shallower = above
