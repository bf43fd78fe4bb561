"""The windows or the states that one tier holds beside its pages."""

from math import ceil
from typing import Self

from kvtune.cache.hybrid.setup import HybridSetup
from kvtune.cache.pinned import PinnedBlocks
from kvtune.native.structs import Struct
from kvtune.policies.core.spans import Spans
from kvtune.traces.trace import Trace


class Side(Struct):
    """Sparse groups that need the same pages. Points that lie close together share theirs."""

    reach_pages: int
    is_state: bool
    weight: float  # of one page
    pool_pages: int  # 0: it takes its room from the tier's own pages
    held: PinnedBlocks

    @classmethod
    def all_of(cls, setup: HybridSetup, trace: Trace, pages: int, most_pages: int) -> list[Self]:
        """`pages` is what the tier's policy manages, and `most_pages` what all tiers do."""
        sides = []
        kinds = {(group.kind, setup.reach_pages(group)) for group in setup.sparse_groups}
        for kind, reach in sorted(kinds):
            alike = [
                g for g in setup.sparse_groups if (g.kind, setup.reach_pages(g)) == (kind, reach)
            ]
            weight = sum(map(setup.weight, alike))
            pool_weight = sum(g.pool_ratio or 0 for g in alike) * pages * setup.page_weight
            pool_pages = max(int(pool_weight / weight + 1e-6), 1) if pool_weight else 0
            most = max(ceil(most_pages * setup.page_weight / weight), pool_pages)
            most = min(2 * most + 4 * trace.longest_blocks, trace.unique_blocks)
            held = PinnedBlocks.of(trace, max(most, 1))
            sides.append(cls(reach, kind == "recurrent", weight, pool_pages, held))
        return sides or [cls(0, False, 0.0, 0, PinnedBlocks.of(trace, 1))]  # a list has an item

    def deepest_resume(self, prompt: Spans, depth: int, unit_pages: int) -> int:
        """The deepest multiple of the unit, up to `depth`, that has all it needs of this side."""
        self.held.count_of(prompt)
        found, deepest, start, end = self.held.scratch, 0, 0, 0
        for span in found.rows[: found.size.spans]:
            if span.depth != end:
                start = int(span.depth)
            end = int(span.depth + span.hi - span.lo)
            point = min(end, depth) // unit_pages * unit_pages
            if point > start and (not start or point - start >= self.reach_pages):
                deepest = point
        return deepest

    def overflows(self, more_pages: int) -> bool:
        return 0 < self.pool_pages < self.held.total() + more_pages
