"""The highest arrival rate that meets a TTFT target."""

from collections.abc import Callable
from dataclasses import replace

from kvtune.records.simulation import MaxLoad
from kvtune.sim.deployment import Deployment
from kvtune.sim.fleet_run import FleetRun, percentile
from kvtune.traces.trace import Trace

TARGET_QUANTILE = 0.9
_MOST_DOUBLINGS = 10
_BISECTIONS = 5  # to within 2.2%


def find_max_load(
    run: FleetRun, target_s: float, serve: Callable[[Trace, Deployment], FleetRun]
) -> MaxLoad:
    """Double or halve the rate until the verdict turns, then bisect. The result has been run."""
    trace = run.trace

    def meets(doublings: float) -> bool:
        paced = replace(trace, arrival_s=trace.arrival_s / 2**doublings)
        return percentile(serve(paced, run.deployment).ttft_s, TARGET_QUANTILE) <= target_s

    def found(doublings: float, is_lower_bound: bool = False) -> MaxLoad:
        requests_per_s = int(run.was_served.sum()) / float(trace.arrival_s[-1])
        return MaxLoad(2**doublings, 2**doublings * requests_per_s, is_lower_bound)

    meets_as_is = percentile(run.ttft_s, TARGET_QUANTILE) <= target_s
    tried, step = 0, 1 if meets_as_is else -1
    while meets(tried + step) == meets_as_is:
        tried += step
        if abs(tried) == _MOST_DOUBLINGS:
            return found(tried, True) if meets_as_is else MaxLoad(None, None, False)
    met, width = float(min(tried, tried + step)), 1.0
    for _ in range(_BISECTIONS):
        width /= 2
        met += width * meets(met + width)
    return found(met)
