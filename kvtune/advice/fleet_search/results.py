"""The fleets that `size` has simulated, as the records of its report."""

from kvtune.advice.costs import fleet_bytes, unpriced_notices
from kvtune.advice.fleet_search.outcomes import Outcomes
from kvtune.advice.fleet_search.search import FleetSearch
from kvtune.advice.fleet_search.space import Choice
from kvtune.advice.fleet_spec import Deployed
from kvtune.advice.trials import write_rates_of
from kvtune.analysis.caveats import trace_warnings
from kvtune.records.choices import HitRule
from kvtune.records.common import Notice
from kvtune.records.fleet_size import Candidate, OrderItem
from kvtune.records.media import Medium
from kvtune.records.prices import GPUS, Prices
from kvtune.sim.hybrid_caveats import hybrid_notices
from kvtune.traces.trace import Trace
from kvtune.units import format_duration


def candidate_of(outcomes: Outcomes, choice: Choice) -> Candidate:
    outcome, replica = outcomes.done[choice], outcomes.space.shapes[choice.shape].cost.replica
    result, has_ids = outcome.result, outcomes.trial.trace.origin.has_ids
    sizes_bytes = {tier.tier: tier.capacity_bytes for tier in result.tiers}
    return Candidate(
        replicas=choice.servers,
        prefill_replicas=choice.prefill_servers,
        gpu=replica.gpu.name,
        tp=replica.tp,
        gpus=outcomes.expense(choice)[1],
        kv_dtype=replica.kv_dtype,
        router=choice.router,
        dram_bytes=sizes_bytes.get(Medium.DRAM, 0),
        ssd_bytes=sizes_bytes.get(Medium.SSD, 0),
        shared_bytes=sizes_bytes.get(Medium.SHARED, 0),
        policies={tier.tier: tier.policy for tier in result.tiers},
        token_hit_ratio=result.token_hit_ratio if has_ids else None,
        ttft_p50_s=result.ttft_p50_s,
        ttft_p90_s=result.ttft_p90_s,
        ttft_p99_s=result.ttft_p99_s,
        tpot_mean_s=outcome.tpot_mean_s,
        rejected_requests=outcome.rejected_requests,
        goals=result.goals,
        meets_slo=outcome.worst_goal.met,
        cost_per_month=outcomes.cost_per_month(choice),
    )


def order_of(deployed: Deployed, trace: Trace, prices: Prices) -> list[OrderItem]:
    gpus, memory = deployed.deployment.gpus, fleet_bytes(deployed.deployment, trace.block_tokens)
    costs = prices.costs_per_month(gpus, memory)
    return [OrderItem(item, n, costs.get(item)) for item, n in ({GPUS: gpus} | memory).items()]


def searched_settings(search: FleetSearch) -> dict[str, object]:
    space = search.space
    replicas = [each.deployment.cost.replica for each in search.moves.unloaded.values()]
    return {
        "gpus": list(dict.fromkeys(replica.gpu.name for replica in replicas)),
        "tp": sorted({replica.tp for replica in replicas}),
        "kv_dtypes": list(dict.fromkeys(replica.kv_dtype for replica in replicas)),
        "routers": list(space.routers),
        "tiers": space.free_tiers(0),
        "most_replicas": space.most_servers,
    }


def fleet_warnings(
    outcomes: Outcomes, shown: Choice, deployed: Deployed, is_pick: bool
) -> list[Notice]:
    trace, outcome, deployment = outcomes.trial.trace, outcomes.done[shown], deployed.deployment
    warnings = trace_warnings(trace, is_scheduled=True) + deployed.notices + outcome.notices
    if (hybrid := deployment.hybrid) and trace.origin.has_ids:
        warnings += hybrid_notices(hybrid, trace, HitRule.PREFIX)
    if outcome.rejected_requests:
        message = (
            f"{outcome.rejected_requests:,} requests don't fit in any of these replicas' HBM with "
            "their output. They are refused, and count as missing the goal."
        )
        warnings.append(Notice("requests_rejected", message))
    if is_pick and outcome.is_overloaded:
        message = (
            "The pick is overloaded: a queue stands for much of the run. If this load lasts longer "
            f"than the trace's {format_duration(trace.arrival_s[-1])}, it may miss the goal."
        )
        warnings.append(Notice("overloaded", message))
    if is_pick:
        rates = write_rates_of(outcome.result, deployment.replicas, float(trace.arrival_s[-1]))
        warnings += deployed.engine.caveats(deployment.plan, rates)
        warnings += unpriced_notices(deployment, outcomes.prices[shown.shape])
    return warnings
