"""Signs that a trace was misread, which are looked for in every format."""

import unicodedata
from collections.abc import Iterator

from kvtune.records.common import Notice
from kvtune.traces.io.fields import plain
from kvtune.traces.io.times import NS_PER_S, NS_PER_UNIT, Clock
from kvtune.traces.trace import Trace
from kvtune.units import SECONDS_PER_DAY

_DOUBTFUL_REQUESTS_PER_S = 100
_REQUESTS_FOR_A_RATE = 10
_DOUBTFUL_GAP_S = 600
_LONG_TRACE_S = 14 * SECONDS_PER_DAY
_DOUBTFUL_GAP_IN_LONG_TRACE_S = 60


def doubts_about(trace: Trace, clock: Clock) -> Iterator[Notice]:
    if message := _implausible_rate(trace, clock):
        yield Notice("time_unit_assumed", message)
    names = trace.model.names if trace.model else ()
    if len({plain(unicodedata.normalize("NFKC", name)) for name in names}) < len(names):
        yield Notice(
            "similar_model_names",
            "Some model names differ only in case or punctuation. They were read as different "
            "models, which share no blocks; spell them alike if they are one.",
        )


def _implausible_rate(trace: Trace, clock: Clock) -> str | None:
    """The wrong unit changes the load a thousand times or more."""
    requests, span_s = min(len(trace), clock.times_read), clock.span_ns / NS_PER_S
    if not clock.is_assumed or trace.origin.synthetic or requests < 2 or not span_s:
        return None
    units = list(NS_PER_UNIT)
    at = units.index(str(clock.unit))
    coarser, finer = units[:at], units[at + 1 :]
    gap_s = span_s / (requests - 1)
    longest_gap_s = _DOUBTFUL_GAP_IN_LONG_TRACE_S if span_s > _LONG_TRACE_S else _DOUBTFUL_GAP_S
    is_dense = requests / span_s > _DOUBTFUL_REQUESTS_PER_S
    if coarser and is_dense and (clock.has_fractions or requests >= _REQUESTS_FOR_A_RATE):
        rate, others = f"{requests / span_s:,.0f} requests a second", coarser
    elif finer and gap_s > longest_gap_s:
        days = span_s / SECONDS_PER_DAY
        rate, others = f"one request every {gap_s / 60:,.0f} min for {days:,.2f} days", finer
    else:
        return None
    return (
        f"The timestamps were read as {clock.unit}, which gives {rate}. "
        f"If they are in {' or '.join(others)}, say so with --time-unit."
    )
