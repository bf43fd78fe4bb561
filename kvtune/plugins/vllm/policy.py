"""vLLM 0.35.0's `CachePolicy` interface for DRAM, implemented without importing vLLM."""

from collections.abc import Collection, Iterable
from itertools import takewhile
from typing import Any, NamedTuple, Protocol

from kvtune.plugins.core.evictor import Evictor, KvGroup, Layout
from kvtune.plugins.core.hash_tree import Run
from kvtune.plugins.vllm.layout import layout_of
from kvtune.plugins.vllm.requests import observe

_NO_LAYOUT = Layout(1, (KvGroup(b"", 1, False),))  # until the first request shows the model's


class Chunk(Protocol):
    ref_cnt: int  # -1 while it is being written
    lease_cnt: int


class _Observed(NamedTuple):
    """Kept in a request's context."""

    number: int
    request: Any  # vLLM's, whose hashes and output grow as it decodes


class ChunkPolicy:
    """The interface shows a few keys at a time, so prompts are read from the connector."""

    def __init__(self, capacity_chunks: int, doubling_tokens: float) -> None:
        self._capacity_chunks, self._doubling_tokens = capacity_chunks, doubling_tokens
        self._chunks: dict[bytes, Chunk] = {}
        self._leased: dict[bytes, Chunk] = {}  # of those that aren't pinned
        self._strays: set[bytes] = set()  # in no branch, such as those fetched for a peer
        self._layout = _NO_LAYOUT
        self._evictor = self._new_evictor()
        self._context: Any = None  # of the request that is storing
        self._branch: Run | None = None  # where its prompt ends

    def clear(self) -> None:
        """What has been learnt about the traffic stays."""
        for held in (self._chunks, self._leased, self._strays):
            held.clear()
        self._evictor.clear()
        self._context = self._branch = None
        self._evictor.note_all_started()  # vLLM won't report the ends of those that it knew

    def get(self, key: bytes) -> Chunk | None:
        return self._chunks.get(key)

    def insert(self, key: bytes, chunk: Chunk, req_context: Any) -> None:
        if req_context is not self._context:
            self._turn_to(req_context)
        if self._branch is None:
            self._strays.add(key)
        self._chunks[key] = chunk
        if not chunk.ref_cnt:
            self.mark_evictable(key)

    def remove(self, key: bytes) -> None:
        self.mark_non_evictable(key)
        del self._chunks[key]
        self._strays.discard(key)
        self._evictor.note_gone(key)

    def mark_evictable(self, key: bytes) -> None:
        chunk = self._chunks[key]
        if chunk.lease_cnt:
            self._leased[key] = chunk
        elif key in self._strays:
            self._evictor.condemn(key, chunk)
        else:
            self._evictor.offer(key, chunk)

    def mark_non_evictable(self, key: bytes) -> None:
        if self._evictor.withdraw(key) is None:
            self._leased.pop(key, None)

    def on_retention_changed(self, key: bytes, retained: bool) -> None:
        if key in self._evictor.condemned:
            self._strays.add(key)  # the tree has let go of it
        if not self._chunks[key].ref_cnt:
            self.mark_non_evictable(key)
            self.mark_evictable(key)

    def on_request_access(self, keys: Iterable[bytes], req_context: Any) -> None:
        self._turn_to(req_context)
        if self._branch:
            keys = list(keys)
            self._strays.difference_update(keys)
            for key in self._evictor.condemned.keys() & keys:
                self._evictor.offer(key, self._evictor.condemned.pop(key))

    def on_request_finished(
        self, key_groups: object, insertion_only_keys: object, reused_keys: object, req_context: Any
    ) -> None:
        self._context = self._branch = None
        if observed := self._observed(req_context):
            self._evictor.note_finish(observed.number, observed.request.num_output_tokens)

    def evict(self, n: int, protected: Collection[bytes]) -> list[tuple[bytes, Chunk]] | None:
        evictor, leased = self._evictor, self._leased
        kept = [key for key in self._chunks.keys() & protected if not self._chunks[key].ref_cnt]
        if len(evictor.idle) + len(evictor.condemned) + len(leased) - len(kept) < n:
            return None
        for key in kept:
            self.mark_non_evictable(key)
        victims = evictor.take(n, spared=self._branch)
        victims += [leased.popitem() for _ in range(n - len(victims))]
        for key in kept:
            self.mark_evictable(key)
        for key, _ in victims:
            del self._chunks[key]
            self._strays.discard(key)
            evictor.note_gone(key)
        return victims

    def _turn_to(self, context: Any) -> None:
        self._context, self._branch = context, None
        if observed := self._observed(context):
            self._branch = self._evictor.hold(observed.request.block_hashes, observed.number)

    def _observed(self, context: Any) -> _Observed | None:
        if connector := getattr(context, "_scheduler", None):
            self._observe_arrivals(connector)
        observed: _Observed | None = context.get_state(_Observed)
        return observed

    def _observe_arrivals(self, connector: Any) -> None:
        """A policy isn't told of them. But catching up before it next decides is as good."""
        if self._layout is _NO_LAYOUT:
            self._adopt_layout(connector.config.kv_group_configs)
        latest_first = reversed(connector._req_status.values())
        unseen = takewhile(lambda s: not s.req_context.get_state(_Observed), latest_first)
        for status in reversed(list(unseen)):
            status.req_context.set_state(_Observed(observe(self._evictor, status.req), status.req))

    def _adopt_layout(self, groups: Any) -> None:
        block_tokens = groups[0].tokens_per_chunk // groups[0].hashes_per_chunk
        described = {g.group_idx: (g.tokens_per_chunk, g.manager_config) for g in groups}
        self._layout, strays = layout_of(block_tokens, described), self._evictor.condemned
        self._evictor = self._new_evictor()
        self._evictor.condemned.update(strays)

    def _new_evictor(self) -> Evictor[Chunk]:
        return Evictor(self._capacity_chunks, self._layout, self._doubling_tokens, self.get)
