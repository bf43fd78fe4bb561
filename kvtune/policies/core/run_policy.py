"""The base of policies that order whole ranges, at a cost per run instead of per block."""

from kvtune.native.structs import Row
from kvtune.policies.core.extents import Extents
from kvtune.policies.core.interface import NONE, Moment, Policy
from kvtune.policies.core.spans import Spans


class RunPolicy(Policy):
    """Keeps extents and their pins. A subclass orders the idle ones: cached and unpinned."""

    extents: Extents

    def on_idle(self, extent: int, now: Moment) -> None:
        """Enter an extent that has just lost its last pin. Deeper ones come first."""
        raise NotImplementedError

    def on_withdraw(self, extent: int) -> None:
        """Drop an idle extent from the order: it has been pinned, removed or evicted."""
        raise NotImplementedError

    def on_cut(self, extent: int, rest: int) -> None:
        """Enter `rest`, which was the deep end of the idle `extent`."""
        raise NotImplementedError

    def pick_victim(self, now: Moment) -> int:
        """Return the idle extent whose deep end should go next, or a negative number."""
        raise NotImplementedError

    def match(self, spans: Spans, cached: Spans) -> None:
        for span in spans.rows[: spans.size.spans]:
            extent = self.extents.exactly(span)
            if extent != NONE and self.extents.rows[extent].cached:
                cached.add(span.run, span.lo, span.hi, span.depth)
                continue
            _, extent = self.extents.seek(span)
            while self.extents.starts_before(extent, span.hi):
                row = self.extents.rows[extent]
                if row.cached:
                    cached.add_part(span, max(row.lo, span.lo), min(row.hi, span.hi))
                extent = int(row.deeper)

    def acquire(self, spans: Spans, now: Moment) -> int:
        return self.pin(spans)

    def evict(self, blocks: int, now: Moment, evicted: Spans) -> None:
        while blocks > 0:
            victim = self.pick_victim(now)
            if victim < 0:
                return
            blocks -= self.trim(victim, blocks, evicted)

    def admit(self, spans: Spans, now: Moment, admitted: Spans) -> None:
        for extent in self.extents.wanted[: self.extents.totals.wanted]:
            row = self.extents.rows[extent]
            row.cached = True
            admitted.add_part(row, row.lo, row.hi)

    def release(self, spans: Spans, now: Moment) -> None:
        self.unpin(spans, now)

    def remove(self, spans: Spans, removed: Spans) -> None:
        for span in spans.rows[: spans.size.spans]:
            _, extent = self.extents.seek(span)
            while self.extents.starts_before(extent, span.hi):
                extent = self.clip(extent, span)
                row = self.extents.rows[extent]
                deeper = int(row.deeper)
                if not row.pins:
                    self.trim(extent, row.hi - row.lo, removed)
                extent = deeper

    def pin(self, spans: Spans) -> int:
        """Cover `spans` exactly with pinned extents, and return the blocks not cached."""
        self.extents.totals.wanted = missing = 0
        for span in spans.rows[: spans.size.spans]:
            extent = self.extents.exactly(span)
            missing += self.pin_pieces(span) if extent == NONE else self.pin_extent(extent)
        return missing

    def pin_pieces(self, span: Row) -> int:
        extents, block, missing = self.extents, int(span.lo), 0
        above, extent = extents.seek(span)
        while block < span.hi:
            if extents.starts_before(extent, block + 1):
                extent = self.clip(extent, span)
            else:
                gap_end = span.hi if extent == NONE else min(span.hi, extents.rows[extent].lo)
                extent = extents.create(span, block, int(gap_end), above, extent)
            missing += self.pin_extent(extent)
            row = extents.rows[extent]
            block, above, extent = int(row.hi), extent, int(row.deeper)
        return missing

    def pin_extent(self, extent: int) -> int:
        row, totals = self.extents.rows[extent], self.extents.totals
        row.pins += 1
        if row.cached:
            if row.pins == 1:
                self.on_withdraw(extent)
            return 0
        self.extents.wanted[totals.wanted] = extent
        totals.wanted += 1
        return int(row.hi - row.lo)

    def unpin(self, spans: Spans, now: Moment) -> None:
        for span in spans.rows[: spans.size.spans][::-1]:
            extent = self.extents.exactly(span)
            if extent == NONE:
                self.unpin_pieces(span, now)
            else:
                self.unpin_extent(extent, now)

    def unpin_pieces(self, span: Row, now: Moment) -> None:
        rows = self.extents.rows
        _, extent = self.extents.seek(span)
        while rows[extent].hi < span.hi:
            extent = int(rows[extent].deeper)
        while extent != NONE and rows[extent].hi > span.lo:
            shallower = int(rows[extent].shallower)
            self.unpin_extent(extent, now)
            extent = shallower

    def unpin_extent(self, extent: int, now: Moment) -> None:
        row = self.extents.rows[extent]
        row.pins -= 1
        if not row.pins and row.cached:
            self.on_idle(extent, now)
        elif not row.pins:
            self.extents.delete(extent)

    def clip(self, extent: int, span: Row) -> int:
        """Cut `extent` where it reaches out of `span`, and return the part inside."""
        if self.extents.rows[extent].lo < span.lo:
            extent = self.divide(extent, int(span.lo))
        if self.extents.rows[extent].hi > span.hi:
            self.divide(extent, int(span.hi))
        return extent

    def divide(self, extent: int, block: int) -> int:
        rest = self.extents.cut(extent, block)
        if not self.extents.rows[rest].pins:
            self.on_cut(extent, rest)
        return rest

    def trim(self, extent: int, blocks: int, dropped: Spans) -> int:
        """Drop up to `blocks` from the deep end of an idle extent, and return how many went."""
        row = self.extents.rows[extent]
        blocks = min(blocks, row.hi - row.lo)
        end = row.hi - blocks
        dropped.add_upward(row.run, end, row.hi, row.depth + end - row.lo)
        if end == row.lo:
            self.on_withdraw(extent)
            self.extents.delete(extent)
        else:
            row.hi = end
        return blocks
