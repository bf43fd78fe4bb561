import gc
import weakref
from typing import NamedTuple

import numba
import numpy as np
import pytest
from numba.core.datamodel import default_manager, models

from kvtune.native.pointers import StructList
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
            tallies.at(index).add(0)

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


class Limits(NamedTuple):
    is_set: bool
    narrow: np.int32
    share: np.float32


class EveryKind(Struct):
    limits: Limits
    tally: Tally
    grid: np.ndarray
    negative: int
    ratio: float


def test_a_kernel_reads_every_kind_of_field():
    @numba.njit(_nrt=False)
    def fields(every):
        every.tally.add(1)
        return every.limits, every.grid[1, 1], every.grid.shape, every.negative, every.ratio

    tally = Tally(new_row(value=np.int64), np.array([1, 10]))
    every_third_column = np.arange(18, dtype=np.int16).reshape(2, 9)[:, ::3]
    limits = Limits(True, np.int32(-7), np.float32(0.25))
    every = EveryKind(limits, tally, every_third_column, -(2**62), -1.5)
    assert fields(every) == ((True, -7, 0.25), 12, (2, 3), -(2**62), -1.5)
    assert tally.totals.value == 10


def test_a_list_refuses_items_that_a_kernel_would_misread():
    row = new_row(value=np.int64)
    with pytest.raises(TypeError, match="same types"):
        StructList.of([Tally(row, np.array([1])), Tally(row, np.array([1.0]))])


class Foreign(NamedTuple):
    count_of: int
    weight: float

    def total(self):
        return self.count_of * self.weight


def test_other_named_tuples_stay_as_numba_has_them():
    made_in_a_kernel = numba.njit(lambda: Foreign(2, 0.5))
    assert made_in_a_kernel() == (2, 0.5)
    (signature,) = made_in_a_kernel.nopython_signatures
    for found in (numba.typeof(Foreign(2, 0.5)), signature.return_type):
        assert type(found) is numba.types.NamedTuple
        assert type(default_manager[found]) is models.TupleModel
    with pytest.raises(numba.TypingError, match="Unknown attribute 'total'"):
        numba.njit(lambda foreign: foreign.total())(Foreign(2, 0.5))
