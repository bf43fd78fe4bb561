"""How long a step takes, as tables that kernels look up."""

from typing import Self

import numpy as np

from kvtune.models.cost import CostModel
from kvtune.models.step_time import GRAPH_TOKENS
from kvtune.native.structs import Struct
from kvtune.traces.tree import Floats


class StepCost(Struct):
    """A step's tokens share its overhead and its pass over the weights. Attention comes on top."""

    weights_s: Floats  # by tokens in the step
    token_s: float  # what one more adds
    attention_s: Floats  # [n] is for prefilling a prompt's first n tokens
    decode_s: Floats  # [n] is for one token's attention over n
    prefill_overhead_s: float
    launch_s: float

    @classmethod
    def of(cls, cost: CostModel, step_tokens: int, longest_tokens: int) -> Self:
        replica, depth = cost.replica, np.arange(longest_tokens + 1)
        flops = replica.model.attention_flops(depth)
        return cls(
            cost.step_s(np.arange(step_tokens + 1)),
            cost.token_s,
            flops / cost.attention_flops_per_s,
            cost.decode_attention_s(replica.decode_bytes(depth), np.diff(flops, prepend=0.0)),
            float(cost.request_overhead_s),
            float(cost.launch_s),
        )

    def step_s(self, tokens: int, attention_s: float, has_prefill: bool) -> float:
        step_s: float = self.weights_s[tokens] + attention_s + has_prefill * self.prefill_overhead_s
        return max(step_s, self.launch_s) if has_prefill and tokens > GRAPH_TOKENS else step_s

    def chunk_attention_s(self, start: int, stop: int) -> float:
        if stop - start == 1:
            return float(self.decode_s[stop])
        return float(self.attention_s[stop] - self.attention_s[start])

    def prefill_s(self, start: int, stop: int) -> float:
        """The GPU time that the tokens [start, stop) of a prompt add."""
        attention_s: float = self.attention_s[stop] - self.attention_s[start]
        return (stop - start) * self.token_s + attention_s
