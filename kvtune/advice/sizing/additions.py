"""Whether a tier that wasn't given would pay, and how large it should be."""

from dataclasses import dataclass
from functools import cached_property

from kvtune.advice.sizing.curve import BySize, SizeCurve, smallest_with
from kvtune.advice.sizing.daily import Daily
from kvtune.cache.plan import Plan
from kvtune.engines.engine import Engine
from kvtune.records.media import Medium
from kvtune.records.sizing import KNEE_SHARE, Addition, Verdict, Worth


def with_tier(engine: Engine, default: Plan, tier: str, blocks: int) -> Plan | str:
    """The engine's default plan with this tier too, or why it can't have it."""
    sizes = default.capacities_blocks | {tier: blocks}
    plan = engine.default_plan({name.value: sizes[name] for name in Medium if name in sizes})
    return engine.refusal(plan) or plan


@dataclass(frozen=True)
class ExtraTier:
    """The curve picks a size, and a trial of `plan` has the last word."""

    curve: SizeCurve
    engine: Engine
    tier: str
    daily: Daily | None
    min_gain: float

    @cached_property
    def plan(self) -> Plan | Addition:
        """What to try, or the verdict where the curve leaves nothing to try."""
        if isinstance(self._layout, str):
            return Addition(tier=self.tier, verdict="unsupported", refusal=self._layout)
        sizes_blocks, saving_s = self._savings(self._layout)
        if not (useful := [blocks for blocks in sizes_blocks if self._is_enough(saving_s(blocks))]):
            return self._declined("too_slow" if self._is_slow else "little_to_gain")
        if self._net_money(0, 0) is None:
            blocks = max(smallest_with(KNEE_SHARE, saving_s, sizes_blocks), useful[0])
        else:
            best = max(useful, key=lambda blocks: self._net_money(blocks, saving_s(blocks)) or 0)
            blocks = smallest_with(1, saving_s, [size for size in sizes_blocks if size <= best])
            if (self._net_money(blocks, saving_s(blocks)) or 0) <= 0:
                return self._declined("too_dear")
        plan = with_tier(self.engine, self._default, self.tier, blocks)
        if isinstance(plan, str):
            return Addition(tier=self.tier, verdict="unsupported", refusal=plan)
        if not self.curve.trials.can_run(plan):
            refusal = (
                "With this tier the engine keeps every layer whole, and HBM is then too small."
            )
            return Addition(tier=self.tier, verdict="unsupported", refusal=refusal)
        return plan

    def addition(self) -> Addition:
        plan, trials, daily, default = self.plan, self.curve.trials, self.daily, self._default
        if isinstance(plan, Addition):
            return plan
        size = self.curve.tried(plan, plan.names.index(self.tier))
        if self._is_slow and not trials.answers_sooner(plan, default, self.min_gain):
            return self._declined("too_slow")
        if not self._is_slow and not self._is_enough(trials.time_s(default) - size.prefill_time_s):
            return self._declined("little_to_gain")
        before_s, after_s = (trials[each].result.gpu_time_s for each in (default, plan))
        if (
            net := self._net_money(size.capacity_blocks, before_s - after_s)
        ) is not None and net <= 0:
            return self._declined("too_dear")
        sizes_blocks, saving_s = self._savings(plan)
        smaller = [blocks for blocks in sizes_blocks if blocks < size.capacity_blocks]
        half_blocks = smallest_with(0.5, saving_s, [*smaller, size.capacity_blocks])
        return Addition(
            tier=self.tier,
            verdict="pays",
            size=size,
            gain_ratio=trials.gain(plan, over=default),
            estimated_half_gain_bytes=half_blocks * self.curve.block_bytes(self.tier),
            gpu_hours_saved_per_day=daily.gpu_hours_saved(before_s, after_s) if daily else None,
            worth=self._worth(size.capacity_blocks, before_s - after_s),
            ssd_wear=daily.ssd_wear(trials[plan].result)
            if daily and self.tier == Medium.SSD
            else None,
        )

    @property
    def _default(self) -> Plan:
        return self.curve.trials.base.plan

    @cached_property
    def _layout(self) -> Plan | str:
        """The policies and placements, asked for at a size that no engine finds too small."""
        return with_tier(
            self.engine, self._default, self.tier, 2 * self.curve.reach_blocks(self._default)
        )

    @cached_property
    def _is_slow(self) -> bool:
        plan = self._layout
        return isinstance(plan, Plan) and self.curve.is_slow(plan, plan.names.index(self.tier))

    def _savings(self, plan: Plan) -> tuple[list[int], BySize]:
        level = plan.names.index(self.tier)
        return self.curve.sizes_blocks(plan, level), self.curve.saving_s(plan, level)

    def _is_enough(self, saved_s: float) -> bool:
        return saved_s > 0 and saved_s >= self.min_gain * self.curve.trials.time_s(self._default)

    def _worth(self, blocks: int, saved_s: float) -> Worth | None:
        before_s = self.curve.trials[self._default].result.gpu_time_s
        size_bytes, daily = blocks * self.curve.block_bytes(self.tier), self.daily
        return daily.worth(self.tier, size_bytes, before_s, before_s - saved_s) if daily else None

    def _net_money(self, blocks: int, saved_s: float) -> float | None:
        return worth.net_money_per_day if (worth := self._worth(blocks, saved_s)) else None

    def _declined(self, verdict: Verdict) -> Addition:
        return Addition(tier=self.tier, verdict=verdict)
