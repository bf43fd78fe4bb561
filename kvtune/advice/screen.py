"""Trials by replay: quick, but with no queue, no pins, and the routes taken as given."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kvtune.advice.trials import Totals, Trial
from kvtune.analysis.accounting import Accounting, share
from kvtune.records.choices import HitRule
from kvtune.sim.deployment import Deployment
from kvtune.sim.replay import Replayer
from kvtune.sim.serving import Serving
from kvtune.sim.sweep import Report
from kvtune.traces.prefixes import NO_REQUEST, Prefixes, prefixes_in, tree_of
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Int32s


@dataclass(frozen=True)
class Screen:
    """The replicas' tiers of one level are replayed as one cache of their summed size."""

    trace: Trace
    serving: Serving
    hit_rule: HitRule = HitRule.PREFIX

    @cached_property
    def accounting(self) -> Accounting:
        return Accounting(self.trace, self.serving.replica)

    @cached_property
    def replayer(self) -> Replayer:
        return Replayer(self.trace, self.accounting.prefix_cost, self.hit_rule, self.serving)

    def compile(self, deployments: Sequence[Deployment]) -> None:
        self.replayer.compile([deployment.plan.tiers for deployment in deployments])

    def run(self, deployment: Deployment, on_progress: Report) -> Trial:
        trace, cost, prompt_cost = self.trace, deployment.cost, self.accounting.prompt_cost
        pooled = deployment.plan.pooled(deployment.replicas)
        outcome = self.replayer.run(pooled.tiers, on_progress)
        ledger = outcome.ledger
        hit_tokens = ledger.hit_blocks.astype(np.int64) * outcome.block_tokens
        all_hit_tokens = hit_tokens.sum(axis=0, dtype=np.int32)
        compute_s = cost.compute_time_s(
            trace.input_tokens - all_hit_tokens, prompt_cost - ledger.saved_cost, ledger.holes
        )
        loaded = hit_tokens + ledger.extra_loaded_blocks * outcome.block_tokens
        load_s = [cost.load_time_s(*tier) for tier in zip(pooled.names, loaded, strict=True)]
        prefill_s = compute_s + np.sum(load_s, axis=0)
        totals = Totals(
            ledger=ledger,
            ledger_block_tokens=outcome.block_tokens,
            filled=outcome.filled,
            hit_tokens=hit_tokens.sum(axis=1),
            load_s=[float(each.sum()) for each in load_s],
            input_tokens=int(trace.input_tokens.sum()),
            compute_saved_ratio=share(ledger.saved_cost.sum(), prompt_cost.sum()),
            prefill_s=float(prefill_s.sum()),
            gpu_s=float(prefill_s.sum()),  # with nothing else to do, it waits for each load
        )
        new_tokens = trace.input_tokens - all_hit_tokens
        ttft_s = cost.idle_ttft_s(new_tokens, compute_s, deployment.step_tokens) + sum(load_s)
        result = totals.per_replica(deployment, trace.block_tokens, ttft_s)
        return Trial(result, prefill_s, ttft_s, all_hit_tokens)


def split_by_replica(trace: Trace, replica: Int32s) -> Trace:
    """The same requests, of which those on different replicas share no block."""
    seen, source = np.zeros((2, len(trace)), np.int64)
    for index in np.unique(replica):
        own = np.flatnonzero(replica == index)
        prefixes = prefixes_in(trace.tree, trace.last_run[own], trace.blocks[own])
        seen[own], source[own] = prefixes.blocks, np.append(own, NO_REQUEST)[prefixes.request]
    tree, last_run = tree_of(Prefixes(seen, source), trace.blocks)
    return replace(trace, tree=tree, last_run=last_run)
