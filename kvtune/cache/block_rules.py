"""An engine's rules for one tier, in the blocks of a trace."""

from typing import Self

from kvtune.native.structs import Struct
from kvtune.policies.info import EngineRules


class BlockRules(Struct):
    """Methods run in kernels and, for the GPU replay, as Python."""

    is_plain: bool
    block_tokens: int
    chunk_blocks: int  # 1 unless the trace is finer than the engine's chunks
    caps_last_token: bool
    holds_partial_block: bool
    skips_served_head: bool
    runs_requests: bool  # the top tier, where KV is computed
    sees_queue: bool

    @classmethod
    def of(
        cls, rules: EngineRules, block_tokens: int, level: int, sees_queue: bool = False
    ) -> Self:
        return cls(
            is_plain=rules == EngineRules(),
            block_tokens=int(block_tokens),
            chunk_blocks=int(max(rules.chunk_tokens // block_tokens, 1)),
            caps_last_token=rules.caps_last_token,
            holds_partial_block=rules.holds_partial_block and level == 0,
            skips_served_head=rules.skips_served_head,
            runs_requests=level == 0,
            sees_queue=sees_queue,
        )

    def whole_chunks(self, blocks: int) -> int:
        return blocks - blocks % self.chunk_blocks

    def hit_end(self, cached_end: int, tokens: int) -> int:
        """Return how deep a prompt of `tokens` hits when it is cached down to `cached_end`."""
        if self.is_plain:
            return cached_end
        if self.caps_last_token:
            cached_end = min(cached_end, max(tokens - 1, 0) // self.block_tokens)
        return self.whole_chunks(cached_end)

    def partial_slots(self, tokens: int) -> int:
        """Return the blocks that a prompt's unfilled chunk takes while it runs."""
        if self.holds_partial_block and tokens % (self.chunk_blocks * self.block_tokens):
            return self.chunk_blocks
        return 0
