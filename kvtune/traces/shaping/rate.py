"""The same requests, arriving faster or slower."""

import math
from dataclasses import replace

import numpy as np

from kvtune.errors import InputError
from kvtune.traces.io.times import NS_PER_S
from kvtune.traces.limits import MAX_SPAN_S
from kvtune.traces.shaping.steps import step_values, with_step, with_warning
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Int64s
from kvtune.units import format_duration


def at_rate(trace: Trace, factor: float) -> Trace:
    """Divide all arrival times by `factor`. A request's own duration stays."""
    if trace.arrival_s[-1] / factor > MAX_SPAN_S:
        raise InputError(
            f"--rate {factor:g} stretches the trace past the limit of "
            f"{format_duration(MAX_SPAN_S)}. Give a larger factor."
        )
    paced = replace(trace, arrival_s=np.rint(arrival_ns(trace) / factor) / NS_PER_S)
    if factor != 1:  # no server saw this load
        paced = replace(paced, served_hit_tokens=None)
    paced = with_step(paced, {"rate_factor": factor})
    in_all = math.prod(step_values(paced, "rate_factor"))
    message = (
        f"Requests arrive at {in_all:g} times the recorded rate, the turns of a conversation too. "
        "More users would also need more cache, which --users shows."
    )
    return with_warning(paced, "rate_changed", None if math.isclose(in_all, 1) else message)


def arrival_ns(trace: Trace) -> Int64s:
    """Whole nanoseconds, as readers count, so that arithmetic on times rounds as theirs does."""
    return np.rint(trace.arrival_s * NS_PER_S).astype(np.int64)
