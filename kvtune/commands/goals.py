"""What a recommendation is held against: gates that fail a CI job, a target and prices."""

from typing import TYPE_CHECKING

from kvtune.commands.hardware import GPU_PRICE, price
from kvtune.commands.options import FileUse, Options, option, share
from kvtune.commands.parsing import parsed_document
from kvtune.errors import InputError
from kvtune.records.baseline import Baseline
from kvtune.records.common import Notice
from kvtune.records.recommendation import Recommendation
from kvtune.records.sizing import SizingGoals

if TYPE_CHECKING:
    from kvtune.advice.gates import Limits


class GateOptions(Options, section="Gates"):
    min_hit_ratio: float | None = share("Exit 1 if fewer of the input tokens hit.")
    max_regret: float | None = share("Exit 1 if the advice gains more over what is running.")
    baseline: str | Recommendation | None = option(
        "OLD.json", "Exit 1 if worse than this `recommend --json`, or -.", file=FileUse.INPUT
    )
    max_regression: float | None = share("How much worse than --baseline may pass.", usual=0.01)

    def limits(self) -> "Limits":
        """Read the baseline now, so that a mistake costs no replay."""
        from kvtune.advice.gates import DEFAULT_MAX_REGRESSION, Limits

        old, regression = self.baseline, self.max_regression
        return Limits(
            min_hit_ratio=self.min_hit_ratio,
            max_regret=self.max_regret,
            baseline=None if old is None else parsed_document("--baseline", old, Baseline),
            max_regression=DEFAULT_MAX_REGRESSION if regression is None else regression,
        )

    def gate_warnings(self) -> list[Notice]:
        if self.baseline is not None or self.max_regression is None:
            return []
        # Not an error: a config file sets it for the first run too, before there is a baseline.
        return [Notice("no_baseline", "--max-regression is not checked without --baseline.")]


class SizingOptions(Options, section="Sizing and prices"):
    target_hit_ratio: float | None = share(
        "Find the smallest size that hits this share of tokens.", above=0
    )
    gpu_price: float | None = GPU_PRICE
    dram_price: float | None = price("Of one GiB of DRAM for a month.")
    ssd_price: float | None = price("Of one GiB of SSD for a month.")

    def goals(self, min_gain: float) -> SizingGoals:
        """`min_gain` is the share of prefill time that a tier must save to be worth having."""
        for flag, given in (("--dram-price", self.dram_price), ("--ssd-price", self.ssd_price)):
            if given is not None and self.gpu_price is None:
                raise InputError(f"{flag} is weighed against GPU time. Add --gpu-price.")
        return SizingGoals(
            target_hit_ratio=self.target_hit_ratio,
            gpu_price_per_hour=self.gpu_price,
            dram_price_per_gib_month=self.dram_price,
            ssd_price_per_gib_month=self.ssd_price,
            min_gain=min_gain,
        )
