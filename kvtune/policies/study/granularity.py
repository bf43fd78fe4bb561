"""LRU that evicts whole chunks, radix nodes or conversations (Liu, Yu and Yang, arXiv 2609.28870).

A victim goes whole even if less room was needed, but for blocks that are pinned or on probation.
A block that passes probation enters as the newest.
"""

import numpy as np

from kvtune.analysis.conversations import find_conversations
from kvtune.analysis.reuses import find_reuses
from kvtune.native.structs import new_array
from kvtune.policies.core.interface import NONE, Moment, Policy, Setup
from kvtune.policies.core.per_trace import once_per_trace
from kvtune.policies.core.queues import Queues
from kvtune.policies.core.spans import Spans
from kvtune.policies.study.groups import BY_RECENCY, Grouped, blocks_in_chunk, grouped_parts
from kvtune.policies.study.nodes import Nodes, node_parts
from kvtune.policies.study.probation import Probation, probation_parts
from kvtune.traces.trace import Trace
from kvtune.traces.tree import NO_RUN, Int32s, Int64s


class BlockLru(Probation):
    order: Queues

    def enter_main(self, slot: int, used_at: int) -> None:
        self.order.push(BY_RECENCY, slot)

    def leave_main(self, slot: int) -> None:
        self.order.unlink(slot)

    def evict_from_main(self, blocks: int, evicted: Spans) -> None:
        slot = self.order.oldest(BY_RECENCY)
        if slot >= 0:
            self.evict_slot(slot, evicted)


class ChunkLru(Grouped):
    """Chunks start at multiples of their size. One in which prompts part is an entry a branch."""

    chunk_blocks: int

    def ends_group(self, slot: int) -> bool:
        return (self.slots.depth_of(slot) + 1) % self.chunk_blocks == 0


class ConversationLru(Grouped):
    """A block belongs to the conversation that used it last, so a shared prefix outlives it.

    Conversations are the trace's, or else inferred from earlier requests.
    """

    conversation: Int64s  # by request
    last_run: Int32s
    owner: Int32s  # by run. Noted on arrival, as a lower tier gets blocks long after their use
    group_of: Int32s  # by conversation

    def advance(self, now: Moment, evicted: Spans) -> None:
        run = self.last_run[now.request]
        while run != NO_RUN:
            self.owner[run] = self.conversation[now.request]
            run = self.slots.tree.parent[run]

    def enter_main(self, slot: int, used_at: int) -> None:
        groups, conversation = self.groups, self.owner[self.slots.run[slot]]
        group = int(self.group_of[conversation])
        if group == NONE:
            group = self.group_of[conversation] = groups.create(used_at)
            groups.rows[group].conversation = conversation
        elif group != groups.order.newest(BY_RECENCY):
            groups.order.move(BY_RECENCY, group)
        groups.members.push(group, slot)

    def leave_main(self, slot: int) -> None:
        group = self.groups.members.queue_of(slot)
        if self.groups.members.lengths[group] == 1:
            self.group_of[self.groups.rows[group].conversation] = NONE
        self.groups.discard(slot)


def build_lru(setup: Setup, granularity: str, chunk_tokens: int, probation: float) -> Policy:
    if granularity == "block":
        room, parts = probation_parts(setup, probation)
        parts += (Queues.of(room),)
        return BlockLru(*parts)
    if granularity == "node":
        return Nodes(*node_parts(setup, probation))
    trace, (_, parts) = setup.trace, grouped_parts(setup, probation)
    if granularity == "conversation":
        owner = new_array(len(trace.tree.parent), np.int32)
        group_of = np.full(len(trace), NONE, np.int32)
        parts += (_conversations(trace), trace.last_run, owner, group_of)
        return ConversationLru(*parts)
    parts += (blocks_in_chunk(setup, chunk_tokens),)
    return ChunkLru(*parts)


@once_per_trace
def _conversations(trace: Trace) -> Int64s:
    return find_conversations(trace, find_reuses(trace)).conversation
