"""`replay`: policies by capacities, each on one cache."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import product

from msgspec.structs import asdict

from kvtune.analysis.accounting import Accounting
from kvtune.analysis.caveats import base_settings, base_warnings, model_summary
from kvtune.analysis.lru_curve import Curve
from kvtune.cache.plan import TierSpec
from kvtune.policies.spec import PolicySpec
from kvtune.records.choices import HitRule
from kvtune.records.common import Notice
from kvtune.records.replay import Replay, ReplayResult
from kvtune.sim.hybrid_caveats import hybrid_notices
from kvtune.sim.lru_equivalent import lru_blocks_for
from kvtune.sim.replay import Outcome, Replayer
from kvtune.sim.replayed_curve import lru_curve
from kvtune.sim.serving import Serving
from kvtune.sim.sweep import Sweeper
from kvtune.traces.lengths_only import require_ids
from kvtune.traces.tree import Int64s
from kvtune.units import Size

HitsListener = Callable[[ReplayResult, Int64s], None]


def compare_policies(
    accounting: Accounting,
    policies: Sequence[PolicySpec],
    capacities: Sequence[Size],
    *,
    hit_rule: HitRule = HitRule.PREFIX,
    warmup_ratio: float = 0.0,
    sweeper: Sweeper | None = None,
    on_hits: HitsListener | None = None,
    serving: Serving | None = None,
) -> Replay:
    """`on_hits` gets each result with the hit tokens of every request, warm-up included."""
    trace = accounting.trace
    require_ids(trace, "replay")
    first_request = int(warmup_ratio * len(trace))
    capacities_blocks = [accounting.blocks_in(size) for size in capacities]
    specs = [_spec(accounting, *pair) for pair in product(policies, capacities)]
    sweeper = sweeper or Sweeper()
    replayer = Replayer(trace, accounting.prefix_cost, hit_rule, serving)
    outcomes = sweeper.run(replayer, [[spec] for spec in specs])

    lru = cache(lambda: lru_curve(accounting, serving, sweeper, first_request=first_request))
    results = []
    for spec, outcome in zip(specs, outcomes, strict=True):
        results.append(_result(accounting, spec, outcome, first_request, lru))
        if on_hits:
            hit_blocks = outcome.ledger.hit_blocks[0].astype("int64")
            on_hits(results[-1], hit_blocks * outcome.block_tokens)
    settings = {
        "policies": [policy.text for policy in policies],
        "capacities_blocks": capacities_blocks,
        "hit_rule": hit_rule,
        "warmup_ratio": warmup_ratio,
        "warmup_requests": first_request,
    }
    warnings = base_warnings(accounting)
    if serving and (hybrid := serving.hybrid_setup(specs[:1])):
        settings |= hybrid.settings()
        warnings += hybrid_notices(hybrid, trace, hit_rule)
    else:
        warnings += _never_full(capacities, accounting)
    return Replay(
        command="replay",
        settings=base_settings(accounting) | settings,
        warnings=warnings,
        trace=trace.summary(),
        model=model_summary(accounting),
        results=results,
    )


def _spec(accounting: Accounting, policy: PolicySpec, size: Size) -> TierSpec:
    blocks = accounting.blocks_in(size)
    spare_bytes = size.amount - (accounting.bytes_in(blocks) or 0) if size.unit == "bytes" else 0
    return TierSpec(policy, blocks, spare_bytes=spare_bytes)


def _result(
    accounting: Accounting,
    spec: TierSpec,
    outcome: Outcome,
    first_request: int,
    lru: Callable[[], Curve],
) -> ReplayResult:
    ledger, page_share = outcome.ledger, outcome.block_tokens / accounting.trace.block_tokens
    hit_blocks = int(ledger.hit_blocks[0, first_request:].sum(dtype="int64")) * page_share
    saved_cost = float(ledger.saved_cost[first_request:].sum())
    totals = accounting.cache_result(spec.capacity_blocks, hit_blocks, saved_cost, first_request)
    lru_blocks: int | None = spec.capacity_blocks
    if spec.policy.info.name != "lru" or spec.policy.arguments:
        measure, target = (
            (lru().saved_cost, saved_cost) if accounting.replica else (lru().hit_blocks, hit_blocks)
        )
        lru_blocks = lru_blocks_for(lru(), measure, target, spec.capacity_blocks)
    return ReplayResult(
        **asdict(totals),
        policy=spec.policy.text,
        holes_per_request=float(ledger.holes[first_request:].mean()),
        evicted_blocks=round(outcome.evicted_blocks[0] * page_share),
        metadata_entries=outcome.metadata_entries[0],
        lru_equivalent_blocks=lru_blocks,
        elapsed_s=outcome.elapsed_s,
    )


def _never_full(capacities: Sequence[Size], accounting: Accounting) -> list[Notice]:
    unique_blocks = accounting.trace.unique_blocks
    roomy = [size.text for size in capacities if accounting.blocks_in(size) >= unique_blocks]
    message = (
        f"All {unique_blocks:,} distinct blocks fit in {', '.join(roomy)}, "
        "so this trace is too short to tell policies apart there."
    )
    return [Notice("never_fills", message)] if roomy else []
