"""What the plug-ins and the policy that predicts them must agree on. It needs only numpy.

Both keep their history in tokens, so that it doesn't depend on the size of a trace's blocks.
"""

import math
from collections.abc import Callable

from kvtune.estimator.history import History, Rows

# Old keys are remembered in two generations. When the newer is full, the older is dropped.
GENERATION_TOKENS = 2**24
_ANSWER_SHARE_STEP = 1 / 32


def generation_tokens(capacity_tokens: int) -> int:
    """A power of two, so that the replays of a sweep share a few forecasts."""
    return max(GENERATION_TOKENS, 1 << (2 * capacity_tokens - 1).bit_length())


def within_prompts(history: History, slot: int, reuses: Rows) -> int:
    """Cut earlier requests' answers out of `reuses`, move the rest to the front, and count them.

    A plug-in is never told whether clients send answers back, so it keeps a moving share of the
    prompts that went on past an earlier one and had its answer in them.
    """
    request, kept = history.requests[slot], 0
    share = history.requests[slot - 1]["answer_share"]
    for index in range(len(reuses)):
        previous, start = reuses[index]["previous"], reuses[index]["depth"]
        end, prompt_end = start + reuses[index]["blocks"], history.requests[previous]["blocks"]
        if not index and prompt_end <= end and prompt_end < request["blocks"]:
            share += (int(end > prompt_end) - share) * _ANSWER_SHARE_STEP
        if start < prompt_end:
            row = reuses[kept]
            row["previous"], row["depth"] = previous, start
            row["blocks"] = min(end, prompt_end) - start
            kept += 1
    request["answer_share"] = share
    return kept


def mean_token_cost(start: float, end: float, doubling_tokens: float) -> float:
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
