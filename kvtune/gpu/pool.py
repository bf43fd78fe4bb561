"""The pool of pages on the device."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kvtune.gpu.pages import NO_TAG, Pages
from kvtune.gpu.shape import Shape
from kvtune.traces.tree import Int64s

NO_PAGE = -1
ALL_NAN = -1  # all bits set, in every float format


class PagePool:
    """Cached pages, plus room for those of one running request. It keeps its own directory."""

    def __init__(self, shape: Shape, pages: int, blocks: int, device: torch.device) -> None:
        self.pages = Pages.empty(shape, pages + 1, device)
        self.void_page = pages  # stands for KV that was dropped: reading it spoils the output
        self.pages.rows.view(torch.int64)[self.void_page] = ALL_NAN
        self.device = device
        self.page_of = np.full(blocks, NO_PAGE, np.int32)
        self._free: list[int] = []

    def clear(self) -> None:
        self.page_of.fill(NO_PAGE)
        self.pages.tags.fill_(NO_TAG)
        # A server that has run for a while has its free pages in no order.
        self._free = np.random.default_rng(0).permutation(self.void_page).tolist()

    @property
    def used_pages(self) -> int:
        return self.void_page - len(self._free)

    def holds(self, blocks: Int64s) -> NDArray[np.bool_]:
        return np.not_equal(self.page_of[blocks], NO_PAGE)

    def allocate(self, count: int) -> Int64s:
        return np.array([self._free.pop() for _ in range(count)], np.int64)

    def free(self, pages: Int64s) -> None:
        self.pages.tags[self.indexes(pages)] = NO_TAG
        self._free += pages.tolist()

    def drop(self, blocks: Int64s) -> None:
        self.free(self.page_of[blocks].astype(np.int64))
        self.page_of[blocks] = NO_PAGE

    def indexes(self, numbers: NDArray[np.integer]) -> Tensor:
        return torch.as_tensor(numbers, dtype=torch.int64, device=self.device)
