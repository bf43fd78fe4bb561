"""Paged memory against contiguous reservations, as Kwon et al. compare them (SOSP 2023).

All requests wait from the start, share nothing, and gain a token a step. Reservations go to the
first gap that holds them, where the paper's baselines use a buddy allocator.
"""

import numpy as np

from kvtune.native.jit import kernel
from kvtune.native.structs import Row, Struct, Table, new_row, new_table
from kvtune.records.simulation import AllocatorResult
from kvtune.sim.requests import most_tokens
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Int64s

PAGE_SIZES_TOKENS = (16, 64, 256)
_CONTIGUOUS = 0
_NO_ROOM = -1


def compare_allocators(trace: Trace, pool_tokens: int, max_tokens: int) -> list[AllocatorResult]:
    """Nothing is returned if an allocator keeps no request waiting, since then none is short."""
    first = np.maximum(trace.input_tokens, 1)
    final = most_tokens(trace)
    powers_of_two = 2 ** np.ceil(np.log2(final)).astype(np.int64)
    reservations = {
        "max-length": np.maximum(final, max_tokens),
        "power-of-two": np.clip(powers_of_two, None, np.maximum(final, max_tokens)),
        "exact-length": final,
    }
    runs = [(name, _CONTIGUOUS, sizes) for name, sizes in reservations.items()]
    for page in sorted({*PAGE_SIZES_TOKENS, trace.block_tokens}):
        runs.append(("paged", page, -(-final // page) * page))

    results = []
    for name, page_tokens, sizes in runs:
        fits = sizes <= pool_tokens
        jobs = new_table(int(fits.sum()), **dict.fromkeys(_JOB_FIELDS, np.int64))
        jobs.tokens, jobs.final, jobs.taken = first[fits], final[fits], sizes[fits]
        sums = new_row(**dict.fromkeys(("steps", "running", "tokens", "to_come", "taken"), float))
        state = new_row(end=np.int64, running=np.int64, taken=np.int64)
        order = np.zeros(len(jobs), np.int64)
        _run(_Arena(jobs, order, pool_tokens, page_tokens, state, sums))
        if fits.any() and not sums.steps:
            return []
        results.append(_result(name, page_tokens, sums, pool_tokens, int((~fits).sum())))
    return results


def _result(
    name: str, page_tokens: int, sums: Row, pool_tokens: int, rejected: int
) -> AllocatorResult:
    steps = max(float(sums.steps), 1.0)
    tokens, to_come, taken = (
        float(sums[key]) / steps / pool_tokens for key in ("tokens", "to_come", "taken")
    )
    return AllocatorResult(
        allocator=name,
        page_tokens=page_tokens or None,
        token_ratio=tokens,
        reserved_ratio=to_come,
        internal_waste_ratio=max(taken - tokens - to_come, 0.0),
        external_waste_ratio=1 - taken,
        mean_running_requests=float(sums.running) / steps,
        rejected_requests=rejected,
    )


_JOB_FIELDS = ("tokens", "final", "taken", "address")


class _Arena(Struct):
    """Sizes are in tokens. Jobs start in order, so those from `state.end` on are waiting."""

    jobs: Table
    running: Int64s  # by address, or by age if paged
    capacity: int
    page: int
    state: Row
    sums: Row

    def try_start(self, number: int) -> bool:
        job, state = self.jobs[number], self.state
        if self.page:
            job.taken = (job.tokens + self.page - 1) // self.page * self.page
        if state.taken + job.taken > self.capacity:
            return False
        place = state.running if self.page else self.first_gap(job)
        if place == _NO_ROOM:
            return False
        for later in range(state.running, place, -1):
            self.running[later] = self.running[later - 1]
        self.running[place] = number
        state.running, state.taken = state.running + 1, state.taken + job.taken
        return True

    def first_gap(self, job: Row) -> int:
        """Give `job` an address, and return its place among the running."""
        job.address = 0
        for place in range(self.state.running):
            other = self.jobs[self.running[place]]
            if job.address + job.taken <= other.address:
                return place
            job.address = other.address + other.taken
        return int(self.state.running) if job.address + job.taken <= self.capacity else _NO_ROOM

    def measure(self) -> None:
        sums = self.sums
        sums.steps, sums.running = sums.steps + 1, sums.running + self.state.running
        sums.taken += self.state.taken
        for number in self.running[: self.state.running]:
            job = self.jobs[number]
            sums.tokens += job.tokens
            sums.to_come += min(job.final, job.taken) - job.tokens

    def step(self) -> None:
        state, kept = self.state, 0
        for number in self.running[: state.running]:
            job = self.jobs[number]
            job.tokens += 1
            if job.tokens > job.final:
                state.taken -= job.taken
                continue
            if job.tokens > job.taken:
                job.taken, state.taken = job.taken + self.page, state.taken + self.page
            self.running[kept] = number
            kept += 1
        state.running = kept
        while state.taken > self.capacity:  # the newest is preempted, and starts again first
            state.running -= 1
            state.end = self.running[state.running]
            state.taken -= self.jobs[state.end].taken


@kernel
def _run(arena: _Arena) -> None:
    """Stop when nobody waits any more, as free memory is then no waste."""
    jobs, state = arena.jobs, arena.state
    while True:
        while state.end < len(jobs):
            has_ended = jobs[state.end].tokens > jobs[state.end].final
            if not has_ended and not arena.try_start(state.end):
                break
            state.end += 1
        if state.end == len(jobs):
            return
        arena.measure()
        arena.step()
