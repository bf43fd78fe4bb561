"""A stand-in for the part of vLLM that calls a DRAM policy: when, in what order and with what."""

from dataclasses import dataclass, field
from enum import Enum
from types import SimpleNamespace

Lookup = Enum("Lookup", ["MISS", "HIT", "HIT_PENDING"])


class CachePolicy:
    def __init__(self, cache_capacity):
        self.cache_capacity = cache_capacity


@dataclass
class Chunk:
    ref_cnt: int = -1
    lease_cnt: int = 0


@dataclass
class Request:
    req_id: str
    num_prompt_tokens: int | None = None
    output_tokens: int = 0
    positions: dict = field(default_factory=dict)
    shown: dict = field(default_factory=dict)

    @property
    def num_tokens(self):
        return self.num_prompt_tokens and self.num_prompt_tokens + self.output_tokens

    def set_offload_key_position(self, key, end_token):
        self.positions[key] = end_token

    def get_offload_key_position(self, key):
        return self.positions.get(key)


class Manager:
    def __init__(self, policy, capacity):
        self._policy, self._capacity, self._chunks = policy, capacity, {}
        self._pinned = 0

    def on_new_request(self, request):
        pass

    def get_stats(self):
        pass

    def lookup(self, key, request):
        chunk = self._policy.get(key)
        assert chunk is self._chunks.get(key)
        if chunk is None:
            return Lookup.MISS
        return Lookup.HIT if chunk.ref_cnt >= 0 else Lookup.HIT_PENDING

    def prepare_load(self, keys, request):
        for key in keys:
            if not self._chunks[key].ref_cnt:
                self._policy.mark_non_evictable(key)
                self._pinned += 1
            self._chunks[key].ref_cnt += 1
        self._show(keys, request)

    def complete_load(self, keys, request):
        for key in keys:
            self._chunks[key].ref_cnt -= 1
            if not self._chunks[key].ref_cnt:
                self._policy.mark_evictable(key)
                self._pinned -= 1

    def prepare_store(self, keys, request, trigger=None):
        """Store as many leading keys as can fit. Keys that others are writing aren't shown."""
        held = {key: self._chunks[key].ref_cnt for key in keys if key in self._chunks}
        self._show([key for key in keys if held.get(key, 0) >= 0], request)
        room = self._capacity - self._pinned - list(held.values()).count(0)
        new = [key for key in keys if key not in held][:room]
        shortfall = len(self._chunks) + len(new) - self._capacity
        victims = self._policy.evict(shortfall, set(keys)) if shortfall > 0 else []
        assert len(victims) == max(shortfall, 0)
        for key, chunk in victims:
            assert self._chunks.pop(key) is chunk
        for key in new:
            self._chunks[key] = Chunk()
            self._policy.insert(key, self._chunks[key], request)
        self._pinned += len(new)
        return SimpleNamespace(keys_to_store=new, evicted_keys=[key for key, _ in victims])

    def complete_store(self, keys, request, trigger=None, success=True):
        for key in keys:
            if success:
                self._chunks[key].ref_cnt = 0
                self._policy.mark_evictable(key)
            else:
                del self._chunks[key]
                self._policy.remove(key)
        self._pinned -= len(keys)

    def on_request_finished(self, request):
        groups = {}
        for key in sorted(request.shown, key=lambda key: request.positions.get(key, 0)):
            groups.setdefault(key[-4:], []).append(key)
        self._policy.on_request_finished([groups[g] for g in sorted(groups)], set(), set(), request)

    def reset_cache(self):
        self._policy.clear()
        self._chunks, self._pinned = {}, 0

    def _show(self, keys, request):
        fresh = [key for key in keys if key not in request.shown]
        request.shown.update(dict.fromkeys(fresh))
        if fresh:
            self._policy.on_request_access(fresh, request)
