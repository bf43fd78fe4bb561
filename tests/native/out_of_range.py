"""Kernels that read one past an array's end. The arrays are views, so the memory is there."""

from unittest.mock import patch

import numpy as np

from kvtune.native.jit import kernel
from kvtune.native.pointers import StructList
from kvtune.native.structs import Struct
from kvtune.policies.classic.fifo import CACHED, Fifo
from kvtune.policies.core.block_policy import queue_parts
from kvtune.policies.spec import PolicySpec
from tests.support.driver import Driver
from tests.support.traces import letters, trace_of


class OffByOne(Fifo):
    queue_of: np.ndarray

    @classmethod
    def build(cls, setup):
        return cls(*queue_parts(setup, queues=1), np.full(2, CACHED)[:1])

    def on_insert(self, slot, now):
        self.queues.push(self.queue_of[1], slot)


def in_a_policy():
    trace = trace_of(letters("ABC D"))
    with patch.object(PolicySpec, "build", lambda _, setup: OffByOne.build(setup)):
        driver = Driver(trace, "fifo", 5)
    return driver.use(driver.prompt(0))


class Numbered(Struct):
    number: int


@kernel
def _second_number(items):
    return items.at(1).number


def in_a_struct_list():
    first, addresses = StructList.of([Numbered(3), Numbered(7)])
    return _second_number(StructList(first, addresses[:1]))
