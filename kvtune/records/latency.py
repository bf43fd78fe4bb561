"""Latency goals, and how a fleet did against them."""

import re
from typing import Literal, Self, get_args

from kvtune.errors import InputError
from kvtune.records.common import Record
from kvtune.units import SECONDS_PER_DAY, parse_duration_s

Metric = Literal["ttft", "tpot", "e2e"]

_GOAL = re.compile(rf"({'|'.join(get_args(Metric))})-(?:mean|p(\d{{1,3}}(?:\.\d{{1,6}})?))\s*=(.*)")
_WORDS = {"ttft": "TTFT", "tpot": "TPOT", "e2e": "end-to-end time"}


class Goal(Record):
    """Over requests. A request's TPOT is its mean time per token after the first."""

    metric: Metric
    percentile: float | None  # None: the mean
    limit_s: float

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (found := _GOAL.fullmatch(text.lower())):
            raise InputError(
                f"{text!r} is not a goal. Write it like ttft-p99=2s, tpot-p90=50ms or e2e-mean=30s."
            )
        percentile, limit_s = float(found[2]) if found[2] else None, parse_duration_s(found[3])
        if percentile is not None and not 0 < percentile <= 100:
            raise InputError(f"{text}: a percentile is above 0 and at most 100, like p99 or p99.9.")
        if not 0 < limit_s <= SECONDS_PER_DAY:
            raise InputError(f"{text}: a limit is above zero and at most a day, like 2s or 50ms.")
        return cls(found[1], percentile, limit_s)  # type: ignore[arg-type]

    @property
    def statistic(self) -> str:
        return "mean" if self.percentile is None else f"p{self.percentile:.9g}"

    @property
    def name(self) -> str:
        return f"{self.metric}-{self.statistic}"

    @property
    def words(self) -> str:
        return f"{self.statistic} {_WORDS[self.metric]}"

    @property
    def text(self) -> str:
        """As `parse` reads it."""
        return f"{self.name}={self.limit_s:.9f}".rstrip("0").rstrip(".") + "s"


class GoalResult(Goal):
    """A refused request counts as never answered. `value_s` is None if it falls on one."""

    value_s: float | None
    met: bool

    @property
    def ratio(self) -> float:
        """Of the limit."""
        return float("inf") if self.value_s is None else self.value_s / self.limit_s
