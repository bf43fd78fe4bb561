"""Short ways to run the fleet."""

from kvtune.cache.plan import Plan
from kvtune.engines.engine import Batching
from kvtune.records.choices import ArrivalRule, RouterName
from kvtune.sim.deployment import Deployment
from kvtune.sim.fleet import run_fleet
from tests.support.advice import COST
from tests.support.replays import tier

BATCHING = Batching(8192, 256)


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
