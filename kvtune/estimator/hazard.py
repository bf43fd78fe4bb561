"""How likely a part of a prompt is to come back, by how long it has been idle.

A survival model: the log of the return rate is a sum of smooth curves over idle time, one for each
of the part's codes. Parts that haven't returned yet count for the time that they have waited.
"""

import math

import numpy as np
from numpy.typing import NDArray

from kvtune.estimator.history import (
    AMOUNTS,
    BINS,
    DISTINCT_LABELS,
    FEATURES,
    GROUPS,
    LABELS,
    Codes,
    History,
)

Reals = NDArray[np.float32]


def _bells(points: int, count: int) -> NDArray[np.float64]:
    """`count` overlapping bell curves, evenly spread over `points`."""
    centres, spacing = np.linspace(0, points - 1, count, retstep=True)
    return np.exp(-(((np.arange(points)[:, None] - centres) / spacing) ** 2))


AGES = 32
AGE_EDGES_S = np.append(0, 0.5 * np.sqrt(2) ** np.arange(AGES)).astype(np.float32)  # to 6.4 hours
AGE_WIDTHS_S = np.diff(AGE_EDGES_S)
AGE_CURVES = np.vstack([np.full(AGES, 0.5), _bells(AGES, 7).T]).astype(np.float32)
PRIOR_LOG_RATE = np.log(0.01 / AGE_EDGES_S[1:])  # falls with age, so it starts out as LRU
LOG_RATE_LIMITS = (-30, 10)

# Neighbouring bins of an amount share what they learn, through wide bells and narrow ones.
_NEARBY_BINS = np.hstack([0.5 * _bells(BINS, 10), 0.5 * _bells(BINS, DISTINCT_LABELS - 10)])
_OWN_BIN = 2 * np.eye(BINS, DISTINCT_LABELS)
# The last label is a client's hint. It is learnt faster, and its absence says nothing.
_HINT_BIN = 4 * _OWN_BIN * (np.arange(DISTINCT_LABELS) > 0)
_BINS_BY_FEATURE = [_NEARBY_BINS] * AMOUNTS + [_OWN_BIN] * (LABELS - 1) + [_HINT_BIN]
_SMOOTHING = np.stack(_BINS_BY_FEATURE).astype(np.float32)

# A block that a queued request will hit is worth this, less that request's number.
WAITING_WORTH = 2.0**50

REMEMBERED_REQUESTS = 2**15
_SAMPLE_REQUESTS = 512
_STEP = 0.015
_SHRINKAGE = 3
_AVERAGING = 0.3  # of the weights, which calms the sampling noise
_SLOPE_MEMORY, _SQUARE_MEMORY, _LEAST_SCALE = 0.3, 0.995, 2e-4
_FEWEST_REQUESTS_PER_VERSION, _MOST_REQUESTS_PER_VERSION = 64, 1024
WEIGHTS_SHAPE = (GROUPS * FEATURES * BINS, len(AGE_CURVES))


