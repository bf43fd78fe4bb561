"""What a replica's cache depends on beside its tiers, if its model is a hybrid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from kvtune.cache.hybrid.setup import HybridSetup
from kvtune.cache.plan import TierSpec
from kvtune.engines.engine import Batching
from kvtune.engines.vllm.batching import default_batching
from kvtune.engines.vllm.hybrid import slot_pool_setup
from kvtune.engines.vllm.rules import VLLM_BLOCK_TOKENS
from kvtune.errors import InputError
from kvtune.models.replica import Replica
from kvtune.policies.spec import imported
from kvtune.records.choices import Placement
from kvtune.sim.fit import pages_to_run
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Int64s


@dataclass(frozen=True)
class Serving:
    replica: Replica
    page_tokens: int
    batching: Batching
    counts_slots: bool = True  # if not, even vLLM's pool keeps its resume points by runs

    @classmethod
    def one_at_a_time(
        cls, replica: Replica, trace: Trace, page_tokens: int | None = None, **batching: Any
    ) -> Self:
        """With vLLM's defaults, but synchronous."""
        usual = replace(default_batching(replica.gpu), async_scheduling=False)
        page_tokens = page_tokens or usual_page_tokens(VLLM_BLOCK_TOKENS, trace, replica)
        return cls(replica, page_tokens, replace(usual, **batching))

    def least_blocks(self, top: TierSpec, trace: Trace, tokens: Int64s) -> int:
        """The smallest top tier in which requests of `tokens` can all run."""
        hybrid = self.hybrid_setup([top])
        page_tokens = hybrid.page_tokens if hybrid else self.page_tokens
        pages = pages_to_run(tokens.max(keepdims=True), page_tokens, hybrid)
        return -(-int(pages[0]) * page_tokens // trace.block_tokens)

    def hybrid_setup(self, tiers: Sequence[TierSpec]) -> HybridSetup | None:
        """The top tier's policy says whose layout it is. Policies of no engine get vLLM's."""
        policy, model = tiers[0].policy, self.replica.model
        if not model.is_hybrid:
            for name, _ in policy.knobs:
                raise InputError(
                    f"{policy.text}: {name} is for models with windowed, chunked or recurrent "
                    f"layers, and {model.name} has none. Leave it out."
                )
            return None
        set_up = imported(policy.info.hybrid) if policy.info.hybrid else slot_pool_setup
        setup: HybridSetup = set_up(
            self.replica, self.page_tokens, self.batching, **dict(policy.knobs)
        )
        demotes = any(tier.placement is Placement.EXCLUSIVE for tier in tiers[1:2])
        is_engines_own = bool(policy.info.hybrid) and self.counts_slots and not demotes
        return replace(
            setup,
            has_slot_pool=setup.has_slot_pool and is_engines_own,
            # Prompts that part inside an enlarged block share none of it.
            page_tokens=setup.unit_tokens if setup.has_equal_blocks else setup.page_tokens,
        )


def usual_page_tokens(engine_page_tokens: int, trace: Trace, replica: Replica) -> int:
    """The engine's page, or the trace's block where that is no part of one.

    A hybrid model gets vLLM's page from every engine: single tokens would be too many.
    """
    if replica.model.is_hybrid:
        return VLLM_BLOCK_TOKENS
    is_finer = engine_page_tokens % trace.block_tokens == 0
    fills_a_page = trace.input_tokens.max() >= engine_page_tokens
    return engine_page_tokens if is_finer and fills_a_page else trace.block_tokens
