"""From repeated timings to a verdict."""

import statistics
from collections.abc import Sequence

from kvtune.analysis.accounting import share
from kvtune.records.validation import Verdict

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


def verdict_of(low_ratio: float, high_ratio: float, claimed_ratio: float) -> Verdict:
    """Judge the claim that the gain is above `claimed_ratio`."""
    if low_ratio > claimed_ratio:
        return Verdict.CONFIRMED
    return Verdict.REFUTED if high_ratio < claimed_ratio else Verdict.INCONCLUSIVE
