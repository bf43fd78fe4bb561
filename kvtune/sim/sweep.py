"""Many runs of one trace, on all cores."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from threading import Event
from typing import Protocol, TypeVar

from kvtune.cache.plan import Plan
from kvtune.sim import precompile
from kvtune.traces.trace import Trace

Item = TypeVar("Item")
Result = TypeVar("Result")
Given = TypeVar("Given", contravariant=True)
Found = TypeVar("Found", covariant=True)
Report = Callable[[float], None]


class Runner(Protocol[Given, Found]):
    """A dataclass that runs its trace under whatever it is given."""

    @property
    def trace(self) -> Trace: ...

    def compile(self, items: Sequence[Given], /) -> None: ...

    def run(self, item: Given, on_progress: Report, /) -> Found: ...


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@dataclass(frozen=True)
class Sweeper:
    """Kernels release the GIL, so threads share one copy of the trace.

    The callbacks get the runs that are added to the work, and the share of one that is done.
    """

    jobs: int = field(default_factory=available_cores)
    on_planned: Callable[[int], None] = lambda runs: None
    on_progress: Callable[[float], None] = lambda runs: None

    def run(self, runner: Runner[Item, Result], items: Sequence[Item]) -> Iterator[Result]:
        """Yield the result for each item, in order."""
        self.on_planned(len(items))
        runner.compile(items)
        return self.map(runner.run, items)

    def compiling_ahead(self, plans: Sequence[Plan]) -> AbstractContextManager[None]:
        return precompile.compiling_ahead(plans) if self.jobs > 1 else nullcontext()

    def map(
        self, work: Callable[[Item, Report], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Yield `work(item, report)` for each item, in order. It must report now and then."""
        abandoned = Event()

        def report_or_stop(runs: float) -> None:
            if abandoned.is_set():
                raise CancelledError
            self.on_progress(runs)

        with ThreadPoolExecutor(self.jobs) as pool:
            try:
                yield from pool.map(lambda item: work(item, report_or_stop), items)
            finally:
                abandoned.set()  # so that Ctrl-C doesn't wait for the running runs
