"""What a fleet is held against: gates that fail a CI job, a target and prices."""

from collections import Counter
from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict, replace

from kvtune.commands.options import FileUse, Options, Texts, option, share
from kvtune.commands.parsing import parsed_document, parsed_list
from kvtune.errors import InputError
from kvtune.records.baseline import Baseline
from kvtune.records.common import Notice
from kvtune.records.latency import Goal
from kvtune.records.prices import Prices
from kvtune.records.recommendation import Recommendation
from kvtune.records.sizing import SizingGoals

if TYPE_CHECKING:
    from kvtune.advice.gates import Limits


def _price(help: str) -> Any:
    return option("PRICE", help, at_least=0, at_most=10**12)  # keeps every product finite


SLO = option("GOAL", "Exit 1 if missed. Like ttft-p99=2s or tpot-p90=50ms.")


class LatencyOptions(Options, section="Gates"):
    slo: Texts = SLO

    def latency_goals(self) -> list[Goal]:
        goals = parsed_list("--slo", self.slo, Goal.parse)
        for name, times in Counter(goal.name for goal in goals).items():
            if times > 1:
                raise InputError(f"--slo sets {name} twice. Keep one of them.")
        return goals


class GateOptions(LatencyOptions, section="Gates"):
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
            slo=self.latency_goals(),
        )

    def gate_warnings(self) -> list[Notice]:
        if self.baseline is not None or self.max_regression is None:
            return []
        # Not an error: a config file sets it for the first run too, before there is a baseline.
        return [Notice("no_baseline", "--max-regression is not checked without --baseline.")]


class PriceOptions(Options, section="Prices"):
    gpu_price: float | None = _price("Of one GPU for an hour, in any currency.")
    dram_price: float | None = _price("Of one GiB of DRAM for a month.")
    ssd_price: float | None = _price("Of one GiB of SSD for a month.")
    shared_price: float | None = _price("Of one GiB of the shared store for a month.")

    def prices(self, otherwise: Prices | None = None) -> Prices:
        given = {
            f"{name}_per_{'hour' if name == 'gpu_price' else 'gib_month'}": price
            for name, price in PriceOptions.from_values(vars(self)).given().items()
        }
        prices = replace(otherwise or Prices(), **given)
        if given and prices.gpu_price_per_hour is None:
            flag = f"--{next(iter(given)).partition('_')[0]}-price"
            raise InputError(f"{flag} is weighed against GPU time. Add --gpu-price.")
        return prices


class SizingOptions(PriceOptions, section="The search"):
    target_hit_ratio: float | None = share(
        "Find the smallest size that hits this share of tokens.", above=0
    )

    def goals(self, min_gain: float) -> SizingGoals:
        """`min_gain` is the share of prefill time that a tier must save to be worth having."""
        prices = asdict(self.prices())
        return SizingGoals(target_hit_ratio=self.target_hit_ratio, min_gain=min_gain, **prices)
