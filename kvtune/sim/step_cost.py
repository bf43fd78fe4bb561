"""How long a step takes, as tables that kernels look up."""

from typing import Self

import numpy as np

from kvtune.models.cost import CostModel
from kvtune.native.structs import Struct
from kvtune.traces.tree import Floats


class StepCost(Struct):
    """A step's matrix products share one pass over the weights. Its attention comes on top."""

    weights_s: Floats  # by tokens in the step: reading the weights or computing, whichever binds
    token_s: float  # one token's matrix products
    attention_s: Floats  # [n] is for prefilling a prompt's first n tokens
    decode_s: Floats  # [n] is for one token's attention over n
    prefill_overhead_s: float

    @classmethod
    def of(cls, cost: CostModel, step_tokens: int, longest_tokens: int) -> Self:
        replica, model = cost.replica, cost.replica.model
        batch, depth = np.arange(step_tokens + 1), np.arange(longest_tokens + 1)
        token_s = 2 * model.active_weights / cost.weight_flops_per_s
        read_s = replica.step_weight_bytes(batch) / cost.memory_bytes_per_s
        attention_s = model.attention_flops(depth) / cost.attention_flops_per_s
        kv_read_s = model.decode_kv_bytes(depth, replica.kv_format)
        kv_read_s /= cost.memory_bytes_per_s
        decode_s = np.maximum(kv_read_s, np.diff(attention_s, prepend=0.0))
        weights_s = np.maximum(read_s, batch * token_s)
        return cls(weights_s, token_s, attention_s, decode_s, float(cost.request_overhead_s))

    def chunk_attention_s(self, start: int, stop: int) -> float:
        if stop - start == 1:
            return float(self.decode_s[stop])
        return float(self.attention_s[stop] - self.attention_s[start])

    def prefill_s(self, start: int, stop: int) -> float:
        """The GPU time that the tokens [start, stop) of a prompt add."""
        attention_s: float = self.attention_s[stop] - self.attention_s[start]
        return (stop - start) * self.token_s + attention_s
