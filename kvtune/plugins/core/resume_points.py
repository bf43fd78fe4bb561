"""The windows and states of a hybrid model that later turns have passed over."""

import heapq
from collections import deque
from collections.abc import Iterator, Sequence

from kvtune.plugins.core.forecaster import Reuse


class ResumePoints:
    """A conversation keeps all its blocks in use, so such a point leaves when LRU would drop it."""

    def __init__(self, capacity_slots: int, slots_per_token: float, slots_per_block: int) -> None:
        self._capacity_slots = capacity_slots
        self._slots_per_token, self._slots_per_block = slots_per_token, slots_per_block
        # By block hash, the latest request when it was last let go.
        self._current: dict[bytes, int] = {}
        self._passed: dict[bytes, int] = {}
        self._passed_by_age: list[tuple[int, bytes]] = []
        # The tokens that LRU would hold, by the request that used them last.
        self._lru_tokens: deque[int] = deque()
        self._lru_first_request = self._lru_total_tokens = 0

    def note_release(self, block_hash: bytes) -> None:
        self._passed.pop(block_hash, None)
        self._current[block_hash] = self._lru_first_request + len(self._lru_tokens) - 1

    def discard(self, block_hash: bytes) -> None:
        self._current.pop(block_hash, None)
        self._passed.pop(block_hash, None)

    def note_request(self, hashes: Sequence[bytes], reuses: Sequence[Reuse], tokens: int) -> None:
        for block_hash in self._current.keys() & hashes:
            self._passed[block_hash] = request = self._current.pop(block_hash)
            heapq.heappush(self._passed_by_age, (request, block_hash))
        for reuse in reuses:
            if (index := reuse.previous - self._lru_first_request) >= 0:
                moved_tokens = min(reuse.tokens, self._lru_tokens[index])
                self._lru_tokens[index] -= moved_tokens
                self._lru_total_tokens -= moved_tokens
        self._lru_tokens.append(tokens)
        self._lru_total_tokens += tokens

    def take_stale(self, oldest_request: int) -> Iterator[bytes]:
        """`oldest_request` bounds what is kept while the cache has room."""
        point_slots = (len(self._current) + len(self._passed)) * self._slots_per_block
        room_tokens = (self._capacity_slots - point_slots) / self._slots_per_token
        while len(self._lru_tokens) > 1 and (
            self._lru_total_tokens > room_tokens or self._lru_first_request < oldest_request
        ):
            self._lru_total_tokens -= self._lru_tokens.popleft()
            self._lru_first_request += 1
        while self._passed_by_age and self._passed_by_age[0][0] < self._lru_first_request:
            request, block_hash = heapq.heappop(self._passed_by_age)
            if self._passed.get(block_hash) == request:
                del self._passed[block_hash]
                yield block_hash
