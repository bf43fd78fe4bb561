"""vLLM's hybrid KV cache manager, as its scheduler sees it."""

import math
from typing import Self

import numpy as np

from kvtune.cache.hybrid.hierarchy import HybridHierarchy
from kvtune.cache.hybrid.marks import Marks
from kvtune.cache.hybrid.setup import HybridSetup
from kvtune.cache.pool import Pool
from kvtune.engines.vllm.slots.group import FULL, RECURRENT, Group, blocks_for
from kvtune.engines.vllm.slots.path import Path
from kvtune.engines.vllm.slots.store import Slots
from kvtune.native.pointers import StructList
from kvtune.native.structs import Row, Table, new_row, new_table
from kvtune.policies.core.free_list import FreeList
from kvtune.policies.core.interface import Moment
from kvtune.traces.trace import Trace

_SEAT_FIELDS = (
    "number",
    "input_tokens",
    "local_tokens",  # of its hit, those that this pool had
    "hit_tokens",
    "junction_tokens",  # to which only the full groups were cached, or 0
    "last_hit_tokens",
    "prompt_end_tokens",
    "step_start",  # of its latest step
    "step_end",
    "room_tokens",
    "is_steady",  # it only decodes, and has let go of what its prefill held
    "reserved_slots",  # while it loads
)


