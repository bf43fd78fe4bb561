"""Short ways to run the fleet."""

from kvtune.cache.plan import Plan
from kvtune.engines.engine import Batching
from kvtune.records.choices import RouterName
from kvtune.sim.deployment import Deployment
from kvtune.sim.fleet import run_fleet
from tests.support.advice import COST
from tests.support.replays import tier

BATCHING = Batching(8192, 256)


def deployment(*tiers, page_tokens=16, batching=BATCHING, router="prefix", **fleet):
    plan = Plan(("hbm", "dram", "ssd")[: len(tiers)], tuple(tier(*spec) for spec in tiers))
    return Deployment(COST, plan, batching, page_tokens, router=RouterName(router), **fleet)


def served(trace, *tiers, waits_for=None, log=None, **options):
    """Serve `trace` from tiers of (policy, pages[, placement[, is_shared]])."""
    fleet = deployment(*tiers, page_tokens=trace.block_tokens, **options)
    return run_fleet(trace, fleet, waits_for=waits_for, log=log)