def next_training(seen: int) -> int:
    """After how many requests to train again, having done so after `seen`."""
    return seen + min(max(seen // 128, _FEWEST_REQUESTS_PER_VERSION), _MOST_REQUESTS_PER_VERSION)


def return_rates(weights: Reals, codes: Codes) -> Reals:
    """Returns per second at each age, for one part or for rows of them."""
    log_rates = np.add.reduce(weights.take(codes.T, axis=0)) @ AGE_CURVES + PRIOR_LOG_RATE
    rates: Reals = np.exp(np.minimum(np.maximum(log_rates, LOG_RATE_LIMITS[0]), LOG_RATE_LIMITS[1]))
    return rates


def age_after(idle_s: float) -> int:
    age = 0
    while age < AGES - 1 and AGE_EDGES_S[age + 1] <= idle_s:
        age += 1
    return age


def best_yield(rates: Reals, age: int) -> float:
    """Expected hits per second held, if the part is held for as long as makes that highest."""
    waiting, hits, held_s, best = 1.0, 0.0, 0.0, 0.0
    last = AGES - 1
    while last > age and rates[last] <= rates[age]:  # such a tail can't raise the yield
        last -= 1
    for later in range(age, last + 1):
        rate = float(rates[later])
        returning = -waiting * math.expm1(-rate * float(AGE_WIDTHS_S[later]))
        waiting, hits, held_s = waiting - returning, hits + returning, held_s + returning / rate
        best = max(best, hits / held_s)
    return best


class HazardModel:
    """Each version comes from one step of Adam on a sample of the latest requests."""

    def __init__(self, seed: int = 0) -> None:
        self.weights = np.zeros(WEIGHTS_SHAPE, np.float32)
        self._latest_weights = self.weights
        self.next_training = next_training(0)
        shape = (3, GROUPS, FEATURES, DISTINCT_LABELS, len(AGE_CURVES))
        self._knots, self._mean_slope, self._mean_square = np.zeros(shape, np.float32)
        self._version = 0
        self._random = np.random.default_rng(seed)

    def learn(self, history: History) -> None:
        """Call this once `history` has had `next_training` requests. Its slots may wrap round."""
        seen = self.next_training
        self.next_training = next_training(seen)
        self._version += 1
        remembered = min(seen, REMEMBERED_REQUESTS)
        # Recent requests are drawn more often, so that the model follows a drifting workload.
        back = (self._random.beta(0.7, 2, _SAMPLE_REQUESTS) * (remembered - 0.5)).astype(np.int64)
        slots = (seen - 1 - back) % len(history.requests)
        now_s = history.requests["time_s"][(seen - 1) % len(history.requests)]

        slope = self._slope(history, slots, now_s) + _SHRINKAGE / remembered * self._knots
        even_share = 1 / self._version
        self._mean_slope += max(1 - _SLOPE_MEMORY, even_share) * (slope - self._mean_slope)
        self._mean_square += max(1 - _SQUARE_MEMORY, even_share) * (slope**2 - self._mean_square)
        self._knots -= _STEP * self._mean_slope / (np.sqrt(self._mean_square) + _LEAST_SCALE)
        self._latest_weights = (_SMOOTHING @ self._knots).reshape(self.weights.shape)
        self.weights = self.weights + _AVERAGING * (self._latest_weights - self.weights)

    def _slope(self, history: History, slots: NDArray[np.int64], now_s: float) -> Reals:
        """The gradient of the sample's negative log-likelihood."""
        parts = history.parts.take(slots, axis=0)
        has_finished = history.requests["has_finished"][slots, None] > 0
        exists = (parts["end"] > parts["start"]) & has_finished
        if not exists.any():
            return np.zeros_like(self._knots)
        codes = history.codes.take(slots, axis=0)[exists]
        idle_s = (np.minimum(parts["ended_s"], now_s) - parts["born_s"])[exists].astype(np.float32)
        waited_s = np.clip(idle_s[:, None] - AGE_EDGES_S[:-1], 0, AGE_WIDTHS_S)
        # The cap keeps a part that the model has badly wrong from throwing the rest.
        surplus = np.minimum(return_rates(self._latest_weights, codes) * waited_s, 3)
        age = np.searchsorted(AGE_EDGES_S[1:-1], idle_s, side="right")
        surplus[np.arange(len(age)), age] -= parts["returned"][exists]
        importance = np.sqrt((parts["end"] - parts["start"])[exists])
        by_curve = (AGE_CURVES @ surplus.T) * (importance / importance.sum())
        # Adding is the dearest step, and as complex numbers two curves go in one pass.
        by_bin, bins = np.zeros(WEIGHTS_SHAPE), codes.astype(np.intp).ravel()
        pairs = np.ascontiguousarray(by_curve.T).view(complex)
        for sums, pair in zip(by_bin.view(complex).T, pairs.T, strict=True):
            np.add.at(sums, bins, pair.repeat(FEATURES))
        stacked = by_bin.astype(np.float32).reshape(GROUPS, FEATURES, BINS, -1)
        slope: Reals = _SMOOTHING.mT @ stacked
        return slope
