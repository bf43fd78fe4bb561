"""kvtune's plug-ins as a simulated policy, with no more than they know inside an engine.

Unlike `forecast`, they see no labels, forget old prompts, learn whether answers come back, and take
a token's cost to rise in a straight line.
"""

import math

from kvtune.estimator.hazard import REMEMBERED_REQUESTS
from kvtune.estimator.plugin_rules import doubling_depth, generation_tokens
from kvtune.policies.core.interface import Setup
from kvtune.policies.forecast.policy import Forecast
from kvtune.policies.forecast.predictor import Knowledge, ReusePredictor


def plugin_forecast(setup: Setup, chunk_tokens: int, hints: bool = False) -> Forecast:
    predictor = ReusePredictor.of(setup, 0, _plugin_knowledge(setup, chunk_tokens, hints))
    return Forecast.around(predictor, setup, _doubling_tokens(setup))


def _plugin_knowledge(setup: Setup, chunk_tokens: int, hints: bool) -> Knowledge:
    block_tokens = int(setup.trace.block_tokens)
    chunk_blocks = max(chunk_tokens // block_tokens, 1)
    chunk_tokens = chunk_blocks * block_tokens
    tokens = generation_tokens(int(setup.capacity_blocks) * block_tokens)
    # All generations that never fill are alike, so replays at those capacities share a predictor.
    tokens = min(tokens, setup.trace.unique_blocks * block_tokens + 1)
    return Knowledge(block_tokens, chunk_tokens, tokens, REMEMBERED_REQUESTS, False, hints)


def _doubling_tokens(setup: Setup) -> float:
    """What the plug-in's environment would say, read from the deep end of the costs."""
    costs, step = setup.prefix_cost, setup.trace.block_tokens
    if len(costs) < 3:
        return math.inf
    depth = (len(costs) - 3) * step
    return float(doubling_depth(lambda tokens: float(costs[tokens // step]), depth, step))
