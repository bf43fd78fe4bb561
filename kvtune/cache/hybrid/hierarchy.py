"""Tiers that keep resume points beside their pages, and pay for them."""

import math

from kvtune.cache.hierarchy import Hierarchy
from kvtune.cache.hybrid.marks import Marks
from kvtune.cache.hybrid.points import NO_POINT, ResumePoints
from kvtune.native.jit import out_of_line
from kvtune.native.pointers import StructList, item_at
from kvtune.native.structs import Table
from kvtune.policies.core.interface import NONE, Moment
from kvtune.policies.core.spans import Spans

_NEVER = 2**62


class HybridHierarchy(Hierarchy):
    """A hit ends at the deepest point, in any tier, to which all pages are cached."""

    points: StructList[ResumePoints]  # by tier
    marks: Marks
    page_weight: float
    marks_output_end: bool
    resumes: Table  # by request: where it resumed, from which tier's point, and its junction
    cached: Spans
    uncached: Spans

    def look_up(self, request: int, tokens: int) -> int:
        self.prompt.set_to_path(self.tree, self.last_run[request])
        return self.resume_from(0, self.prompt, 0, request, tokens)

    @out_of_line
    def resume_from(
        self, first_level: int, wanted: Spans, hit_pages: int, request: int, tokens: int
    ) -> int:
        """Look for more than the `hit_pages` that the tiers above `first_level` have."""
        marks, resume = self.marks, self.resumes[request]
        found_tokens = self.search(first_level, wanted, hit_pages, tokens) * marks.page_tokens
        limit = marks.in_units(min(found_tokens, max(tokens - 1, 0))) // marks.page_tokens
        resume.level, unit_pages = 0, marks.unit_tokens // marks.page_tokens
        for level in range(first_level, self.tiers.length()):
            if hit_pages < limit:
                depth = limit
                if self.has_sides():
                    points = item_at(self.points, level)
                    depth = points.deepest_resume(self.prompt, limit, unit_pages)
                if depth > hit_pages:
                    hit_pages, resume.level = depth, level
        for level in range(first_level, self.tiers.length()):
            item_at(self.tiers, level).served.keep_above(hit_pages)
        self.missing.clear()
        self.missing.add_slice(self.prompt, hit_pages, self.prompt.size.blocks)
        resume.hit_tokens = hit_pages * marks.page_tokens
        resume.junction_tokens = limit * marks.page_tokens if hit_pages < limit else 0
        return hit_pages

    def has_sides(self) -> bool:
        return self.points.first.sides.first.reach_pages > 0

    def loaded_blocks(self, level: int, request: int) -> float:
        weight = item_at(self.tiers, level).served.size.blocks * self.page_weight
        resume, sides = self.resumes[request], self.points.first.sides
        for index in range(sides.length() if resume.level == level else 0):
            side = item_at(sides, index)
            weight += (
                min(side.reach_pages, resume.hit_tokens // self.marks.page_tokens) * side.weight
            )
        return float(weight)

    def working_blocks(self, tokens: int, new_tokens: int) -> int:
        """A step holds the window of all that it computes, and a state to work on."""
        marks, sides, weight = self.marks, self.points.first.sides, 0.0
        step_pages = math.ceil(min(new_tokens, marks.step_tokens) / marks.page_tokens)
        for index in range(sides.length()):
            side = item_at(sides, index)
            pages = min(side.reach_pages + step_pages, math.ceil(tokens / marks.page_tokens))
            weight += (not side.pool_pages) * (1 if side.is_state else pages) * side.weight
        return math.ceil(weight / self.page_weight)

    def spare_blocks(self, level: int, request: int) -> int:
        tokens = int(self.input_tokens[request])
        return self.working_blocks(
            tokens, 0 if level else tokens - self.resumes[request].hit_tokens
        )

    def note_use(self, request: int) -> None:
        for level in range(self.tiers.length()):
            tier = item_at(self.tiers, level)
            item_at(self.points, level).horizon.use(self.prompt, tier.cache.blocks.reserved)
            extra_blocks = self.loaded_blocks(level, request) - tier.served.size.blocks
            self.ledger.extra_loaded_blocks[level, request] = round(extra_blocks)

    @out_of_line
    def follow_moves(self, level: int, offered: Spans, now: Moment) -> None:
        """Points go where their pages have gone, and the request leaves its own."""
        tier, points = item_at(self.tiers, level), item_at(self.points, level)
        extra_weight = tier.admitted.size.blocks * (self.page_weight - 1)
        if self.has_sides():
            below, top = level + 1, level
            if below == self.tiers.length() or not item_at(self.tiers, below).is_exclusive:
                below = NONE
            while item_at(self.tiers, top).is_exclusive:
                top -= 1
            self.move_points(level, tier.promoted, top)
            self.move_points(level, tier.evicted, below)
            self.move_points(level, tier.truncated, below)
            points.drop_stale()
            points.shed((tier.cache.capacity_blocks - tier.cache.blocks.held) * self.page_weight)
            if not tier.is_exclusive:
                self.keep_marked(points, offered, now.request)
            self.cached.clear()
            tier.cache.match(offered, self.cached)
            self.uncached.clear()
            self.uncached.add_difference(offered, self.cached)
            self.move_points(level, self.uncached, below)
            points.shed(math.inf)
            extra_weight += points.totals.written_weight
            points.totals.written_weight = 0.0
            self.reserve(level)
        self.ledger.written_blocks[level, now.request] += round(extra_weight)

    @out_of_line
    def move_points(self, level: int, spans: Spans, to_level: int) -> None:
        points = item_at(self.points, level)
        for span in spans.rows[: spans.size.spans]:
            point = points.deepest_in(span.run, span.hi)
            while point != NO_POINT and points.rows[point].page >= span.lo:
                row = points.rows[point]
                if to_level != NONE:
                    others = item_at(self.points, to_level)
                    if not others.is_stale(row.run, row.used):
                        others.keep(row.run, row.page, row.used)
                        self.reserve(to_level)
                points.drop(point)
                point = int(row.shallower)

    def reserve(self, level: int) -> None:
        weight = item_at(self.points, level).totals.shared_weight
        item_at(self.tiers, level).cache.blocks.reserved = weight / self.page_weight

    def keep_marked(self, points: ResumePoints, offered: Spans, request: int) -> None:
        page_tokens, mark = self.marks.page_tokens, 0
        for span in offered.rows[: offered.size.spans]:
            while mark <= (span.depth + span.hi - span.lo) * page_tokens:
                if mark > span.depth * page_tokens:
                    page = span.lo + mark // page_tokens - 1 - span.depth
                    points.keep(span.run, page, points.horizon.clock.now)
                mark = self.next_mark(request, max(mark, span.depth * page_tokens))

    def next_mark(self, request: int, after: int) -> int:
        marks, resume, tokens = self.marks, self.resumes[request], self.input_tokens[request]
        junction, output_end = marks.in_blocks(resume.junction_tokens), 0
        if self.marks_output_end:
            run, tree = self.last_run[request], self.tree
            pages = tree.depth[run] + tree.first_block[run + 1] - tree.first_block[run]
            output_end = marks.in_blocks(pages * marks.page_tokens)
            output_end *= output_end > tokens
        hit, last_hit = int(resume.hit_tokens), marks.last_hit(tokens)
        mark = self.next_periodic_mark(max(after, hit), max(hit, junction), last_hit)
        for other in (hit, junction, last_hit, marks.prompt_end(tokens), output_end):
            mark = other if after < other < mark else mark
        return mark

    def next_periodic_mark(self, after: int, start: int, end: int) -> int:
        """A state exists only at the end of a step, and a block before it."""
        marks = self.marks
        if not marks.retention_tokens:
            return _NEVER
        step_tokens = max(marks.in_blocks(marks.step_tokens), marks.block_tokens)
        mark = after - after % marks.retention_tokens + marks.retention_tokens
        while marks.has_states and mark < end and (start - mark) % step_tokens > marks.block_tokens:
            mark += marks.retention_tokens
        return mark if mark < end else _NEVER
