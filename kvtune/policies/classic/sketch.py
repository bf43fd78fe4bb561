"""TinyLFU's estimate of how often a block was used lately, in memory that follows the capacity."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from kvtune.native.structs import Row, Struct, new_array, new_row
from kvtune.policies.core.slots import PAGE_BITS, PAGE_BLOCKS

MOST_USES = 15
_ROWS = 4
_COUNTERS_PER_BLOCK = 4  # in each row, at least
_FEWEST_LINE_BITS = 4
_LINE_MASK = (1 << 32) - 1
# Odd, so that multiplying by one shuffles the pages, and below 2**32, so that nothing overflows.
_MULTIPLIERS = (0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35, 0x27D4EB2F)


class Sketch(Struct):
    """A count-min sketch with minimal increments, whose counts halve after each sample of uses.

    What is hashed is a block's page, to a line of counters in each row. So neighbours never
    collide, and are counted together.
    """

    counters: NDArray[np.uint8]
    line_bits: int  # a row has 2**line_bits lines
    sample_uses: int
    totals: Row

    @classmethod
    def of(cls, blocks: int, sample_uses: int) -> Self:
        lines = blocks * _COUNTERS_PER_BLOCK // PAGE_BLOCKS
        line_bits = max(lines.bit_length(), _FEWEST_LINE_BITS)
        counters = new_array(_ROWS * PAGE_BLOCKS << line_bits, np.uint8)
        return cls(counters, line_bits, sample_uses, new_row(uses=np.int64))

    def uses_of(self, block: int) -> int:
        uses = MOST_USES
        for row in range(_ROWS):
            uses = min(uses, self.counters[self.place_of(block, row)])
        return uses

    def add(self, first_block: int, blocks: int) -> None:
        """Count a use of each of some consecutive blocks of one page."""
        a, b = self.place_of(first_block, 0), self.place_of(first_block, 1)
        c, d = self.place_of(first_block, 2), self.place_of(first_block, 3)
        first, second = self.counters[a : a + blocks], self.counters[b : b + blocks]
        third, fourth = self.counters[c : c + blocks], self.counters[d : d + blocks]
        for i in range(blocks):
            uses = min(first[i], second[i], third[i], fourth[i], MOST_USES - 1) + 1
            first[i], second[i] = max(first[i], uses), max(second[i], uses)
            third[i], fourth[i] = max(third[i], uses), max(fourth[i], uses)
        self.totals.uses += blocks

    def age_if_due(self) -> None:
        if self.totals.uses >= self.sample_uses:
            self.totals.uses >>= 1
            counters = self.counters
            for place in range(len(counters)):
                counters[place] >>= 1

    def place_of(self, block: int, row: int) -> int:
        shuffled = (block >> PAGE_BITS) * _MULTIPLIERS[row] & _LINE_MASK
        line = row << self.line_bits | shuffled >> (32 - self.line_bits)
        return line << PAGE_BITS | block & (PAGE_BLOCKS - 1)
