"""Runs a policy from another package: a function that scores a `Block`. The lowest is evicted."""

from functools import cache
from importlib.metadata import EntryPoint
from typing import Any, Self

import numba
import numpy as np
from numba.core.errors import NumbaError

from kvtune.errors import InputError
from kvtune.native.pointers import C_SIGNATURE, call, read
from kvtune.native.structs import Row, Table, new_row, new_table
from kvtune.policies.core.block_policy import queue_parts
from kvtune.policies.core.heap import Heap
from kvtune.policies.core.interface import NONE, Moment, Setup
from kvtune.policies.study.idle_policy import IdlePolicy, idle_parts
from kvtune.records.block import Block
from kvtune.traces.tree import Floats

_BLOCK_TYPE = numba.typeof(Block(0.0, 0, 0, 0, 0.0))
_ARGUMENTS_TYPE = numba.types.Tuple([_BLOCK_TYPE, numba.float64[::1]])


class Scored(IdlePolicy):
    """Among equal scores, the block that was let go first is evicted first."""

    scorer: int  # the address of a C function, so that this class is compiled only once
    score: Floats  # where that function writes
    by_score: Heap
    history: Table  # by slot
    releases: Row
    prefix_cost: Floats
    block_tokens: int

    @classmethod
    def around(cls, source: str, setup: Setup) -> Self:
        """`source` names the function as `module:name`."""
        slots, queues, scan = queue_parts(setup, queues=1)
        history = new_table(slots.room(), time_s=np.float64, request=np.int64, uses=np.int64)
        return cls(
            slots,
            queues,
            scan,
            *idle_parts(slots),
            scorer=_compiled(source).address,
            score=np.zeros(1),
            by_score=Heap.of(slots.room()),
            history=history,
            releases=new_row(blocks=np.int64),
            prefix_cost=setup.prefix_cost,
            block_tokens=int(setup.trace.block_tokens),
        )

    def on_insert(self, slot: int, now: Moment) -> None:
        self.history[slot].uses = 0
        self.on_hit(slot, now)

    def on_hit(self, slot: int, now: Moment) -> None:
        row = self.history[slot]
        row.time_s, row.request, row.uses = now.time_s, now.request, row.uses + 1

    def on_idle(self, slot: int) -> None:
        row, cost, depth = self.history[slot], self.prefix_cost, self.slots.depth_of(slot)
        cost_ratio = (cost[depth + 1] - cost[depth]) / cost[1]
        block = Block(row.time_s, row.request, row.uses, depth * self.block_tokens, cost_ratio)
        call(self.scorer, 0, (block, self.score))
        self.releases.blocks += 1
        self.by_score.insert(slot, self.score[0], self.releases.blocks)

    def on_pin(self, slot: int) -> None:
        self.by_score.withdraw(slot)

    def on_leave(self, slot: int) -> None:
        self.by_score.withdraw(slot)

    def take_victim(self, now: Moment) -> int:
        victim = self.by_score.lowest()
        if victim != NONE:
            self.by_score.withdraw(victim)
        return victim


@cache
def _compiled(source: str) -> Any:
    try:
        function = EntryPoint("", source, "").load()
        score = numba.njit(numba.float64(_BLOCK_TYPE), error_model="numpy")(function)
    except Exception as error:  # whatever the other package raises
        lines = [line for line in str(error).splitlines() if line.strip()]
        gist = lines[isinstance(error, NumbaError) and len(lines) > 1] if lines else repr(error)
        raise InputError(
            f"the policy {source} can't be compiled: {gist.strip()} It must be a function from a "
            "kvtune.Block to a number, in the Python that numba supports."
        ) from None

    def write_score(_: int, arguments_address: int) -> int:
        block, answer = read(arguments_address, _ARGUMENTS_TYPE)
        answer[0] = score(block)
        return 0

    return numba.cfunc(C_SIGNATURE, _nrt=False)(write_score)
