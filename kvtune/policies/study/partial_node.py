"""Partial-node eviction (Liu, Yu and Yang, arXiv 2609.28870): cost / age, a chunk at a time.

It samples radix nodes, interior ones too, scores each at the middle of the chunk that it would
lose, and takes that chunk from the shallow end of the lowest. What a node loses is one hole.

Departures: the chunk is given in tokens (the study's 64 blocks are 1,024) and is cut short once
there is room. While there are no more nodes than samples, all are scored.
"""

from typing import Annotated, Self

from msgspec import Meta

from kvtune.policies.core.interface import NONE, Setup
from kvtune.policies.core.rng import Rng
from kvtune.policies.core.spans import Spans
from kvtune.policies.study.groups import blocks_in_chunk
from kvtune.policies.study.nodes import Nodes, node_parts
from kvtune.policies.study.probation import Share
from kvtune.policies.study.sampling import Samples, Seed, inverse_cost_by_depth
from kvtune.traces.tree import Floats


class PartialNode(Nodes):
    inverse_cost: Floats  # by depth
    rng: Rng
    chunk_blocks: int
    samples: int

    @classmethod
    def build(
        cls,
        setup: Setup,
        chunk_tokens: Annotated[int, Meta(ge=1, le=2**30)] = 1024,
        samples: Samples = 32,
        probation: Share = 0.0,
        seed: Seed = 0,
    ) -> Self:
        parts = node_parts(setup, probation)
        parts += (inverse_cost_by_depth(setup), Rng.of(seed))
        parts += (blocks_in_chunk(setup, chunk_tokens), samples)
        return cls(*parts)

    def evict_from_main(self, blocks: int, evicted: Spans) -> None:
        members, node = self.groups.members, self.pick_node()
        if node == NONE:
            return
        slot = members.newest(node)
        for _ in range(min(blocks, self.chunk_blocks, members.lengths[node]) - 1):
            slot = int(members.links[slot].older)
        while slot >= 0:  # upward, so that neighbours are reported as one span
            shallower = int(members.links[slot].newer)
            self.evict_slot(slot, evicted)
            slot = shallower

    def pick_node(self) -> int:
        nodes, victim, highest = int(self.groups.size.groups), NONE, 0.0
        for draw in range(min(nodes, self.samples)):
            place = draw if nodes <= self.samples else self.rng.below(nodes)
            node = int(self.groups.listed[place])
            score = self.age_per_cost(node)
            if score > highest:
                victim, highest = node, score
        return victim

    def age_per_cost(self, node: int) -> float:
        members = self.groups.members
        chunk_blocks = min(self.chunk_blocks, members.lengths[node])
        middle = self.slots.depth_of(members.newest(node)) + chunk_blocks // 2
        age = self.clock.accesses + 1 - self.groups.rows[node].used_at
        return float(age * self.inverse_cost[middle])
