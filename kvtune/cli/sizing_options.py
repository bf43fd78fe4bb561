"""The target and the prices that sizing works from."""

import math
from dataclasses import dataclass
from typing import Annotated

from typer import Option

from kvtune.errors import InputError
from kvtune.records.sizing import SizingGoals

_HIGHEST_PRICE = 1e12  # keeps every product finite

GpuPriceOption = Annotated[
    float | None, Option(metavar="PRICE", help="Of one GPU for an hour, in any currency.")
]


@dataclass(frozen=True, kw_only=True)
class SizingOptions:
    target_hit_ratio: Annotated[
        float | None,
        Option(metavar="SHARE", help="Find the smallest size that hits this share of tokens."),
    ] = None
    gpu_price: GpuPriceOption = None
    dram_price: Annotated[
        float | None, Option(metavar="PRICE", help="Of one GiB of DRAM for a month.")
    ] = None
    ssd_price: Annotated[
        float | None, Option(metavar="PRICE", help="Of one GiB of SSD for a month.")
    ] = None

    def goals(self, min_gain: float = 0.01) -> SizingGoals:
        """`min_gain` is the share of prefill time that a tier must save to be worth having."""
        _check_target(self.target_hit_ratio)
        check_gpu_price(self.gpu_price)
        for flag, price in (("--dram-price", self.dram_price), ("--ssd-price", self.ssd_price)):
            _check_price(flag, price, "GiB-month, like 0.5")
            if price is not None and self.gpu_price is None:
                raise InputError(f"{flag} is weighed against GPU time. Add --gpu-price.")
        return SizingGoals(
            target_hit_ratio=self.target_hit_ratio,
            gpu_price_per_hour=self.gpu_price,
            dram_price_per_gib_month=self.dram_price,
            ssd_price_per_gib_month=self.ssd_price,
            min_gain=min_gain,
        )


def check_gpu_price(price: float | None) -> None:
    _check_price("--gpu-price", price, "GPU-hour, like 2.5")


def _check_target(ratio: float | None) -> None:
    if ratio is None or 0 < ratio <= 1:
        return
    remedy = f"For {ratio:g}%, write {ratio / 100:g}." if 1 < ratio <= 100 else "Try 0.4."
    raise InputError(
        f"--target-hit-ratio is {ratio:g}, but is a share of input tokens, above 0 and at most 1. "
        f"{remedy}"
    )


def _check_price(flag: str, price: float | None, unit: str) -> None:
    if price is not None and (math.isnan(price) or not 0 <= price <= _HIGHEST_PRICE):
        raise InputError(f"{flag} can't be {price:g}. Give the price of one {unit}.")
