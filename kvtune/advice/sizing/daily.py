"""Scales a trace's totals to a day, and prices them."""

from dataclasses import dataclass

from kvtune.models.cost import CostModel
from kvtune.records.media import Medium
from kvtune.records.recommendation import PlanResult
from kvtune.records.sizing import SizingGoals, SsdWear, Worth
from kvtune.sim.deployment import Deployment
from kvtune.units import GIB, SECONDS_PER_DAY

HOURS_PER_DAY = 24
DAYS_PER_MONTH = 730 / HOURS_PER_DAY  # the month of cloud price lists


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
        rent = _rent_per_day(tier, capacity_bytes, self.goals)
        return Worth(saved, rent, None if rent is None else saved - rent)

    def ssd_wear(self, result: PlanResult) -> SsdWear | None:
        for ssd in (tier for tier in result.tiers if tier.tier == Medium.SSD):
            written_bytes = ssd.written_bytes * SECONDS_PER_DAY / self.duration_s
            writable_bytes = self.cost.links[ssd.tier].bytes_per_s * SECONDS_PER_DAY
            return SsdWear(
                written_bytes, written_bytes / ssd.capacity_bytes, written_bytes / writable_bytes
            )
        return None


def cost_per_day(deployment: Deployment, result: PlanResult, goals: SizingGoals) -> float | None:
    """Of the whole fleet: its GPUs, and the tiers that have a price."""
    if goals.gpu_price_per_hour is None:
        return None
    gpus = goals.gpu_price_per_hour * HOURS_PER_DAY * deployment.cost.replica.tp
    rents = (_rent_per_day(tier.tier, tier.capacity_bytes, goals) or 0 for tier in result.tiers)
    return deployment.replicas * (gpus + sum(rents))


def _rent_per_day(tier: str, capacity_bytes: int, goals: SizingGoals) -> float | None:
    price: float | None = getattr(goals, f"{tier}_price_per_gib_month", None)
    return None if price is None else price * capacity_bytes / GIB / DAYS_PER_MONTH