class SlotPool(Pool):
    """It stands in for the top tier of its hierarchy, whose own cache stays empty.

    Departure: a decoding request is looked at only when it begins a block, so it lets go of a
    block up to a block's length late. A request that waits for room isn't tested again then.
    """

    hierarchy: HybridHierarchy
    marks: Marks
    slots: Slots
    path: Path
    groups: StructList[Group]
    seats: Table
    seat_numbers: FreeList
    slot_pages: float
    is_async: bool
    checkpoints_in_step: bool
    state: Row

    @classmethod
    def of(
        cls, trace: Trace, hierarchy: HybridHierarchy, setup: HybridSetup, slots: int, seats: int
    ) -> Self:
        specs, marks, path = setup.layout.groups, hierarchy.marks, Path.of(trace)
        block_tokens = min(spec.block_tokens for spec in specs)
        blocks = trace.unique_blocks * trace.block_tokens // block_tokens + 8 * len(trace)
        store = Slots.of(min(slots, 4 * len(specs) * blocks), block_tokens)  # beyond what can fill
        groups = [Group.of(n, spec, store, path, marks, seats + 1) for n, spec in enumerate(specs)]
        rows = new_table(seats + 1, **dict.fromkeys(_SEAT_FIELDS, np.int64))
        rows.number = np.arange(seats + 1)
        return cls(
            hierarchy,
            int(trace.block_tokens),
            marks,
            store,
            path,
            StructList.of(groups),
            rows,
            FreeList.of(seats + 1),
            specs[0].slot_bytes / (setup.token_bytes * setup.page_tokens),
            setup.is_async,
            setup.layout.checkpoints_in_step and setup.has_states,
            new_row(next_seat=np.int64, reserved_slots=np.int64, booked_keys=np.int64),
        )

    def used_pages(self) -> int:
        return math.ceil((self.slots.total - self.free_slots()) * self.slot_pages)

    def idle_pages(self) -> int:
        return int(min(self.slots.cached(), self.free_slots()) * self.slot_pages)

    def free_slots(self) -> int:
        return int(self.slots.total - self.slots.counts.pinned - self.state.reserved_slots)

    def look_up(self, row: Row, request: int) -> int:
        """What it finds is noted in the next free seat, for `admit`."""
        hierarchy, marks, groups = self.hierarchy, self.marks, self.groups
        row.seat = self.state.next_seat
        seat = self.seats[row.seat]
        self.path.follow(request)
        hit, longest = marks.in_units(min(row.tokens - 1, self.path.state.tokens)), 0
        for number in range(groups.length()):
            if groups.at(number).kind == FULL:
                hit = longest = groups.at(number).leading_hit(row.seat, hit)
        number = agreeing = 0
        while agreeing < groups.length():
            group = groups.at(number)
            found = hit if group.kind == FULL else group.resumable_hit(row.seat, hit)
            agreeing = agreeing + 1 if found == hit else 1
            number, hit = (number + 1) % groups.length(), found

        pages, prompt, served = (
            hit // self.page_tokens,
            hierarchy.prompt,
            hierarchy.tiers.first.served,
        )
        prompt.set_to_path(hierarchy.tree, hierarchy.last_run[request])
        served.clear()
        served.add_slice(prompt, 0, pages)
        wanted = hierarchy.tiers.first.scratch
        wanted.clear()
        wanted.add_slice(prompt, pages, prompt.size.blocks)
        pages = hierarchy.resume_from(1, wanted, pages, request, row.tokens)
        resume = hierarchy.resumes[request]
        if longest > resume.hit_tokens:
            resume.junction_tokens = max(resume.junction_tokens, longest)

        seat.local_tokens, seat.hit_tokens = hit, resume.hit_tokens
        seat.junction_tokens, seat.input_tokens = resume.junction_tokens, row.input_tokens
        seat.last_hit_tokens = marks.last_hit(row.input_tokens)
        seat.prompt_end_tokens = marks.prompt_end(row.input_tokens)
        for number in range(groups.length()):
            groups.at(number).set_hit(row.seat, hit, seat.hit_tokens)
        return pages

    def take_over(self, row: Row, tokens: int) -> int:
        seat = self.seats[row.seat]
        seat.hit_tokens = tokens
        for number in range(self.groups.length()):
            self.groups.at(number).set_hit(row.seat, seat.local_tokens, tokens)
        return tokens // self.page_tokens

    def step_end(self, row: Row, start: int, budget: int) -> int:
        """A prefill stops wherever it must leave a state."""
        marks, seat, stop = self.marks, self.seats[row.seat], int(min(row.tokens, start + budget))
        if not marks.has_states or start + 1 >= row.tokens:
            return stop
        aligned = marks.in_blocks(stop)
        if stop < row.tokens and (aligned > start or marks.block_tokens <= marks.step_tokens):
            stop = max(aligned, start)
        last_hit, ends = int(seat.last_hit_tokens), (start, start, start)
        if not (start < last_hit < stop and self.checkpoint(seat, start, stop)):
            block_end = blocks_for(start, marks.block_tokens) * marks.block_tokens
            ends = block_end, marks.in_blocks(last_hit), last_hit
        for end in (*ends, marks.in_blocks(seat.junction_tokens)):
            stop = end if start < end < stop else stop
        return stop

    def checkpoint(self, seat: Row, start: int, stop: int) -> int:
        """The state from inside a step that gets a slot, or 0."""
        last_block_start = self.marks.in_blocks(stop - 1)
        if not self.checkpoints_in_step or last_block_start <= start:
            return 0
        if start < seat.last_hit_tokens < stop:
            return int(seat.last_hit_tokens)
        return last_block_start if self.marks.rules.retention_tokens else 0

    def slots_to_admit(self, seat: Row, stop: int, reserved: int) -> int:
        """For its first step and, as far as vLLM counts them, for the first `reserved` tokens."""
        needed, start = 0, int(seat.hit_tokens)
        in_flight_tokens = self.marks.step_tokens * (1 + self.is_async)
        for number in range(self.groups.length()):
            group = self.groups.at(number)
            end = max(stop, reserved)
            if group.kind not in (FULL, RECURRENT):
                end = max(stop, min(reserved, group.window_tokens + in_flight_tokens))
            needed += group.slots_needed(seat, start, end, self.checkpoint(seat, start, end))
            needed += group.kind == RECURRENT and seat.local_tokens < start
        return needed

    def can_admit(self, row: Row, start: int, stop: int, reserved: int, spare_pages: int) -> bool:
        needed = self.slots_to_admit(self.seats[row.seat], stop, reserved)
        room = self.free_slots() - spare_pages / self.slot_pages
        hits = 0
        for number in range(self.groups.length()):
            held = self.groups.at(number).held[row.seat]
            hits += held.end - held.first
        if needed + hits <= room:
            return True  # even if no other request holds any of them
        for number in range(self.groups.length()):
            needed += self.groups.at(number).idle_hits(row.seat)
        return needed <= room

    def admit(self, row: Row, now: Moment, blocks: int, reserved: int, offered_blocks: int) -> None:
        seat, hierarchy = self.seats[row.seat], self.hierarchy
        self.state.next_seat = self.seat_numbers.take() + 1
        for number in range(self.groups.length()):
            self.groups.at(number).pin_hits(row.seat)
        seat.step_start = seat.step_end = seat.room_tokens = seat.hit_tokens
        seat.is_steady = False
        if seat.hit_tokens > seat.local_tokens:
            for number in range(self.groups.length()):
                group = self.groups.at(number)
                group.allocate(row.seat, seat.hit_tokens, 0)
                group.give_keys(seat, seat.local_tokens, seat.hit_tokens, 0)
            wanted = self.slots_to_admit(seat, seat.hit_tokens + 1, reserved)
            seat.reserved_slots = min(wanted, self.free_slots())
            self.state.reserved_slots += seat.reserved_slots
        if offered_blocks:
            hierarchy.prompt.keep_above(offered_blocks)
            hierarchy.store_from(1, hierarchy.prompt, now)

    def can_compute(self, row: Row, now: Moment, stop: int) -> bool:
        if stop <= self.room_tokens(row):
            return True
        return self.prepare(row, now, row.computed_tokens, stop) <= self.free_slots()

    def compute(self, row: Row, now: Moment, stop: int) -> bool:
        if stop <= self.room_tokens(row):
            return False
        was_steady = self.seats[row.seat].is_steady
        self.run_step(row, now, row.computed_tokens, stop)
        return not was_steady

    def room_tokens(self, row: Row) -> int:
        return int(self.seats[row.seat].room_tokens)

    def next_findable_tokens(self, row: Row) -> int:
        return int(row.final_tokens if self.seats[row.seat].is_steady else row.tokens)

    def can_extend(self, requests: int) -> bool:
        return 2 * requests * self.groups.length() <= self.free_slots()

    def extend(self, row: Row, now: Moment, tokens: int) -> None:
        self.prepare(row, now, tokens - 1, tokens)
        self.run_step(row, now, tokens - 1, tokens)

    def prepare(self, row: Row, now: Moment, start: int, stop: int) -> int:
        """Release what lies under each group's floor, and count the slots that a step needs."""
        seat = self.seats[row.seat]
        self.catch_up(seat, now, start)
        done = seat.step_start if self.is_async else start
        needed, checkpoint = 0, self.checkpoint(seat, start, stop)
        for number in range(self.groups.length()):
            group = self.groups.at(number)
            answer = group.answer_block(seat, done)
            group.release_below(row.seat, group.floor(done) if answer < 0 else answer)
            needed += group.slots_needed(seat, start, stop, checkpoint)
        return needed

    def run_step(self, row: Row, now: Moment, start: int, stop: int) -> None:
        seat, groups = self.seats[row.seat], self.groups
        self.path.follow(now.request)
        checkpoint, room_tokens = self.checkpoint(seat, start, stop), 2**31 - 1
        for number in range(groups.length()):
            group = groups.at(number)
            group.copy_source(seat, start)
            group.allocate(row.seat, stop, checkpoint)
            room_tokens = min(room_tokens, group.held[row.seat].end * group.block_tokens)
        for number in range(groups.length()):
            groups.at(number).give_keys(seat, start, stop, checkpoint)
            groups.at(number).release_source(row.seat)
        seat.is_steady = seat.step_start >= row.input_tokens and stop - seat.step_start <= 2
        seat.room_tokens = room_tokens if seat.is_steady else stop
        seat.step_start, seat.step_end = start, stop

    def catch_up(self, seat: Row, now: Moment, tokens: int) -> None:
        """Key what was decoded since the request's latest step here, and end its reservation."""
        self.path.follow(now.request)
        self.state.reserved_slots -= seat.reserved_slots
        seat.reserved_slots = 0
        if tokens > seat.step_end:
            for number in range(self.groups.length()):
                self.groups.at(number).give_keys(seat, seat.step_end, tokens, 0)
            seat.step_start, seat.step_end = tokens - 1, tokens

    def release(self, row: Row, now: Moment, is_finished: bool) -> None:
        seat, counts, state = self.seats[row.seat], self.slots.counts, self.state
        self.catch_up(seat, now, row.computed_tokens)
        for number in range(self.groups.length()):
            self.groups.at(number).finish(seat, row.computed_tokens, is_finished)
        self.seat_numbers.give_back(row.seat - 1)

        blocks = self.hierarchy.tiers.first.cache.blocks
        blocks.evicted = math.ceil(counts.evicted * self.slot_pages)
        blocks.peak = max(blocks.peak, self.slots.cached())
        written_pages = round((counts.keyed - state.booked_keys) * self.slot_pages)
        self.hierarchy.ledger.written_blocks[0, now.request] += written_pages
        state.booked_keys = counts.keyed
