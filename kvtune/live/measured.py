"""What came back from a server, as the figures that a prediction is held against."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from kvtune.analysis.accounting import share
from kvtune.live.client import Exchange, Usage
from kvtune.live.load import Sent
from kvtune.records.validation import FailureKind, Failures, Latencies
from kvtune.sim.fleet_run import percentile
from kvtune.traces.shaping.selection import in_order
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Floats, Int64s

TOLERANCE = 0.01  # of the input tokens

# These may have been prefilled, and so have changed the cache.
_AFTER_ARRIVAL = (FailureKind.TIMEOUT, FailureKind.BROKEN_STREAM, FailureKind.INTERRUPTED)


@dataclass(frozen=True)
class Times:
    """Of each request."""

    ttft_s: Floats
    decode_s: Floats
    output_tokens: Int64s

    @property
    def e2e_s(self) -> Floats:
        return self.ttft_s + self.decode_s

    @property
    def tpot_s(self) -> Floats:
        decodes = self.output_tokens > 1
        return self.decode_s[decodes] / (self.output_tokens[decodes] - 1)

    def latencies(self) -> Latencies | None:
        if not len(self.ttft_s):
            return None
        p50, p90, p99 = (percentile(self.ttft_s, each) for each in (0.5, 0.9, 0.99))
        return Latencies(p50, p90, p99, float(self.tpot_s.mean()) if len(self.tpot_s) else None)


@dataclass(frozen=True)
class Measured:
    """Arrays have a row for each answered request, in the order of sending."""

    trace: Trace
    sent: Sent

    @cached_property
    def answered(self) -> list[Exchange]:
        return [each for each in self.sent.exchanges if not each.failure]

    @cached_property
    def arrived(self) -> list[Exchange]:
        """All that the server took on."""
        return [
            each
            for each in self.sent.exchanges
            if each.first_token_s or each.failure in _AFTER_ARRIVAL
        ]

    @property
    def is_answered(self) -> NDArray[np.bool_]:
        """For each that `arrived`."""
        return np.array([not each.failure for each in self.arrived], np.bool_)

    def trace_as_served(self) -> Trace:
        """The requests that `arrived`, with their real times and lengths of output."""
        rows = [each.request for each in self.arrived]
        arrival_s, output_tokens = self.trace.arrival_s.copy(), self.trace.output_tokens.copy()
        arrival_s[rows] = [each.sent_s - self.arrived[0].sent_s for each in self.arrived]
        output_tokens[self._rows] = self.times.output_tokens
        as_sent = replace(self.trace, arrival_s=arrival_s, output_tokens=output_tokens)
        return in_order(as_sent, np.array(rows, np.int64))

    @cached_property
    def _rows(self) -> list[int]:
        return [each.request for each in self.answered]

    @cached_property
    def prompt_tokens(self) -> Int64s:
        return np.maximum(self.trace.input_tokens[self._rows], 1)

    @property
    def input_tokens(self) -> int:
        return int(self.prompt_tokens.sum())

    @cached_property
    def asked_output_tokens(self) -> Int64s:
        return np.maximum(self.trace.output_tokens[self._rows], 1)

    @cached_property
    def counted_input_tokens(self) -> int:
        """As the server counts them, which may add a token or cut a prompt."""
        return int(self._reported("prompt_tokens", self.prompt_tokens).sum())

    @cached_property
    def times(self) -> Times:
        rows = [(each.sent_s, each.first_token_s, each.last_token_s) for each in self.answered]
        sent_s, first_s, last_s = np.array(rows, np.float64).reshape(-1, 3).T
        asked = self.asked_output_tokens
        output_tokens = self._reported("completion_tokens", asked).clip(1, asked)
        return Times(first_s - sent_s, last_s - first_s, output_tokens)

    @cached_property
    def cached_tokens(self) -> Int64s:
        """Some servers leave the count out where it is zero."""
        return self._reported("cached_tokens", np.zeros(len(self.answered), np.int64))

    @cached_property
    def other_input_tokens(self) -> int | None:
        """What the server counted beyond this run. None if its counters don't cover the run."""
        counted = self.sent.counted
        if counted is None or counted.input_tokens < (1 - TOLERANCE) * self.counted_input_tokens:
            return None
        failed = [each.request for each in self.arrived if each.failure]
        own_tokens = self.counted_input_tokens + int(self.trace.input_tokens[failed].sum())
        return max(counted.input_tokens - own_tokens, 0)

    @cached_property
    def hit_source(self) -> Literal["usage", "metrics"] | None:
        """A gateway may fill in zeros, so counters are believed before those."""
        if self.cached_tokens.any():
            return "usage"
        counted, own_tokens = self.sent.counted, self.counted_input_tokens
        if counted and counted.hit_tokens is not None and own_tokens:
            if abs(counted.input_tokens - own_tokens) <= TOLERANCE * own_tokens:
                return "metrics"
            if counted.hit_tokens:
                return None
        reports = (each.usage and each.usage.cached_tokens is not None for each in self.answered)
        return "usage" if any(reports) else None

    @property
    def hit_tokens(self) -> int | None:
        if self.hit_source == "metrics" and self.sent.counted:
            return self.sent.counted.hit_tokens
        return int(self.cached_tokens.sum()) if self.hit_source else None

    @property
    def hit_ratio(self) -> float | None:
        return None if self.hit_tokens is None else share(self.hit_tokens, self.input_tokens)

    @cached_property
    def late_p99_s(self) -> float:
        return percentile(np.array([each.late_s for each in self.sent.exchanges] or [0.0]), 0.99)

    @property
    def duration_s(self) -> float:
        exchanges = self.sent.exchanges
        return max(each.ended_s for each in exchanges) - exchanges[0].sent_s if exchanges else 0.0

    def failures(self) -> list[Failures]:
        """The commonest first."""
        by_kind: dict[FailureKind, Failures] = {}
        for each in self.sent.exchanges:
            if kind := each.failure:
                by_kind.setdefault(kind, Failures(kind, 0, each.message)).requests += 1
        return sorted(by_kind.values(), key=lambda failures: -failures.requests)

    def _reported(self, name: str, otherwise: Int64s) -> Int64s:
        found = (getattr(each.usage or Usage(), name) for each in self.answered)
        pairs = zip(found, otherwise.tolist(), strict=True)
        return np.array([usual if count is None else count for count, usual in pairs], np.int64)
