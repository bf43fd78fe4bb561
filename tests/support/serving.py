"""Short ways to run the serving simulator."""

from kvtune.cache.plan import Plan
from kvtune.records.choices import RouterName
from kvtune.sim.deployment import Batching, Deployment
from kvtune.sim.fleet import serve
from kvtune.traces.shaping import with_output
from tests.support.advice import COST
from tests.support.replays import tier

BATCHING = Batching(8192, 256)


def deployment(*tiers, batching=BATCHING, router="prefix", **fleet):
    plan = Plan(("hbm", "dram", "ssd")[: len(tiers)], tuple(tier(*spec) for spec in tiers))
    return Deployment(COST, plan, batching, router=RouterName(router), **fleet)


def served(trace, *tiers, **options):
    """Serve `trace` from tiers of (policy, pages[, placement])."""
    return serve(with_output(trace, reused=False), deployment(*tiers, **options))
