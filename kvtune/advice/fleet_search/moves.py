"""The fleets that differ from one in a single respect."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

from kvtune.advice.fleet_search.floors import Unloaded
from kvtune.advice.fleet_search.outcomes import Outcomes
from kvtune.advice.fleet_search.space import STAGING_BYTES_PER_GPU, Choice
from kvtune.advice.screen import Screen
from kvtune.records.media import Medium

_LEAST_POLICY_GAIN = 0.005  # of prefill time, in a replay
_SPLIT_STEP_SHARE = 0.1


class Moves:
    def __init__(self, outcomes: Outcomes, unloaded: Mapping[int, Unloaded]) -> None:
        """`unloaded` is by shape."""
        self.outcomes, self.space, self.unloaded = outcomes, outcomes.space, unloaded
        self._policies_for = cache(self._promising_policies)

    def routers(self, choice: Choice) -> list[Choice]:
        has_choice = (choice.prefill_servers or choice.servers) * self._ranks(choice) > 1
        return [replace(choice, router=router) for router in self.space.routers if has_choice]

    def memories(self, choice: Choice) -> list[Choice]:
        """No lower tier, and the most of each mix of tiers."""
        return [choice.with_memory({}), *(line[-1] for line in self.memory_lines(choice))]

    def with_most_dram(self, choice: Choice) -> Choice:
        line = self.line(choice, Medium.DRAM, {})
        return line[-1] if line else choice

    def memory_lines(self, choice: Choice) -> list[list[Choice]]:
        """For each mix of tiers, the fleets that differ only in the last tier's size, rising."""
        lines, drams = [self.line(choice, Medium.DRAM, {})], [0]
        if Medium.DRAM in self.space.free_tiers(choice.shape):
            gpus = self.space.shapes[choice.shape].cost.replica.tp
            staging = self._sizes(choice, Medium.DRAM, gpus * STAGING_BYTES_PER_GPU - 1)[:1]
            drams = staging + self._sizes(choice, Medium.DRAM, self._hbm_bytes(choice))[-1:]
        lines += [self.line(choice, Medium.SSD, {Medium.DRAM: dram}) for dram in drams or [0]]
        shared = (self.line(choice, Medium.SHARED, {Medium.DRAM: d}) for d in (0, *drams[:1]))
        return [line for line in (*lines, next(filter(None, shared), [])) if line]

    def line(self, choice: Choice, tier: str, others: Mapping[str, int]) -> list[Choice]:
        """A tier that copies those above it adds nothing until it is larger than they are."""
        if tier not in self.space.free_tiers(choice.shape):
            return []
        above = [self._hbm_bytes(choice), others.get(Medium.DRAM, 0) * (tier != Medium.DRAM)]
        sizes = self._sizes(choice, tier, max(above))
        line = [choice.with_memory({**others, tier: size}) for size in sizes]
        return line if line and self.outcomes.deployed(line[-1]) else []

    def policies(self, choice: Choice) -> list[Choice]:
        usual = replace(choice, router=self.space.routers[0])  # a replay has no router
        return [replace(each, router=choice.router) for each in self._policies_for(usual)]

    def splits(self, choice: Choice) -> list[Choice]:
        if self.space.prefill_servers is not None:
            return []
        servers, now, work = choice.servers, choice.prefill_servers, self.unloaded[choice.shape]
        if now:
            step = max(round(_SPLIT_STEP_SHARE * servers), 1)
            counts = {0, now - step, now - 1, now + 1, now + step}
        else:
            share = work.prefill_work_s / (work.prefill_work_s + work.decode_work_s)
            counts = {max(min(round(s * servers), servers - 1), 1) for s in (share, share / 2)}
        return [replace(choice, prefill_servers=n) for n in sorted(counts) if 0 <= n < servers]

    def _promising_policies(self, choice: Choice) -> list[Choice]:
        """For each tier, the engine's other setting that does best in a replay, if that gains."""
        deployed, trace, found = self.outcomes.deployed(choice), self.outcomes.trial.trace, []
        if not (deployed and trace.origin.has_ids):
            return []
        base, engine = deployed.deployment, deployed.engine
        screen = Screen(trace, base.serving)
        usual = engine.default_plan(base.plan.capacities_blocks)
        for level in range(len(usual.tiers)):
            if not (plans := engine.variants(base.plan, level)):
                continue
            tried = [replace(base, plan=plan) for plan in (base.plan, *plans)]
            now_s, *times_s = (
                t.result.prefill_time_s for t in self.outcomes.sweeper.run(screen, tried)
            )
            if min(times_s) < (1 - _LEAST_POLICY_GAIN) * now_s:
                best = plans[times_s.index(min(times_s))].by_name
                changed = (
                    (n, replace(t, capacity_blocks=0))
                    for n, t in best.items()
                    if t != usual.by_name[n]
                )
                found.append(replace(choice, policies=tuple(changed)))
        return found

    def _sizes(self, choice: Choice, tier: str, least_bytes: int) -> list[int]:
        """Up to one that would hold the whole trace, also under a watermark."""
        unloaded = self.unloaded[choice.shape]
        trace, replica = unloaded.trace, unloaded.deployment.cost.replica
        all_bytes = trace.unique_blocks * trace.block_tokens * replica.capacity_bytes_per_token
        if not trace.origin.has_ids:
            return []
        return self.space.sizes_bytes(choice.shape, tier, least_bytes, 2 * all_bytes)

    def _hbm_bytes(self, choice: Choice) -> int:
        """What a tier below takes to hold as many tokens."""
        unloaded = self.unloaded[choice.shape]
        replica = unloaded.deployment.cost.replica
        copies = replica.tp // replica.dcp if replica.model.latent else 1
        return unloaded.deployment.tier_bytes(unloaded.trace.block_tokens)[Medium.HBM] // copies

    def _ranks(self, choice: Choice) -> int:
        return self.space.shapes[choice.shape].cost.replica.attention_dp
