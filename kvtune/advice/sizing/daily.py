"""Scales a trace's totals to a day, and prices them."""

from dataclasses import dataclass

from kvtune.models.cost import CostModel
from kvtune.records.media import Medium
from kvtune.records.prices import HOURS_PER_MONTH
from kvtune.records.recommendation import PlanResult
from kvtune.records.sizing import SizingGoals, SsdWear, Worth
from kvtune.units import SECONDS_PER_DAY

HOURS_PER_DAY = 24


def per_day(per_month: float | None) -> float | None:
    return None if per_month is None else per_month * HOURS_PER_DAY / HOURS_PER_MONTH


@dataclass(frozen=True)
class Daily:
    """A day of the trace's traffic, on one replica. The duration is above zero."""

    duration_s: float
    cost: CostModel
    goals: SizingGoals

    def gpu_hours_saved(self, before_s: float, after_s: float) -> float:
        """A replica that needs longer than the trace lasts serves less than a day of it a day."""
        saved_share = (before_s - after_s) / max(self.duration_s, before_s)
        return saved_share * HOURS_PER_DAY * self.cost.replica.tp

    def money_saved(self, before_s: float, after_s: float) -> float | None:
        price = self.goals.gpu_price_per_hour
        return None if price is None else price * self.gpu_hours_saved(before_s, after_s)

    def worth(
        self, tier: str, capacity_bytes: int, before_s: float, after_s: float
    ) -> Worth | None:
        if (saved := self.money_saved(before_s, after_s)) is None:
            return None
        rent = per_day(self.goals.rent_per_month(tier, capacity_bytes))
        return Worth(saved, rent, None if rent is None else saved - rent)

    def ssd_wear(self, result: PlanResult) -> SsdWear | None:
        for ssd in (tier for tier in result.tiers if tier.tier == Medium.SSD):
            written_bytes = ssd.written_bytes * SECONDS_PER_DAY / self.duration_s
            writable_bytes = self.cost.links[ssd.tier].bytes_per_s * SECONDS_PER_DAY
            return SsdWear(
                written_bytes, written_bytes / ssd.capacity_bytes, written_bytes / writable_bytes
            )
        return None
