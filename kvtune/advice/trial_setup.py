"""Sets up the two kinds of trial for one question: the screen's, and those that count."""

from dataclasses import dataclass, replace

import numpy as np

from kvtune.advice.fleet_trial import FleetTrial
from kvtune.advice.question import Question
from kvtune.advice.screen import Screen, split_by_replica
from kvtune.advice.trials import Trials
from kvtune.analysis.accounting import Accounting
from kvtune.cache.plan import Plan, TierSpec
from kvtune.engines.routers import ROUTERS
from kvtune.errors import InputError
from kvtune.policies.spec import PolicySpec
from kvtune.records.choices import HitRule
from kvtune.records.common import Notice
from kvtune.records.recommendation import Headroom
from kvtune.sim.deployment import Deployment
from kvtune.sim.fleet import fitting
from kvtune.sim.requests import most_tokens
from kvtune.sim.sweep import Sweeper
from kvtune.traces.shaping import select
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Int32s


@dataclass(frozen=True)
class TrialSetup:
    judged: Trials
    screened: Trials
    unrouted: Trials  # replays in which any request may hit any replica's cache
    accounting: Accounting  # of the trace that is screened
    least_pool_blocks: int  # that a deployment needs to serve what is judged
    notices: list[Notice]

    @property
    def has_fleet(self) -> bool:
        return self.judged is not self.screened

    def headroom(self, capacity_blocks: int) -> Headroom:
        oracle = TierSpec(PolicySpec.parse("belady"), capacity_blocks)
        result = self.unrouted[Plan(self.judged.base.plan.names[:1], (oracle,))].result
        (tier,) = result.tiers
        return Headroom(
            capacity_blocks=capacity_blocks,
            capacity_bytes=tier.capacity_bytes,
            hit_blocks=tier.hit_tokens // self.accounting.trace.block_tokens,
            hit_tokens=tier.hit_tokens,
            token_hit_ratio=result.token_hit_ratio,
            compute_saved_ratio=result.compute_saved_ratio,
            prefill_time_s=result.prefill_time_s,
        )


def set_up_trials(
    trace: Trace, base: Deployment, question: Question, sweeper: Sweeper
) -> TrialSetup:
    """The fleet judges, unless it is to be ignored, can't start, or can't follow the hit rule."""
    served, notices, fleet, least_blocks = trace, [], None, 1
    if not question.ignore_load:
        holds_a_page = base.plan.tiers[0].capacity_blocks * trace.block_tokens >= base.block_tokens
        fits = fitting(trace, base) if holds_a_page else np.zeros(len(trace), bool)
        can_run = bool(trace.prompt_blocks[fits].any())
        if not fits.all():
            notices.append(_too_large_notice(int((~fits).sum()), can_run))
        if can_run or base.all_replicas > 1:
            on_fleet = FleetTrial(trace, fits, question.limits.slo)
            fleet = Trials(on_fleet, base, sweeper, on_fleet.serves_all)
            served = trace if fits.all() or not can_run else select(trace, fits)
    routed = served
    has_own_caches = base.replicas > 1 and not base.plan.has_shared_tier
    if fleet and has_own_caches and (replica := _routes(fleet, served)) is not None:
        routed = split_by_replica(served, replica)
    if fleet and question.hit_rule is HitRule.ANY:
        fleet = None
        notices.append(_NO_QUEUES)
    if question.limits.slo and not fleet:
        raise InputError(
            "--slo needs a fleet's queues, and here requests are only replayed. Drop --ignore-load "
            "and --hit-rule any, and give an --hbm that requests fit in."
        )
    if fleet:
        least_blocks = base.serving.least_blocks(base.plan.tiers[0], trace, most_tokens(served))
    screen = Screen(routed, base.serving, question.hit_rule)
    screened = Trials(screen, base, sweeper)
    unrouted = Trials(Screen(served, screen.serving, screen.hit_rule), base, sweeper)
    return TrialSetup(
        fleet or screened, screened, unrouted, screen.accounting, least_blocks, notices
    )


def _routes(fleet: Trials, trace: Trace) -> Int32s | None:
    """Where each request goes if its prefix is still cached.

    A router that follows the cache sends an evicted prefix anywhere. The routes of a small cache
    would therefore hide what a larger one, or a better policy, could keep.
    """
    base = fleet.base
    if not ROUTERS[base.router].follows_the_cache:
        return fleet[base.plan].replica
    plan = base.plan.down_to(0).resized(lambda blocks: blocks + trace.unique_blocks)
    roomy = replace(base, plan=plan)
    fleet.run([base.plan, roomy])
    return fleet[roomy].replica


_NO_QUEUES = Notice(
    "load_not_simulated",
    "No scheduler can use a hit after a miss, so with --hit-rule any all figures come from replay: "
    "nothing queues or is pinned, and replicas pool their memory.",
)


def _too_large_notice(requests: int, others_fit: bool) -> Notice:
    return Notice(
        "requests_exceed_hbm",
        f"{requests:,} requests don't fit in HBM with their output, so an engine refuses them. "
        + ("They are left out of every figure." if others_fit else "They are only replayed."),
    )
