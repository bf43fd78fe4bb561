"""Three ways to say how long some work took."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

_CYCLES_PER_LAUNCH = 50_000  # about 25 microseconds: more than Python takes to queue a kernel


@dataclass(frozen=True)
class Work:
    run: Callable[[], None]
    scale: float  # from what runs to the whole replica
    priced_s: float  # by the cost model, for the whole replica
    launches: int  # to queue before the clock starts; 0 where the host's own time counts


Clock = Callable[[Work], float]


def cuda_clock(work: Work) -> float:
    """Time by CUDA events.

    The GPU is kept spinning while the work is queued. Otherwise a few layers would wait for
    Python, and that wait would be scaled up as if every layer had it.
    """
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda.synchronize()
    if work.launches:
        torch.cuda._sleep(work.launches * _CYCLES_PER_LAUNCH)
    start.record()
    work.run()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1000 * work.scale


def wall_clock(work: Work) -> float:
    started = time.perf_counter()
    work.run()
    return (time.perf_counter() - started) * work.scale


def work_clock(work: Work) -> float:
    """Price the tokens and bytes that really ran. It is the same on every machine."""
    work.run()
    return work.priced_s
