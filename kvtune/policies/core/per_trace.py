"""What follows from a trace alone is computed once, for all replays and replicas."""

from collections.abc import Callable, Hashable
from threading import Lock
from typing import Concatenate, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

from kvtune.traces.trace import Trace

Settings = ParamSpec("Settings")
Result = TypeVar("Result")


def once_per_trace(
    compute: Callable[Concatenate[Trace, Settings], Result],
) -> Callable[Concatenate[Trace, Settings], Result]:
    """Keep each result for as long as its trace lives, so it must not refer to the trace."""
    results: WeakKeyDictionary[Trace, dict[Hashable, Result]] = WeakKeyDictionary()
    lock = Lock()

    def look_up(trace: Trace, /, *args: Settings.args, **kwargs: Settings.kwargs) -> Result:
        with lock:
            known, key = results.setdefault(trace, {}), (args, *kwargs.items())
            if key not in known:
                known[key] = compute(trace, *args, **kwargs)
            return known[key]

    return look_up
