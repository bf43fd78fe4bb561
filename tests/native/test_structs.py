import gc
import weakref

import numba
import numpy as np

from kvtune.native.pointers import StructList, item_at
from kvtune.native.structs import Row, Struct, new_row, new_table


class Tally(Struct):
    totals: Row
    weights: np.ndarray

    def step(self):
        return 1

    def add(self, index):
        self.totals.value += self.step() * self.weights[index]


class ScaledTally(Tally):
    scale: int

    def step(self):
        return self.scale


def add_twice(tally):
    tally.add(0)
    tally.add(1)


def test_fields_are_inherited_and_overrides_hold_inside_kernels():
    for run in (add_twice, numba.njit(add_twice)):
        plain = Tally(new_row(value=np.int64), np.array([1, 10]))
        scaled = ScaledTally(new_row(value=np.int64), np.array([1, 10]), scale=3)
        run(plain)
        run(scaled)
        assert (plain.totals.value, scaled.totals.value) == (11, 33)


def test_a_list_reaches_each_struct_and_keeps_its_arrays_alive():
    @numba.njit(_nrt=False)
    def add_to_each(tallies):
        for index in range(tallies.length()):
            item_at(tallies, index).add(0)

    rows = [new_row(value=np.int64) for _ in range(3)]
    items = [ScaledTally(row, np.array([10 + n]), n + 1) for n, row in enumerate(rows)]
    tallies, last_weights = StructList.of(items), weakref.ref(items[-1].weights)
    del items
    gc.collect()
    assert last_weights() is not None
    add_to_each(tallies)
    assert [row.value for row in rows] == [10, 22, 36]


def test_a_table_starts_zeroed_and_its_rows_are_references():
    table = new_table(2, count=np.int32, weight=np.float64)
    row = table[1]
    row.weight = 0.5
    assert table.tolist() == [(0, 0.0), (0, 0.5)]
