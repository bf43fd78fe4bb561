"""Short ways to run the fleet."""

from dataclasses import replace

import numpy as np

from kvtune.cache.plan import Plan
from kvtune.engines.engine import Batching
from kvtune.records.choices import ArrivalRule, RouterName
from kvtune.sim.deployment import Deployment
from kvtune.sim.fleet import run_fleet
from tests.support.advice import COST
from tests.support.replays import tier
from tests.support.traces import letters, trace_of

BATCHING = Batching(8192, 256)

# A step takes 1 ms a token and nothing else. A link moves a token's 131,072 B in 0.5 ms.
ROUND_COST = replace(
    COST.overridden(shared_bytes_per_s=131_072 / 0.5e-3, transfer_bytes_per_s=131_072 / 0.5e-3),
    stated={
        "weight_flops_per_s": 2 * 6_979_321_856 / 1e-3,
        "attention_flops_per_s": 1e30,
        "memory_bytes_per_s": 1e30,
    },
)


def deployment(
    *tiers, page_tokens=16, batching=BATCHING, router="prefix", arrivals="timed", cost=COST, **fleet
):
    """With `decoders`, so many more replicas of the same kind decode what the others prefill."""
    specs, decoders = tuple(tier(*spec) for spec in tiers), fleet.pop("decoders", 0)
    names = ("hbm", "dram", "ssd")[: len(tiers)]
    plan = Plan((*names[:-1], "shared") if specs[-1].is_shared else names, specs)
    if decoders:
        fleet["decode"] = Deployment(cost, plan.down_to(0), batching, page_tokens, decoders)
    rules = {"router": RouterName(router), "arrivals": ArrivalRule(arrivals)}
    return Deployment(cost, plan, batching, page_tokens, **rules, **fleet)


def served(trace, *tiers, log=None, skips_ahead=True, **options):
    """Serve `trace` from tiers of (policy, pages[, placement[, is_shared]])."""
    fleet = deployment(*tiers, page_tokens=trace.block_tokens, **options)
    return run_fleet(trace, fleet, log=log, skips_ahead=skips_ahead)


def served_roundly(prompts, times_ms, *tiers, output_tokens=1, conversations=None, **options):
    """At ROUND_COST. A letter of `prompts` is a block of 100 tokens, and each has 10 more."""
    trace = trace_of(
        letters(prompts + " "),
        times_s=np.divide(times_ms, 1000),
        block_tokens=100,
        extra_tokens=10,
        output_tokens=output_tokens,
        conversations=conversations,
    )
    return served(trace, *tiers or [("lru", 100)], **{"cost": ROUND_COST} | options)


def in_ms(times_s):
    return np.round(np.multiply(times_s, 1000), 2).tolist()
