"""The tiers that `simulate` is given, in pages."""

from collections.abc import Mapping

from kvtune.analysis.accounting import Accounting
from kvtune.cache.plan import TIER_ORDER, Plan
from kvtune.errors import InputError
from kvtune.models.replica import Replica
from kvtune.records.common import Notice
from kvtune.sim.deployment import vllm_plan
from kvtune.traces.trace import Trace
from kvtune.units import Size, format_bytes


def plan_in_pages(
    replica: Replica,
    sizes: Mapping[str, Size],
    planned: tuple[Plan, int] | None,
    trace: Trace,
    page_tokens: int,
) -> tuple[Plan, list[Notice]]:
    """`planned` is a recommendation and its block size. `sizes` win; vLLM's policies fill in."""
    plan, planned_block_tokens = planned or (Plan((), ()), 0)
    specs, notices = dict(zip(plan.names, plan.tiers, strict=True)), []
    tokens = {name: spec.capacity_blocks * planned_block_tokens for name, spec in specs.items()}
    if "hbm" not in sizes and "hbm" not in tokens:
        hbm_bytes = replica.hbm_for_kv_bytes()
        sizes = {"hbm": Size(hbm_bytes, "bytes", format_bytes(hbm_bytes)), **sizes}
        notices.append(replica.hbm_estimate_notice())
    for name, size in sizes.items():
        tokens[name] = Accounting(trace, replica).blocks_in(size, name) * trace.block_tokens
    notices += replica.overfull_notices(tokens["hbm"] * replica.kv_bytes_per_token)

    pages = {name: tokens[name] // page_tokens for name in TIER_ORDER if name in tokens}
    plan = vllm_plan(pages)
    for level, name in enumerate(pages):
        if not pages[name]:
            raise InputError(
                f"{name} holds less than a page of {page_tokens:,} tokens. Enlarge it."
            )
        if name in specs:
            plan = plan.changed(level, policy=specs[name].policy, placement=specs[name].placement)
    return plan, notices
