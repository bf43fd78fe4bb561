"""From repeated timings to a verdict."""

import statistics
from collections.abc import Sequence

from kvtune.analysis.accounting import share
from kvtune.records.common import Notice
from kvtune.records.validation import Gain, Verdict

# Student's t for a two-sided 95% interval, from 1 degree of freedom on.
_T_QUANTILES = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262)


def gain_interval(plan_s: Sequence[float], other_s: Sequence[float]) -> tuple[float, float, float]:
    """Return the mean of the paired gains with its ends. A clock without noise needs one pair."""
    gains = [share(other - plan, other) for plan, other in zip(plan_s, other_s, strict=True)]
    mean, pairs = statistics.fmean(gains), len(gains)
    if pairs == 1:
        return mean, mean, mean
    t = _T_QUANTILES[min(pairs - 1, len(_T_QUANTILES)) - 1]
    margin = t * statistics.stdev(gains) / pairs**0.5
    return mean, mean - margin, mean + margin


def verdict_of(gain: Gain, claimed_ratio: float) -> Verdict:
    """Judge the claim that the gain on the whole trace is above `claimed_ratio`."""
    if gain.low_ratio > claimed_ratio:
        holds = True
    elif gain.high_ratio < claimed_ratio:
        holds = False
    else:
        return Verdict.INCONCLUSIVE
    on_window, on_trace = gain.predicted_ratio, gain.predicted_for_trace_ratio
    if (on_window > claimed_ratio) == holds != (on_trace > claimed_ratio):
        return Verdict.INCONCLUSIVE  # the simulator foresaw this: the window is just untypical
    return Verdict.CONFIRMED if holds else Verdict.REFUTED


def gain_warnings(gain: Gain) -> list[Notice]:
    message = (
        f"The gain is at most {gain.high_ratio:.1%}, under half of the predicted "
        f"{gain.predicted_ratio:.1%}. Use --write-calibration, and recommend again."
    )
    falls_short = gain.predicted_ratio > 0 and gain.high_ratio < gain.predicted_ratio / 2
    return [Notice("gain_below_prediction", message)] if falls_short else []
