"""The options that make `recommend` fail a CI job."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Option

from kvtune.cli.console import tell
from kvtune.errors import InputError

if TYPE_CHECKING:
    from kvtune.advice.gates import Limits


@dataclass(frozen=True, kw_only=True)
class GateOptions:
    min_hit_ratio: Annotated[
        float | None, Option(metavar="SHARE", help="Exit 1 if fewer of the input tokens hit.")
    ] = None
    max_regret: Annotated[
        float | None,
        Option(metavar="SHARE", help="Exit 1 if the advice gains more over what is running."),
    ] = None
    baseline: Annotated[
        str | None,
        Option(metavar="OLD.json", help="Exit 1 if worse than this `recommend --json`, or -."),
    ] = None
    max_regression: Annotated[
        float | None,
        Option(metavar="SHARE", help="How much worse than --baseline may pass. [default: 0.01]"),
    ] = None

    def limits(self) -> "Limits":
        """Check the values and read the baseline, so that a mistake costs no replay."""
        from kvtune.advice.gates import DEFAULT_MAX_REGRESSION, Limits
        from kvtune.records.baseline import Baseline
        from kvtune.records.stored import read_stored

        _check_share("--min-hit-ratio", self.min_hit_ratio)
        _check_share("--max-regret", self.max_regret)
        _check_share("--max-regression", self.max_regression)
        baseline = None
        if self.baseline is not None:
            baseline = read_stored(self.baseline, Baseline, "--baseline")
        elif self.max_regression is not None:
            # Not an error: a config file sets it for the first run too, before there is a baseline.
            tell("warning", "--max-regression is not checked without --baseline.", "yellow")
        return Limits(
            min_hit_ratio=self.min_hit_ratio,
            max_regret=self.max_regret,
            baseline=baseline,
            max_regression=(
                DEFAULT_MAX_REGRESSION if self.max_regression is None else self.max_regression
            ),
        )


def _check_share(flag: str, share: float | None) -> None:
    if share is not None and not 0 <= share <= 1:
        example = f"{share / 100:g} for {share:g}%" if 1 < share <= 100 else "0.05 for 5%"
        raise InputError(f"{flag} is {share:g}, but is a share from 0 to 1. Write {example}.")
