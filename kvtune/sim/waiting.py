"""The requests that wait for a replica, in the order in which it will admit them."""

from typing import Self

import numpy as np

from kvtune.cache.pool import Pool
from kvtune.engines.engine import Batching
from kvtune.engines.sglang.batching import LONGEST_PREFIX_FIRST
from kvtune.engines.vllm.batching import cache_aware_admission
from kvtune.native.structs import Row, Struct, Table, new_row
from kvtune.policies.core.interface import NONE
from kvtune.records.choices import SchedulePolicy
from kvtune.traces.tree import Int64s


class WaitingQueue(Struct):
    """A list linked through the requests' rows."""

    requests: Table
    ends: Row
    sorted_requests: Int64s  # room for the window that is sorted by hits; usually empty
    sorted_hits: Int64s
    sorts_from_pages: int  # that running requests hold
    sorts_up_to: int  # waiting requests
    sorts_by_tiers: int

    @classmethod
    def of(cls, requests: Table, batching: Batching, pool_pages: int) -> Self:
        sorting = cache_aware_admission(batching.cache_aware_admission_window)
        if batching.schedule_policy is SchedulePolicy.LPM:
            sorting = LONGEST_PREFIX_FIRST
        window = min(sorting.window, len(requests))
        return cls(
            requests,
            new_row(first=np.int64, last=np.int64, length=np.int64),
            np.zeros(window, np.int64),
            np.zeros(window, np.int64),
            int(sorting.least_usage * pool_pages),
            sorting.most_waiting,
            sorting.tiers,
        )

    def length(self) -> int:
        return int(self.ends.length)

    def first(self) -> int:
        return int(self.ends.first)

    def first_came_by(self, step: int) -> bool:
        return bool(self.length() and self.requests[self.first()].arrival_step <= step)

    def push_back(self, request: int) -> None:
        ends, self.requests[request].next_waiting = self.ends, NONE
        if ends.length:
            self.requests[ends.last].next_waiting = request
        else:
            ends.first = request
        ends.last, ends.length = request, ends.length + 1

    def push_front(self, request: int) -> None:
        ends = self.ends
        self.requests[request].next_waiting = ends.first if ends.length else NONE
        ends.last = ends.last if ends.length else request
        ends.first, ends.length = request, ends.length + 1

    def pop_front(self) -> int:
        request = self.first()
        self.ends.first, self.ends.length = self.requests[request].next_waiting, self.length() - 1
        return request

    def can_sort(self) -> bool:
        return len(self.sorted_requests) > 0

    def sort_by_hits(self, pool: Pool, seen_step: int) -> None:
        """Sort those that came by `seen_step`, stably. Preempted requests stay at the front."""
        if self.length() > self.sorts_up_to or pool.used_pages() < self.sorts_from_pages:
            return
        requests, hits, tiers = self.sorted_requests, self.sorted_hits, pool.hierarchy.tiers
        count = 0
        while count < len(requests) and self.first_came_by(seen_step):
            request, place, count = self.pop_front(), count, count + 1
            row, hit_blocks = self.requests[request], 0
            pool.look_up(row, request)
            for level in range(min(self.sorts_by_tiers, tiers.length())):
                hit_blocks += tiers.at(level).served.size.blocks
            hit_blocks = 2**62 if row.was_admitted else hit_blocks
            while place and hits[place - 1] < hit_blocks:
                requests[place], hits[place] = requests[place - 1], hits[place - 1]
                place -= 1
            requests[place], hits[place] = request, hit_blocks
        for place in range(count - 1, -1, -1):
            self.push_front(requests[place])
