"""One KV group's share of the work: what it needs to resume, to compute, and to keep."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from kvtune.cache.hybrid.marks import Marks
from kvtune.cache.layout import SlotGroup
from kvtune.engines.vllm.slots.index import ABSENT, GROUP_BITS
from kvtune.engines.vllm.slots.path import Path
from kvtune.engines.vllm.slots.store import NO_SLOT, Slots
from kvtune.engines.vllm.slots.tips import Tips
from kvtune.native.jit import helper
from kvtune.native.structs import Row, Struct, Table, new_array, new_table
from kvtune.traces.tree import Int32s

FULL, WINDOWED, CHUNKED, RECURRENT = range(4)
_KINDS = {"full": FULL, "windowed": WINDOWED, "chunked": CHUNKED, "recurrent": RECURRENT}


@helper
def blocks_for(tokens: int, block_tokens: int) -> int:
    return (tokens + block_tokens - 1) // block_tokens


class Group(Struct):
    """A running request has a seat, and there its blocks from `first` to `end` have slots.

    A recurrent group's block holds the state after its last token, and most have NO_SLOT.
    """

    number: int
    kind: int
    block_tokens: int
    window_tokens: int
    slots: Slots
    path: Path
    marks: Marks
    tables: NDArray[np.int32]  # by seat and block
    held: Table  # by seat
    sources: Int32s  # by seat: the slot that its step copies
    tips: Tips

    @classmethod
    def of(
        cls, number: int, spec: SlotGroup, slots: Slots, path: Path, marks: Marks, seats: int
    ) -> Self:
        blocks = blocks_for((len(path.pages) + 2) * path.page_tokens, spec.block_tokens) + 1
        tables = new_array(seats * blocks, np.int32).reshape(seats, blocks)
        held = new_table(seats, first=np.int32, end=np.int32, tip_tokens=np.int32)
        tips = Tips.of(slots.total + 3 if spec.kind == "recurrent" else 0, spec.block_tokens)
        sizes = _KINDS[spec.kind], spec.block_tokens, spec.window_tokens
        return cls(
            number, *sizes, slots, path, marks, tables, held, new_array(seats, np.int32), tips
        )

    def floor(self, tokens: int) -> int:
        """The first block that is still needed once `tokens` are computed."""
        if self.kind == FULL:
            return 0
        if self.kind == CHUNKED:
            return (tokens - tokens % self.window_tokens) // self.block_tokens
        kept_tokens = self.window_tokens - 1 if self.kind == WINDOWED else 1
        return max(tokens - kept_tokens, 0) // self.block_tokens

    def key(self, tokens: int) -> int:
        return self.path.key(tokens, self.number)

    def find(self, seat: int, tokens: int) -> bool:
        """Seat the slot of the prefix of `tokens`, if it is cached."""
        slot = self.slots.find(self.key(tokens))
        if slot != NO_SLOT:
            self.tables[seat, (tokens - 1) // self.block_tokens] = slot
        return slot != NO_SLOT

    def leading_hit(self, seat: int, limit: int) -> int:
        """In a full group: whole blocks, and then as much of the next as has a key."""
        table, block_tokens, blocks = self.tables[seat], self.block_tokens, 0
        pages = self.path.pages
        is_a_page, stride = block_tokens == self.path.page_tokens, block_tokens << GROUP_BITS
        for block in range(limit // block_tokens):
            if is_a_page:  # the same key without a division, in the hottest loop of all
                key = (pages[block] + 1) * stride | self.number
            else:
                key = self.key((block + 1) * block_tokens)
            table[block] = self.slots.keys.find(key)
            if table[block] == NO_SLOT:
                break
            blocks += 1
        hit = self.marks.in_units(min(limit, (blocks + 1) * block_tokens - 1))
        while hit > blocks * block_tokens and not self.find(seat, hit):
            hit -= self.marks.unit_tokens
        return hit

    def resumable_hit(self, seat: int, hit: int) -> int:
        """In any other group: the deepest hit, up to `hit`, that has all from its floor on."""
        end = hit
        while end > self.floor(hit) * self.block_tokens:
            if self.find(seat, end):
                end = (end - 1) // self.block_tokens * self.block_tokens
            else:
                hit = end = self.marks.in_units(end - 1)
        return hit

    def set_hit(self, seat: int, local_tokens: int, hit_tokens: int) -> None:
        """Seat the part of a hit that this pool has. A lower tier has the rest."""
        held = self.held[seat]
        held.first, held.tip_tokens = self.floor(hit_tokens), 0
        is_whole = local_tokens == hit_tokens
        end = (local_tokens + is_whole * (self.block_tokens - 1)) // self.block_tokens
        held.end = max(end, held.first)

    def idle_hits(self, seat: int) -> int:
        idle = 0
        for slot in self.tables[seat, self.held[seat].first : self.held[seat].end]:
            idle += not self.slots.pins[slot]
        return idle

    def pin_hits(self, seat: int) -> None:
        self.slots.pin(self.tables[seat, self.held[seat].first : self.held[seat].end])

    def must_copy(self, seat: Row, start: int) -> bool:
        """A step can't go on inside a block that others may find."""
        block, held = start // self.block_tokens, self.held[seat.number]
        if not start % self.block_tokens or block >= held.end:
            return False
        is_resumed = self.kind == RECURRENT or start == seat.hit_tokens
        return bool(is_resumed and self.slots.is_keyed(self.tables[seat.number, block]))

    def slots_needed(self, seat: Row, start: int, stop: int, checkpoint: int) -> int:
        end = self.held[seat.number].end
        needed = max(blocks_for(stop, self.block_tokens) - end, 0)
        if self.kind == RECURRENT and needed:
            needed = 1 + (checkpoint > 0 and self.checkpoint_block(stop, checkpoint) >= end)
        return int(needed + self.must_copy(seat, start))

    def checkpoint_block(self, stop: int, checkpoint: int) -> int:
        return min(blocks_for(checkpoint, self.block_tokens), (stop - 1) // self.block_tokens) - 1

    def copy_source(self, seat: Row, start: int) -> None:
        if self.must_copy(seat, start):
            table, block = self.tables[seat.number], start // self.block_tokens
            self.sources[seat.number], table[block] = table[block], self.slots.take()

    def release_source(self, seat: int) -> None:
        self.slots.unpin(self.sources[seat : seat + 1])
        self.sources[seat] = NO_SLOT

    def allocate(self, seat: int, stop: int, checkpoint: int) -> None:
        held, end = self.held[seat], blocks_for(stop, self.block_tokens)
        inner = self.checkpoint_block(stop, checkpoint)
        for block in range(held.end, end):
            is_needed = self.kind != RECURRENT or block == inner or block == end - 1
            self.tables[seat, block] = self.slots.take() if is_needed else NO_SLOT
        held.end = max(held.end, end)

    def release_below(self, seat: int, floor: int) -> None:
        held = self.held[seat]
        floor = min(floor, held.end)
        self.slots.unpin(self.tables[seat, held.first : floor])
        held.first = max(held.first, floor)

    def give_keys(self, seat: Row, start: int, stop: int, checkpoint: int) -> None:
        """Make findable what is to be kept of the tokens from `start` to `stop`."""
        block_tokens, last_hit = self.block_tokens, seat.last_hit_tokens
        if self.kind == RECURRENT:
            if checkpoint and (checkpoint == last_hit or self.is_marked(seat, checkpoint)):
                self.key_block(seat.number, self.checkpoint_block(stop, checkpoint), checkpoint)
            if stop == last_hit or self.is_marked(seat, stop):
                self.key_block(seat.number, (stop - 1) // block_tokens, stop)
            return
        first = max(start // block_tokens, self.held[seat.number].first)
        for block in range(first, stop // block_tokens):
            end = (block + 1) * block_tokens
            if self.kind != WINDOWED or self.is_marked(seat, end):
                self.key_block(seat.number, block, end)
        if start <= last_hit <= stop and last_hit % block_tokens:
            slot = self.tables[seat.number, last_hit // block_tokens]
            self.slots.give_partial_key(slot, self.key(last_hit))

    def key_block(self, seat: int, block: int, tokens: int) -> None:
        key = self.key(tokens)
        if key != ABSENT and not self.slots.keys.entries[self.tables[seat, block]].key:
            self.slots.give_key(self.tables[seat, block], key)
            self.held[seat].tip_tokens = tokens

    def is_marked(self, seat: Row, end: int) -> bool:
        """Whether resuming at one of the request's marks needs the block that ends at `end`."""
        if end % self.block_tokens:
            return False
        reach = self.block_tokens
        if self.kind == WINDOWED:
            reach *= blocks_for(self.window_tokens - 1, self.block_tokens)
        marks = self.marks
        if marks.rules.retention_tokens and -end % marks.rules.retention_tokens < reach:
            return True
        for tokens in (seat.last_hit_tokens, seat.prompt_end_tokens, seat.junction_tokens):
            if 0 <= marks.in_blocks(tokens) - end < reach:
                return True
        return False

    def answer_block(self, seat: Row, tokens: int) -> int:
        """The last state that decoding has completed, or -1. It is kept for the next turn."""
        block = tokens // self.block_tokens - 1
        is_generated = block >= seat.input_tokens // self.block_tokens
        return block if self.kind == RECURRENT and is_generated else -1

    def finish(self, seat: Row, tokens: int, is_finished: bool) -> None:
        held, block = self.held[seat.number], self.answer_block(seat, tokens)
        if block >= held.first and self.tables[seat.number, block] != NO_SLOT:
            self.key_block(seat.number, block, (block + 1) * self.block_tokens)
        if self.kind == RECURRENT and is_finished:
            resumed = self.key(seat.local_tokens if seat.local_tokens == seat.hit_tokens else 0)
            tip, junction = self.key(held.tip_tokens), self.key(seat.junction_tokens)
            self.tips.note_finish(self.slots, resumed, tip, junction)
        self.release_below(seat.number, held.end)
