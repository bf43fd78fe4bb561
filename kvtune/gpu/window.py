"""Which requests to run for real."""

import numpy as np

from kvtune.traces.tree import Floats

_WARM_UP_SHARE = 0.2
_FEWEST_REQUESTS = 8
_MOST_REQUESTS = 500
_PASS_BUDGET_S = 3.0  # of GPU time; two arms run one checked and three timed passes each


def affordable_requests(request_time_s: Floats, layer_scale: float) -> int:
    mean_s = max(float(request_time_s.mean()) / layer_scale, 1e-9)
    return int(np.clip(_PASS_BUDGET_S / mean_s, _FEWEST_REQUESTS, _MOST_REQUESTS))


def choose_window(
    plan_time_s: Floats, other_time_s: Floats, requests: int, start_ratio: float | None
) -> range:
    """Return the window at `start_ratio`, or else the one most like the whole trace.

    A short window's gain varies widely with its place, and the plan makes no claim about any one
    of them. So the likeness is in both arms' predicted time per request.
    """
    total = len(plan_time_s)
    requests = min(requests, total)
    last_start = total - requests
    if start_ratio is not None:
        start = int(start_ratio * total)
        return range(start, min(start + requests, total))
    starts = np.arange(min(int(_WARM_UP_SHARE * total), last_start), last_start + 1)

    def departure(time_s: Floats) -> Floats:
        sums = np.concatenate([[0], np.cumsum(time_s)])
        mean_s = (sums[starts + requests] - sums[starts]) / requests
        relative: Floats = np.abs(mean_s - time_s.mean()) / max(abs(time_s.mean()), 1e-12)
        return relative

    start = int(starts[np.argmin(departure(other_time_s) + departure(other_time_s - plan_time_s))])
    return range(start, start + requests)
