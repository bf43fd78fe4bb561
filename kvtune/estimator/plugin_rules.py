"""What the vLLM plug-in and the policy that predicts it must agree on. It needs only numpy.

Both keep their history in tokens, because the plug-in is told where a chunk ends, not its size.
"""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

# Old keys are remembered in two generations. When the newer is full, the older is dropped.
GENERATION_TOKENS = 2**24

Amount = TypeVar("Amount", float, NDArray[np.float64])


def generation_chunks(capacity_chunks: int) -> int:
    """A generation is full once it has this many chunks as well as GENERATION_TOKENS.

    It is a power of two, so that the replays of a sweep share a few forecasts.
    """
    return 1 << (2 * capacity_chunks - 1).bit_length()


def mean_token_cost(start: Amount, end: Amount, doubling_tokens: float) -> Amount:
    """What the tokens [start, end) cost to recompute, where the first of a prompt costs 1."""
    return 1 + (start + end) / (2 * doubling_tokens)


def doubling_depth(prefix_cost: Callable[[int], float], depth: int, step: int) -> float:
    """The depth in tokens at which a token would cost twice as much as the first.

    It follows from the cost of prompts of `depth` tokens, and of one and two steps more.
    """
    before, at, after = (prefix_cost(depth + steps * step) for steps in range(3))
    growth = (after - 2 * at + before) / step**2
    flat = (at - before) / step - growth * (depth + (step + 1) / 2)
    return max(round(flat / growth), 1) if growth * 1e12 > abs(flat) else math.inf
