"""Many replays of one trace, on all cores."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, field
from threading import Event
from typing import TypeVar

from kvtune.cache.plan import TierSpec
from kvtune.sim.replay import Outcome, Replayer

Item = TypeVar("Item")
Result = TypeVar("Result")
Report = Callable[[float], None]


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@dataclass(frozen=True)
class Sweeper:
    """Kernels release the GIL, so threads share one copy of the trace.

    The callbacks get the replays that are added to the work, and the share of one that is done.
    """

    jobs: int = field(default_factory=available_cores)
    on_planned: Callable[[int], None] = lambda replays: None
    on_progress: Callable[[float], None] = lambda replays: None

    def run(self, simulation: Replayer, plans: Sequence[Sequence[TierSpec]]) -> Iterator[Outcome]:
        """Yield the outcome of each plan, in order."""
        self.on_planned(len(plans))
        simulation.compile(plans)
        return self.map(simulation.run, plans)

    def map(
        self, work: Callable[[Item, Report], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Yield `work(item, report)` for each item, in order. It must report now and then."""
        abandoned = Event()

        def report_or_stop(replays: float) -> None:
            if abandoned.is_set():
                raise CancelledError
            self.on_progress(replays)

        with ThreadPoolExecutor(self.jobs) as pool:
            try:
                yield from pool.map(lambda item: work(item, report_or_stop), items)
            finally:
                abandoned.set()  # so that Ctrl-C doesn't wait for the running replays
