"""Tiers that keep resume points beside their pages, and pay for them."""

import math

from kvtune.cache.hierarchy import Hierarchy
from kvtune.cache.hybrid.marks import Marks
from kvtune.cache.hybrid.points import NO_POINT, ResumePoints
from kvtune.cache.hybrid.sides import Side
from kvtune.native.pointers import StructList
from kvtune.native.structs import Row, Table
from kvtune.policies.core.interface import NONE, Moment
from kvtune.policies.core.spans import Spans
from kvtune.traces.tree import NO_RUN


class HybridHierarchy(Hierarchy):
    """A hit ends at the deepest point, in any tier, to which all pages are cached."""

    points: StructList[ResumePoints]  # by tier
    marks: Marks
    page_weight: float
    output_can_be_hit: bool
    load: Row
    resumes: Table  # by request: where it resumed, from which tier's point, and its junction
    cached: Spans
    uncached: Spans

    def look_up(self, request: int, tokens: int) -> int:
        self.prompt.set_to_path(self.tree, self.last_run[request])
        return self.resume_from(0, self.prompt, 0, request, tokens)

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
                    points = self.points.at(level)
                    depth = points.deepest_resume(self.prompt, limit, unit_pages)
                if depth > hit_pages:
                    hit_pages, resume.level = depth, level
        for level in range(first_level, self.tiers.length()):
            self.tiers.at(level).served.keep_above(hit_pages)
        self.missing.clear()
        self.missing.add_slice(self.prompt, hit_pages, self.prompt.size.blocks)
        resume.hit_tokens = hit_pages * marks.page_tokens
        resume.junction_tokens = limit * marks.page_tokens if hit_pages < limit else 0
        return hit_pages

    def has_sides(self) -> bool:
        return self.points.first.sides.first.reach_pages > 0

    def loaded_blocks(self, level: int, request: int) -> float:
        weight = self.tiers.at(level).served.size.blocks * self.page_weight
        resume, sides = self.resumes[request], self.points.first.sides
        for index in range(sides.length() if resume.level == level else 0):
            side = sides.at(index)
            weight += (
                min(side.reach_pages, resume.hit_tokens // self.marks.page_tokens) * side.weight
            )
        return float(weight)

    def junction_tokens(self, request: int) -> int:
        return int(self.resumes[request].junction_tokens)

    def working_blocks(self, tokens: int, new_tokens: int) -> int:
        sides, weight = self.points.first.sides, 0.0
        for index in range(sides.length()):
            side = sides.at(index)
            weight += (
                (not side.pool_pages) * self.working_pages(side, tokens, new_tokens) * side.weight
            )
        return math.ceil(weight / self.page_weight)

    def spare_blocks(self, level: int, request: int) -> int:
        tokens = int(self.input_tokens[request])
        return self.working_blocks(
            tokens, 0 if level else tokens - self.resumes[request].hit_tokens
        )

    def note_use(self, request: int) -> None:
        for level in range(self.tiers.length()):
            tier = self.tiers.at(level)
            self.points.at(level).horizon.use(self.prompt, tier.cache.blocks.reserved)
            extra_blocks = self.loaded_blocks(level, request) - tier.served.size.blocks
            self.ledger.extra_loaded_blocks[level, request] = round(extra_blocks)

    def follow_moves(self, level: int, offered: Spans, now: Moment) -> None:
        """Points go where their pages have gone, and the request leaves its own."""
        tier, points = self.tiers.at(level), self.points.at(level)
        extra_weight = tier.admitted.size.blocks * (self.page_weight - 1)
        if self.has_sides():
            below, top = level + 1, level
            if below == self.tiers.length() or not self.tiers.at(below).is_exclusive:
                below = NONE
            while self.tiers.at(top).is_exclusive:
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
            points.shed((tier.cache.capacity_blocks - self.cached.size.blocks) * self.page_weight)
            if not level and offered.size.blocks:
                self.leave_room_to_run(offered, now.request)
            extra_weight += points.totals.written_weight
            points.totals.written_weight = 0.0
            self.reserve(level)
        self.ledger.written_blocks[level, now.request] += round(extra_weight)

    def move_points(self, level: int, spans: Spans, to_level: int) -> None:
        points = self.points.at(level)
        for span in spans.rows[: spans.size.spans]:
            point = points.deepest_in(span.run, span.hi)
            while point != NO_POINT and points.rows[point].page >= span.lo:
                row = points.rows[point]
                if to_level != NONE:
                    others = self.points.at(to_level)
                    if not others.is_stale(row.run, row.used):
                        others.keep(row.run, row.page, row.used, row.extra_pages)
                        self.reserve(to_level)
                points.drop(point)
                point = int(row.shallower)

    def reserve(self, level: int) -> None:
        weight = self.points.at(level).totals.shared_weight
        self.tiers.at(level).cache.blocks.reserved = weight / self.page_weight

    def keep_marked(self, points: ResumePoints, offered: Spans, request: int) -> None:
        marks, resume, tokens = self.marks, self.resumes[request], self.input_tokens[request]
        page_tokens, mark, answer_end = marks.page_tokens, 0, self.answer_end(request)
        for span in offered.rows[: offered.size.spans]:
            start = span.depth * page_tokens
            while mark <= start + (span.hi - span.lo) * page_tokens:
                if mark > start:
                    page = span.lo + (mark - start) // page_tokens - 1
                    self.keep_point(points, span.run, page, mark, request)
                mark = marks.next_after(max(mark, start), resume, tokens, answer_end)

    def keep_point(
        self, points: ResumePoints, run: int, page: int, mark: int, request: int
    ) -> None:
        rules, resume = self.marks.rules, self.resumes[request]
        is_inside_page = 0 < self.input_tokens[request] - mark < self.marks.page_tokens
        extra_pages = int(not (rules.before_last_token or is_inside_page))
        point = points.keep(run, page, points.horizon.clock.now, extra_pages)
        if rules.replaces_earlier:
            row, junction = points.rows[point], self.marks.in_blocks(resume.junction_tokens)
            row.branches += 2 * (mark == junction) + (mark == resume.hit_tokens and not junction)
            if mark > resume.hit_tokens:
                points.drop_above(point, int(mark == junction or junction <= resume.hit_tokens))

    def answer_end(self, request: int) -> int:
        """Where a trace doesn't say what comes back, a prompt's own point stands in for it."""
        run, tree = self.last_run[request], self.tree
        if run == NO_RUN or (self.marks.rules.replaces_earlier and not self.output_can_be_hit):
            return 0
        pages = tree.depth[run] + tree.first_block[run + 1] - tree.first_block[run]
        return int(pages * self.marks.page_tokens)

    def working_pages(self, side: Side, tokens: int, new_tokens: int) -> int:
        """A step holds the window of all that it computes, and states to work on."""
        marks = self.marks
        if side.is_state:
            return marks.rules.running_states
        step_pages = math.ceil(min(new_tokens, marks.step_tokens) / marks.page_tokens)
        return min(side.reach_pages + step_pages, math.ceil(tokens / marks.page_tokens))

    def leave_room_to_run(self, offered: Spans, request: int) -> None:
        """In the top tier's separate pools, for the others that run there and for this one."""
        points, tokens = self.points.first, int(self.input_tokens[request])
        is_new = offered.rows[0].depth * self.marks.page_tokens >= self.resumes[request].hit_tokens
        new_tokens = is_new * offered.size.blocks * self.marks.page_tokens + 1
        for index in range(points.sides.length()):
            side = points.sides.at(index)
            own = self.working_pages(side, tokens, new_tokens)
            others = max(self.load.running - 1, 0) * self.working_pages(side, tokens, 1)
            # Its new point is among what it works on.
            while side.overflows(own + others - side.reach_pages) and points.by_age.lengths[0] > 1:
                points.shed_oldest()

    def note_running(self, change: int) -> None:
        self.load.running += change
