"""What only an oracle may know: when each run is needed next."""

from typing import Self

import numpy as np

from kvtune.native.jit import kernel
from kvtune.native.structs import Struct
from kvtune.traces.trace import Trace
from kvtune.traces.tree import NO_RUN, Int32s, Int64s, Tree


class Future(Struct):
    tree: Tree
    last_run: Int32s
    first_visit: Int64s  # by request; its visits go from its last run up to the root
    request_after_visit: Int32s
    next_request: Int32s  # by run; `len(trace)` means never reused

    @classmethod
    def of(cls, trace: Trace) -> Self:
        runs = len(trace.tree.parent)
        path_runs = np.append(trace.tree.path_runs, 0)  # the spare entry is NO_RUN's
        first_visit = np.concatenate([[0], np.cumsum(path_runs[trace.last_run])])
        visits = np.empty(first_visit[-1], np.int32)
        next_request = np.full(runs, len(trace), np.int32)
        future = cls(trace.tree, trace.last_run, first_visit, visits, next_request)
        _find_next_requests(future)
        return future

    def advance_past(self, request: int) -> None:
        """Move `next_request` past `request`."""
        run, visit = self.last_run[request], self.first_visit[request]
        while run != NO_RUN:
            self.next_request[run] = self.request_after_visit[visit]
            run, visit = self.tree.parent[run], visit + 1


@kernel
def _find_next_requests(future: Future) -> None:
    for request in range(len(future.last_run) - 1, -1, -1):
        run, visit = future.last_run[request], future.first_visit[request]
        while run != NO_RUN:
            future.request_after_visit[visit] = future.next_request[run]
            future.next_request[run] = request
            run, visit = future.tree.parent[run], visit + 1
