"""How fast requests arrive."""

import numpy as np

from kvtune.analysis.shape import spread_of
from kvtune.records.analysis import Arrivals
from kvtune.traces.trace import Trace

_MINUTE_S = 60


def arrivals_of(trace: Trace) -> Arrivals:
    arrival_s = trace.arrival_s
    duration_s = float(arrival_s[-1])
    within_minute = np.searchsorted(arrival_s, arrival_s + _MINUTE_S) - np.arange(len(trace))
    return Arrivals(
        requests_per_s=len(trace) / duration_s if duration_s else None,
        gap_s=spread_of(np.diff(arrival_s)),
        busiest_minute_requests=int(within_minute.max()),
    )
