"""Chooses which idle slots an engine gives up, for a pool of any tier."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from kvtune.estimator.plugin_rules import generation_tokens
from kvtune.plugins.core.forecaster import Forecaster, Reuse
from kvtune.plugins.core.hash_tree import NOBODY, HashTree, Run
from kvtune.plugins.core.leaf_queue import LeafQueue
from kvtune.plugins.core.resume_points import ResumePoints

Slot = TypeVar("Slot")

_FORGOTTEN_RUNS_PER_REQUEST = 16  # more than a request adds, and few enough not to stall a step


class KvGroup(NamedTuple):
    key_suffix: bytes  # a slot's key is a block's hash and then this; all have the same length
    slot_tokens: int
    is_sparse: bool  # it is cached only at resume points


class Layout(NamedTuple):
    block_tokens: int  # that one hash stands for
    groups: tuple[KvGroup, ...]


class Evictor(Generic[Slot]):
    """It trims the branch that is expected to save least per block and second held.

    The tree only orders the slots. Whatever it has missed, `take` can free every idle one.
    """

    def __init__(
        self,
        capacity_slots: int,
        layout: Layout,
        doubling_tokens: float,
        is_cached: Callable[[bytes], object],
    ) -> None:
        self.idle: dict[bytes, Slot] = {}
        self.condemned: OrderedDict[bytes, Slot] = OrderedDict()  # they can be hit until taken
        self.tree = HashTree()
        self._block_tokens, self._is_cached = layout.block_tokens, is_cached
        self._sparse = [group.key_suffix for group in layout.groups if group.is_sparse]
        self._suffixes = [g.key_suffix for g in layout.groups if not g.is_sparse] + self._sparse
        slots_per_token = sum(1 / g.slot_tokens for g in layout.groups if not g.is_sparse)
        generation = generation_tokens(round(capacity_slots / slots_per_token))
        self._forecaster = Forecaster(doubling_tokens, generation)
        self._leaves = LeafQueue(self._forecaster, layout.block_tokens)
        self._points = ResumePoints(capacity_slots, slots_per_token, len(self._sparse))
        self._parked: dict[bytes, Run] = {}  # leaves, by the key in use that stopped their trimming

    def observe(
        self, hashes: Sequence[bytes], input_tokens: int, now_s: float, is_last_turn: bool = False
    ) -> int:
        """Forecast a request when it arrives, and return its number."""
        forecaster, hashes = self._forecaster, hashes[: input_tokens // self._block_tokens]
        request, path = forecaster.requests, self._path(hashes)
        reuses, prompt_tokens = self._reuses(path), len(hashes) * self._block_tokens
        left_behind = forecaster.observe(reuses, prompt_tokens, input_tokens, now_s, is_last_turn)
        self._assign(path, request)
        for earlier in (*left_behind, forecaster.oldest_request - 1):
            self._leaves.expire(earlier)
        self.tree.forget_before(forecaster.oldest_recognised, _FORGOTTEN_RUNS_PER_REQUEST)
        if self._sparse:
            self._points.note_request(hashes, reuses, prompt_tokens)
            for block_hash in self._points.take_stale(forecaster.oldest_request):
                self._condemn_point(block_hash)
        return request

    def note_start(self, request: int) -> None:
        """Until a request has started or given up, what it will hit goes last."""
        if request in self._forecaster.waiting:
            self._forecaster.waiting.remove(request)
            self._leaves.expire(request)

    def note_finish(self, request: int, output_tokens: int) -> None:
        self.note_start(request)
        self._forecaster.note_finish(request, output_tokens)
        self._leaves.expire(request)

    def note_all_started(self) -> None:
        self._forecaster.waiting.clear()
        self._leaves.expire_all()

    def hold(self, hashes: Sequence[bytes], request: int) -> Run | None:
        """Note that any of a request's `hashes` may now be cached, and return their last run."""
        self.note_start(request)
        path = self._path(hashes)
        if not path:
            return None
        self._assign([run for run in path if run.last_user < request], request)
        for run in path:
            run.set_held(len(run.hashes))
            self._leaves.discard(run)
        self._leaves.update(path[-1])
        return path[-1]

    def offer(self, key: bytes, slot: Slot) -> None:
        """A cached slot is no longer in use."""
        self.idle[key] = slot
        if key in self._parked:
            self.note_gone(key)
        if self._sparse and key[-len(self._sparse[0]) :] in self._sparse:
            self._points.note_release(key[: -len(self._sparse[0])])

    def condemn(self, key: bytes, slot: Slot) -> None:
        """As `offer`, for a slot that is to go before all others."""
        self.condemned[key] = slot
        self.note_gone(key)

    def withdraw(self, key: bytes) -> Slot | None:
        slot = self.idle.pop(key, None)
        return self.condemned.pop(key, None) if slot is None else slot

    def note_gone(self, key: bytes) -> None:
        """A slot that was in use has left the cache."""
        if run := self._parked.pop(key, None):
            self._leaves.update(run)

    def clear(self) -> None:
        """The cache has been emptied."""
        self.idle.clear()
        self.condemned.clear()
        for key in list(self._parked):
            self.note_gone(key)
        while len(self._leaves):  # or a cache that is reset before it fills would never trim them
            self._trim(self._leaves.cheapest(), 1)

    def take(self, count: int, spared: Run | None = None) -> list[tuple[bytes, Slot]]:
        """Give up `count` idle slots, or all. The branch that ends in `spared` goes last."""
        leaves, condemned, is_spared = self._leaves, self.condemned, False
        while len(condemned) < count and len(leaves):
            if (leaf := leaves.cheapest()) is spared:
                leaves.discard(leaf)
                is_spared = True
            else:
                self._trim(leaf, count)
        if spared and is_spared:
            leaves.update(spared)
        while len(condemned) < count and self.idle:
            condemned.update([self.idle.popitem()])
        return [condemned.popitem(last=False) for _ in range(min(count, len(condemned)))]

    def _trim(self, leaf: Run, count: int) -> None:
        """A hit needs every group, so a block's slots go together."""
        idle, condemned, held_blocks = self.idle, self.condemned, leaf.held_blocks
        while held_blocks and len(condemned) < count:
            block_hash = leaf.hashes[held_blocks - 1]
            for suffix in self._suffixes:
                if (key := block_hash + suffix) in idle:
                    condemned[key] = idle.pop(key)
                elif key not in condemned and self._is_cached(key):
                    leaf.set_held(held_blocks)
                    self._leaves.discard(leaf)
                    self._parked[key] = leaf
                    return
            if self._sparse:
                self._points.discard(block_hash)
            held_blocks -= 1
        leaf.set_held(held_blocks)
        if not held_blocks:
            self._leaves.discard(leaf)
            if leaf.parent:
                self._leaves.update(leaf.parent)
            self.tree.discard_if_forgotten(leaf)
            if self._forecaster.is_answer(leaf.last_user, leaf.depth * self._block_tokens):
                del leaf.hashes[1:]  # enough to see whether it comes back

    def _condemn_point(self, block_hash: bytes) -> None:
        for suffix in self._sparse:
            if (key := block_hash + suffix) in self.idle:
                self.condemned[key] = self.idle.pop(key)

    def _path(self, hashes: Sequence[bytes]) -> list[Run]:
        path, cut_off = self.tree.path(hashes)
        for run in cut_off:
            self._leaves.update(run)
            if run.parent:
                self._leaves.update(run.parent)
        return path

    def _assign(self, path: Sequence[Run], request: int) -> None:
        for run in reversed(path):
            self._leaves.discard(run)
            run.last_user = request
            self.tree.note_use(run)
            if run.is_leaf:
                self._leaves.update(run)

    def _reuses(self, path: Sequence[Run]) -> list[Reuse]:
        """Deepest first."""
        reuses: list[Reuse] = []
        for run in reversed(path):
            tokens = len(run.hashes) * self._block_tokens
            if reuses and reuses[-1].previous == run.last_user:
                tokens += reuses.pop().tokens
            if run.last_user != NOBODY:
                reuses.append(Reuse(run.last_user, run.depth * self._block_tokens, tokens))
        return reuses
