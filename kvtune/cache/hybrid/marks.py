"""Where in a prompt an engine keeps resume points."""

from typing import Self

from kvtune.cache.hybrid.setup import HybridSetup
from kvtune.native.structs import Struct
from kvtune.traces.shaping.steps import id_tokens
from kvtune.traces.trace import Trace


class Marks(Struct):
    """Positions are counts of tokens."""

    page_tokens: int
    block_tokens: int
    unit_tokens: int
    retention_tokens: int
    step_tokens: int
    id_tokens: int
    has_states: bool

    @classmethod
    def of(cls, setup: HybridSetup, trace: Trace) -> Self:
        sizes = setup.page_tokens, setup.block_tokens, setup.unit_tokens, setup.retention_tokens
        return cls(*sizes, setup.step_tokens, id_tokens(trace), setup.has_states)

    def known_tokens(self, input_tokens: int) -> int:
        """A trace can't show that the next turn shares a prompt's last, partial block.

        A point inside that block would never be hit, so the prompt counts as ending just after
        its last whole one.
        """
        if self.id_tokens <= self.page_tokens:
            return input_tokens
        return min(input_tokens, input_tokens - input_tokens % self.id_tokens + 1)

    def last_hit(self, input_tokens: int) -> int:
        """The deepest that the same prompt can hit: its last token must be run."""
        return self.in_units(max(self.known_tokens(input_tokens) - 1, 0))

    def prompt_end(self, input_tokens: int) -> int:
        return self.in_blocks(self.known_tokens(input_tokens))

    def in_units(self, tokens: int) -> int:
        return tokens - tokens % self.unit_tokens

    def in_blocks(self, tokens: int) -> int:
        return tokens - tokens % self.block_tokens
