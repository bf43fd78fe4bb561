"""vLLM 0.35.0's `CachePolicy` interface, implemented without importing vLLM."""

from collections.abc import Callable, Collection, Iterable, Sequence

from kvtune.plugins.vllm.chunk_tree import ChunkTree
from kvtune.plugins.vllm.entry import NO_ROW, RUNNING, Chunk, Entry, Request
from kvtune.plugins.vllm.forecaster import Forecaster

_GROUP_BYTES = 4  # a key is a block hash, then the number of its KV group
_ASSUMED_CHUNK_TOKENS = 64  # only for keys that come without a position


class ChunkPolicy:
    """Evicts the leaf that is expected to save least per chunk and second held.

    A request is forecast when it finishes. Until then its chunks go only as a last resort.
    """

    def __init__(
        self, capacity_chunks: int, doubling_tokens: float, clock: Callable[[], float]
    ) -> None:
        self._capacity_chunks, self._doubling_tokens = capacity_chunks, doubling_tokens
        self._clock = clock
        self.clear()

    def clear(self) -> None:
        self._tree = ChunkTree(self._capacity_chunks)
        self._forecaster = Forecaster(self._capacity_chunks, self._doubling_tokens)
        # By request: how many had finished when it began, and the keys that it has used.
        self._running: dict[str, tuple[int, list[bytes]]] = {}

    def get(self, key: bytes) -> Chunk | None:
        entry = self._tree.entries.get(key)
        return entry.chunk if entry else None

    def insert(self, key: bytes, chunk: Chunk, req_context: Request) -> None:
        used = self._keys_used_by(req_context)
        used.append(key)
        end_token = req_context.get_offload_key_position(key) or len(used) * _ASSUMED_CHUNK_TOKENS
        self._tree.add(Entry(key, chunk, end_token, chunk.ref_cnt != 0, chunk.lease_cnt > 0))

    def remove(self, key: bytes) -> None:
        self._tree.update_leaf_row(self._tree.drop(self._tree.entries[key]))

    def mark_evictable(self, key: bytes) -> None:
        self._tree.set_pinned(self._tree.entries[key], False)

    def mark_non_evictable(self, key: bytes) -> None:
        self._tree.set_pinned(self._tree.entries[key], True)

    def on_retention_changed(self, key: bytes, retained: bool) -> None:
        if entry := self._tree.entries.get(key):
            entry.is_leased = retained
            self._tree.update_leaf_row(entry)

    def on_request_access(self, keys: Iterable[bytes], req_context: Request) -> None:
        used, entries = self._keys_used_by(req_context), self._tree.entries
        for key in keys:
            if entry := entries.get(key):
                used.append(key)
                entry.last_user = RUNNING
                if entry.row != NO_ROW:
                    self._tree.leaves.discard(entry)

    def on_request_finished(
        self,
        key_groups: Sequence[Sequence[bytes]],
        insertion_only_keys: set[bytes],
        reused_keys: set[bytes],
        req_context: Request,
    ) -> None:
        self._running.pop(req_context.req_id, None)
        prompt: dict[int, int] = {}  # groups share their hashes, so together they show the most
        for keys in key_groups:
            for end_token, key in self._assign_to_request(keys, req_context):
                prompt[end_token] = hash(key[:-_GROUP_BYTES])
        input_tokens = req_context.num_prompt_tokens or max(prompt, default=0)
        output_tokens = (req_context.num_tokens or input_tokens) - input_tokens
        for request in self._forecaster.observe(
            dict(sorted(prompt.items())), input_tokens, output_tokens, self._clock()
        ):
            self._tree.leaves.expire(request)
        self._give_up_on_unfinished()

    def evict(self, n: int, protected: Collection[bytes]) -> list[tuple[bytes, Chunk]] | None:
        if n <= 0:
            return []
        if not self._tree.can_free(n, protected):
            return None
        victims = self._tree.evict(n, protected, self._forecaster, self._clock())
        return [(entry.key, entry.chunk) for entry in victims]

    def _keys_used_by(self, request: Request) -> list[bytes]:
        if request.req_id not in self._running:
            self._running[request.req_id] = (self._forecaster.requests, [])
        return self._running[request.req_id][1]

    def _assign_to_request(
        self, keys: Sequence[bytes], request: Request
    ) -> list[tuple[int, bytes]]:
        """Make the request the last user of a group's keys, and list them with where they end."""
        entries, position_of = self._tree.entries, request.get_offload_key_position
        used, path = [], []
        for count, key in enumerate(keys, 1):
            if entry := entries.get(key):
                path.append(entry)
                used.append((entry.end_token, key))
            else:
                used.append((position_of(key) or count * _ASSUMED_CHUNK_TOKENS, key))
        hidden = self._tree.assign_to_request(path, self._forecaster.requests) if path else []
        return used + [(entry.end_token, entry.key) for entry in hidden]

    def _give_up_on_unfinished(self) -> None:
        """Free the chunks of a request whose end was never reported."""
        while self._running:
            request_id, (began, keys) = next(iter(self._running.items()))
            if began >= self._forecaster.oldest_request:
                return
            del self._running[request_id]
            for key in keys:
                if (entry := self._tree.entries.get(key)) and entry.last_user == RUNNING:
                    entry.last_user = began
                    self._tree.update_leaf_row(entry)
