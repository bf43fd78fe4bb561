"""Row numbers for tables whose rows come and go."""

from typing import Self

import numpy as np

from kvtune.native.structs import Row, Struct, new_array, new_row
from kvtune.traces.tree import Int32s


class FreeList(Struct):
    """Hands out numbers, returned ones first, so that a table's spare rows are never touched."""

    returned: Int32s
    totals: Row

    @classmethod
    def of(cls, rows: int) -> Self:
        return cls(new_array(rows, np.int32), new_row(returned=np.int64, issued=np.int64))

    def take(self) -> int:
        totals = self.totals
        if totals.returned:
            totals.returned -= 1
            return int(self.returned[totals.returned])
        totals.issued += 1
        return int(totals.issued - 1)

    def give_back(self, number: int) -> None:
        self.returned[self.totals.returned] = number
        self.totals.returned += 1
