"""What hardware costs, and so what a fleet does."""

from collections.abc import Mapping

from kvtune.records.common import Record
from kvtune.records.media import Medium
from kvtune.units import GIB

HOURS_PER_MONTH = 730  # as cloud price lists have it
GPUS = "gpus"


class Prices(Record, kw_only=True):
    """All are in one currency."""

    gpu_price_per_hour: float | None = None
    dram_price_per_gib_month: float | None = None
    ssd_price_per_gib_month: float | None = None
    shared_price_per_gib_month: float | None = None

    def rent_per_month(self, tier: str, size_bytes: int) -> float | None:
        price: float | None = getattr(self, f"{tier}_price_per_gib_month", None)
        return None if price is None else price * size_bytes / GIB

    def costs_per_month(self, gpus: int, fleet_bytes: Mapping[str, int]) -> dict[str, float]:
        """Of a fleet's GPUs and of each tier that has a price. Empty without the GPUs' price."""
        if self.gpu_price_per_hour is None:
            return {}
        rents = {tier: self.rent_per_month(tier, size) for tier, size in fleet_bytes.items()}
        priced = {tier: rent for tier, rent in rents.items() if rent is not None}
        return {GPUS: self.gpu_price_per_hour * HOURS_PER_MONTH * gpus} | priced

    def unpriced(self, tiers: Mapping[str, int]) -> list[str]:
        """The tiers that a cost leaves out. HBM comes with the GPUs."""
        lower = (tier for tier in tiers if tier != Medium.HBM and self.gpu_price_per_hour)
        return [tier for tier in lower if self.rent_per_month(tier, 0) is None]
