"""What each plan would cost on a trace."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from kvtune.analysis.accounting import Accounting, share
from kvtune.cache.plan import Plan
from kvtune.models.cost import CostModel
from kvtune.records.choices import HitRule
from kvtune.records.recommendation import PlanResult, TierResult
from kvtune.sim.replay import Outcome, Replayer
from kvtune.sim.sweep import Sweeper
from kvtune.traces.tree import Floats, Int64s

TAIL_QUANTILE = 0.99


@dataclass(frozen=True)
class Trial:
    result: PlanResult
    request_time_s: Floats
    request_hit_tokens: Int64s


class Trials:
    """Replays each plan once and prices it."""

    def __init__(
        self,
        accounting: Accounting,
        cost: CostModel,
        hit_rule: HitRule,
        sweeper: Sweeper,
        ends_before: Int64s | None = None,
    ) -> None:
        self.accounting = accounting
        self.cost = cost
        self.simulation = Replayer(accounting.trace, accounting.prefix_cost, hit_rule, ends_before)
        self._sweeper = sweeper
        self.done: dict[Plan, Trial] = {}

    def run(self, plans: Iterable[Plan]) -> None:
        """Replay several plans side by side, ahead of asking for them."""
        new = [plan for plan in dict.fromkeys(plans) if plan not in self.done]
        outcomes = self._sweeper.run(self.simulation, [plan.tiers for plan in new])
        for plan, outcome in zip(new, outcomes, strict=True):
            self.done[plan] = self._price(plan, outcome)

    def __getitem__(self, plan: Plan) -> Trial:
        if plan not in self.done:
            self.run([plan])
        return self.done[plan]

    def block_bytes(self, tier: str) -> int:
        return self.accounting.trace.block_tokens * self.cost.replica.bytes_per_token_in(tier)

    def time_s(self, plan: Plan) -> float:
        return self[plan].result.prefill_time_s

    def gain(self, plan: Plan, over: Plan) -> float:
        """The share of the prefill time of `over` that `plan` saves."""
        return share(self.time_s(over) - self.time_s(plan), self.time_s(over))

    def _price(self, plan: Plan, outcome: Outcome) -> Trial:
        trace, ledger = self.accounting.trace, outcome.ledger
        hit_tokens = ledger.hit_blocks.astype(np.int64) * trace.block_tokens
        compute_s = self.cost.compute_time_s(
            trace.input_tokens - hit_tokens.sum(axis=0),
            self.accounting.prompt_cost - ledger.saved_cost,
            ledger.holes,
        )
        load_s = [self.cost.load_time_s(*tier) for tier in zip(plan.names, hit_tokens, strict=True)]
        request_time_s = compute_s + np.sum(load_s, axis=0)
        written_blocks = ledger.written_blocks.sum(axis=1, dtype=np.int64)
        tiers = [
            TierResult(
                tier=name,
                policy=spec.policy.text,
                placement=spec.placement if level else None,
                capacity_blocks=spec.capacity_blocks,
                capacity_bytes=spec.capacity_blocks * self.block_bytes(name),
                hit_tokens=int(hit_tokens[level].sum()),
                written_bytes=int(written_blocks[level]) * self.block_bytes(name),
                waited_demotions=int(np.count_nonzero(ledger.waited_blocks[level])),
                load_time_s=float(load_s[level].sum()),
                filled=outcome.filled[level],
            )
            for level, (name, spec) in enumerate(zip(plan.names, plan.tiers, strict=True))
        ]
        result = PlanResult(
            tiers=tiers,
            token_hit_ratio=share(hit_tokens.sum(), trace.input_tokens.sum()),
            compute_saved_ratio=share(ledger.saved_cost.sum(), self.accounting.prompt_cost.sum()),
            prefill_time_s=float(request_time_s.sum()),
            ttft_p99_s=float(np.quantile(request_time_s, TAIL_QUANTILE, method="inverted_cdf")),
        )
        return Trial(result, request_time_s, hit_tokens.sum(axis=0))
