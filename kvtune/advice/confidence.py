"""How much one plan gains over another, and how sure that is.

The search sees the earlier part of the trace, and the later part confirms. Neighbouring requests
hit and miss together, so intervals come from resampling whole stretches of time.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kvtune.advice.trials import Trial, Trials
from kvtune.cache.plan import Plan
from kvtune.records.choices import Objective
from kvtune.records.recommendation import Gain
from kvtune.traces.tree import Floats, Int64s

TUNING_SHARE = 0.6
TAIL_QUANTILE = 0.99
_STRETCHES = 20
_FEWEST_STRETCHES = 5
_RESAMPLES = 1000
_INTERVAL = (0.025, 0.975)
_TAIL_SEARCHED = 10  # times the tail's own length; a resample's quantile lies within that


class Judge:
    def __init__(self, trials: Trials, objective: Objective) -> None:
        self.trials, self.objective = trials, objective
        requests = len(trials[trials.base.plan].prefill_s)
        self.tuning_requests = max(round(TUNING_SHARE * requests), 1)
        stretches = min(requests - self.tuning_requests, _STRETCHES)
        self._draws: Int64s | None = None  # by resample: how often it has each stretch
        if stretches >= _FEWEST_STRETCHES:
            odds = np.full(stretches, 1 / stretches)
            self._draws = np.random.default_rng(0).multinomial(stretches, odds, _RESAMPLES)

    def tuning_gain(self, plan: Plan, over: Plan) -> float:
        return self._ratio(plan, over, self.objective, slice(self.tuning_requests))

    def whole_gain(self, plan: Plan, over: Plan) -> float:
        return self._ratio(plan, over, self.objective, slice(None))

    def gain(self, plan: Plan, over: Plan, objective: Objective | None = None) -> Gain:
        objective, later = objective or self.objective, slice(self.tuning_requests, None)
        low = high = None
        if self._draws is not None:
            resampled = self._ratios(plan, over, objective, later, self._draws)
            low, high = np.quantile(resampled, _INTERVAL).tolist()
        whole, confirming = (self._ratio(plan, over, objective, s) for s in (slice(None), later))
        return Gain(objective, whole, confirming, low, high)

    def confirms(self, plan: Plan, over: Plan, min_gain: float) -> bool:
        low = self.gain(plan, over).low_ratio
        return low is not None and low > 0 and low >= min_gain

    def _ratio(self, plan: Plan, over: Plan, objective: Objective, requests: slice) -> float:
        return float(self._ratios(plan, over, objective, requests, np.ones((1, 1), np.int64))[0])

    def _ratios(
        self, plan: Plan, over: Plan, objective: Objective, requests: slice, draws: Int64s
    ) -> Floats:
        ours, theirs = (_measure(self.trials[p], objective, requests, draws) for p in (plan, over))
        if objective is Objective.HIT_RATIO:
            lead, whole = ours - theirs, np.maximum(ours, theirs)  # either may be zero
        else:
            lead, whole = theirs - ours, theirs
        ratios: Floats = np.divide(lead, whole, out=np.zeros(len(draws)), where=whole > 0)
        return ratios


def _measure(trial: Trial, objective: Objective, requests: slice, draws: Int64s) -> Floats:
    """The objective's value in each resample."""
    by_objective: dict[Objective, NDArray[Any]] = {
        Objective.PREFILL_TIME: trial.prefill_s,
        Objective.TAIL_TTFT: trial.ttft_s,
        Objective.HIT_RATIO: trial.hit_tokens,
    }
    values = by_objective[objective][requests]
    if not len(values):
        return np.zeros(len(draws))
    stretch = np.arange(len(values)) * draws.shape[1] // len(values)
    if objective is not Objective.TAIL_TTFT:
        return np.asarray(draws @ np.bincount(stretch, values), np.float64)
    searched = int(_TAIL_SEARCHED * (1 - TAIL_QUANTILE) * len(values)) + _STRETCHES
    slowest = np.argsort(-values, kind="stable")[:searched]
    beyond = np.floor((1 - TAIL_QUANTILE) * (draws @ np.bincount(stretch)) + 1e-9)
    places = [
        np.searchsorted(np.cumsum(drawn[stretch[slowest]]), count, side="right")
        for drawn, count in zip(draws, beyond, strict=True)
    ]
    return np.asarray(values[slowest[np.minimum(places, len(slowest) - 1)]], np.float64)
