"""Stand-ins for the parts of vLLM that call the plug-ins: when, in what order and with what."""

from dataclasses import dataclass, field
from types import SimpleNamespace

from kvtune.plugins.core.evictor import Evictor
from kvtune.plugins.vllm.free_queue import FreeQueue
from kvtune.plugins.vllm.layout import layout_of
from kvtune.plugins.vllm.policy import ChunkPolicy

BLOCK_TOKENS = 64
FULL, WINDOWED = (
    SimpleNamespace(manager_cls=type(name, (), {}))
    for name in ("FullAttentionManager", "SlidingWindowManager")
)


class CachePolicy:
    def __init__(self, cache_capacity):
        self.cache_capacity = cache_capacity


def key_of(block_hash, group=0):
    return block_hash + group.to_bytes(4)


def request_of(hashes, time_s, input_tokens, output_tokens, extra_args):
    return SimpleNamespace(
        block_hashes=hashes,
        arrival_time=time_s,
        num_prompt_tokens=input_tokens or len(hashes) * BLOCK_TOKENS,
        num_output_tokens=output_tokens,
        sampling_params=SimpleNamespace(extra_args=extra_args),
    )


@dataclass
class Chunk:
    ref_cnt: int = -1
    lease_cnt: int = 0


@dataclass
class Context:
    _scheduler: object = None
    states: dict = field(default_factory=dict)

    def set_state(self, state):
        self.states[type(state)] = state

    def get_state(self, kind):
        return self.states.get(kind)


class Dram:
    """The offloading connector and its manager."""

    def __init__(self, capacity, doubling_tokens, groups=(FULL,)):
        self.policy, self.capacity = ChunkPolicy(capacity, doubling_tokens), capacity
        self.chunks, self.pinned, self._req_status = {}, 0, {}
        sizes = {"tokens_per_chunk": BLOCK_TOKENS, "hashes_per_chunk": 1}
        configs = [
            SimpleNamespace(group_idx=number, manager_config=group, **sizes)
            for number, group in enumerate(groups)
        ]
        self.config = SimpleNamespace(kv_group_configs=configs)

    def arrive(self, hashes, time_s, input_tokens=None, output_tokens=0, extra_args=None):
        request = request_of(hashes, time_s, input_tokens, output_tokens, extra_args)
        context = Context(self)
        self._req_status[id(context)] = SimpleNamespace(req=request, req_context=context)
        return context

    def finish(self, context):
        self.policy.on_request_finished((), set(), set(), context)
        del self._req_status[id(context)]

    def is_ready(self, key):
        assert self.policy.get(key) is self.chunks.get(key)
        return key in self.chunks and self.chunks[key].ref_cnt >= 0

    def prepare_load(self, keys, context):
        for key in keys:
            if not self.chunks[key].ref_cnt:
                self.policy.mark_non_evictable(key)
                self.pinned += 1
            self.chunks[key].ref_cnt += 1
        if keys:
            self.policy.on_request_access(keys, context)

    def complete_load(self, keys):
        for key in keys:
            self.chunks[key].ref_cnt -= 1
            if not self.chunks[key].ref_cnt:
                self.policy.mark_evictable(key)
                self.pinned -= 1

    def prepare_store(self, keys, context):
        """Begin to write as many leading keys as can fit. Return them, and the victims."""
        held = {key: self.chunks[key].ref_cnt for key in keys if key in self.chunks}
        if shown := [key for key in keys if held.get(key, 0) >= 0]:
            self.policy.on_request_access(shown, context)
        room = self.capacity - self.pinned - list(held.values()).count(0)
        new = [key for key in keys if key not in held][:room]
        victims = self.evict(len(self.chunks) + len(new) - self.capacity, keys)
        for key in new:
            self.chunks[key] = Chunk()
            self.policy.insert(key, self.chunks[key], context)
        self.pinned += len(new)
        return new, victims

    def evict(self, count, protected=()):
        victims = self.policy.evict(count, set(protected)) if count > 0 else []
        assert len(victims) == max(count, 0)
        for key, chunk in victims:
            assert self.chunks.pop(key) is chunk
            assert not chunk.ref_cnt
            assert key not in protected
        return victims

    def complete_store(self, keys, success=True):
        for key in keys:
            if success:
                self.chunks[key].ref_cnt = 0
                self.policy.mark_evictable(key)
            else:
                del self.chunks[key]
                self.policy.remove(key)
        self.pinned -= len(keys)

    def set_leased(self, key, is_leased):
        self.chunks[key].lease_cnt = int(is_leased)
        self.policy.on_retention_changed(key, is_leased)

    def reset(self):
        self.policy.clear()
        self.chunks, self.pinned = {}, 0

    def serve(
        self, hashes, time_s, input_tokens=None, output_tokens=0, hbm_blocks=0, extra_args=None
    ):
        """One whole request, in every group. Return how many blocks it loaded."""
        context = self.arrive(hashes, time_s, input_tokens, output_tokens, extra_args)
        groups = self.config.kv_group_configs
        keys = [key_of(block_hash, group.group_idx) for block_hash in hashes for group in groups]
        start = end = hbm_blocks * len(groups)
        while end < len(keys) and self.is_ready(keys[end]):
            end += 1
        end -= end % len(groups)
        self.prepare_load(keys[start:end], context)
        self.complete_load(keys[start:end])
        self.complete_store(self.prepare_store(keys[end:] if end > start else keys, context)[0])
        self.finish(context)
        return (end - start) // len(groups)


@dataclass(eq=False)
class Block:
    block_id: int
    block_hash: bytes | None = None
    prev_free_block: object = None


class Hbm:
    """The block pool of a dense model, for one request at a time."""

    def __init__(self, capacity, doubling_tokens):
        self.cached = {}
        layout = layout_of(BLOCK_TOKENS, {0: (BLOCK_TOKENS, FULL)})
        self.evictor = Evictor(capacity, layout, doubling_tokens, self.cached.get)
        self.queue = FreeQueue(map(Block, range(capacity)), self.evictor)

    def serve(self, hashes, time_s, input_tokens, output_tokens=0):
        """`hashes` go on into the answer. Return how many blocks it hit."""
        request = self.evictor.observe(hashes, input_tokens, time_s)
        keys, blocks = [key_of(block_hash) for block_hash in hashes], []
        for key in keys[: (input_tokens - 1) // BLOCK_TOKENS]:
            if key not in self.cached:
                break
            blocks.append(self.cached[key])
            self.queue.remove(blocks[-1])
        hits = len(blocks)
        for block in self.queue.popleft_n(len(keys) + 1 - hits):  # the last is never filled
            if self.cached.get(block.block_hash) is block:
                del self.cached[block.block_hash]
            block.block_hash = keys[len(blocks)] if len(blocks) < len(keys) else None
            if block.block_hash:
                self.cached.setdefault(block.block_hash, block)
            blocks.append(block)
        self.queue.append_n(blocks[::-1])
        self.evictor.hold(hashes, request)
        self.evictor.note_finish(request, output_tokens)
        return hits
