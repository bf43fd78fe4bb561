"""Scales a trace's totals to a day, and prices them."""

from dataclasses import dataclass

from kvtune.models.cost import CostModel
from kvtune.records.recommendation import PlanResult
from kvtune.records.sizing import SizingGoals, SsdWear, Worth
from kvtune.units import GIB, SECONDS_PER_DAY

DAYS_PER_MONTH = 730 / 24  # the month of cloud price lists
_SECONDS_PER_HOUR = 3600


@dataclass(frozen=True)
class Daily:
    """A day of the trace's traffic, on one replica. The duration is above zero."""

    duration_s: float
    cost: CostModel
    goals: SizingGoals

    def gpu_hours(self, prefill_time_s: float) -> float:
        return self._per_day(prefill_time_s * self.cost.replica.tp / _SECONDS_PER_HOUR)

    def money(self, prefill_time_s: float) -> float | None:
        price = self.goals.gpu_price_per_hour
        return None if price is None else price * self.gpu_hours(prefill_time_s)

    def worth(self, tier: str, capacity_bytes: int, saved_s: float) -> Worth | None:
        goals, saved = self.goals, self.money(saved_s)
        price = {"dram": goals.dram_price_per_gib_month, "ssd": goals.ssd_price_per_gib_month}[tier]
        if saved is None:
            return None
        if price is None:
            return Worth(saved, None, None)
        rent = price * capacity_bytes / GIB / DAYS_PER_MONTH
        return Worth(saved, rent, saved - rent)

    def ssd_wear(self, result: PlanResult) -> SsdWear | None:
        ssd = next((tier for tier in result.tiers if tier.tier == "ssd"), None)
        if ssd is None:
            return None
        written_bytes = self._per_day(ssd.written_bytes)
        writable_bytes = self.cost.links["ssd"].bytes_per_s * SECONDS_PER_DAY
        return SsdWear(
            written_bytes, written_bytes / ssd.capacity_bytes, written_bytes / writable_bytes
        )

    def _per_day(self, total: float) -> float:
        return total * SECONDS_PER_DAY / self.duration_s
