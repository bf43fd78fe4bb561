"""How vLLM's planner divides a model's layers into groups that share one pool of slots."""

from collections import Counter
from dataclasses import dataclass, replace
from math import ceil, lcm

from kvtune.cache.layout import Layout, SlotGroup
from kvtune.errors import InputError
from kvtune.models.kv_groups import KvGroup, KvKind
from kvtune.models.model import Model
from kvtune.models.replica import Replica

_DELTA_RULE_CHUNK_TOKENS = 64
_LATENT_HYBRID_BLOCK_TOKENS = 128
# DeepSeek-V4's kernels fix its blocks: of entries, of windows, and of each compressor's state.
_COMPRESSED_BLOCK_TOKENS = 256
_SIDE_BLOCK_TOKENS = {0: 64, 4: 4, 128: 8}
_COMPRESSED_PAGE_ALIGNMENT_BYTES = 576


@dataclass(frozen=True)
class _Bucket:
    """Layers that could share a block table, counted by the bytes of a page on one rank."""

    kind: KvKind
    window_tokens: int
    block_tokens: int
    pages: Counter[int]

    def widest_bytes(self, groups: int) -> int:
        return sum(ceil(layers / groups) * size for size, layers in self.pages.items())


def slot_layout(replica: Replica, page_tokens: int, *, hybrid_manager: bool = True) -> Layout:
    """Return the groups that vLLM makes with `--block-size page_tokens`.

    A group's `layers` counts an indexer's cache as a layer, as vLLM does. The default recurrent
    kernels keep a state from inside a step on NVIDIA's and AMD's GPUs alike.
    """
    model = replica.model
    if model.recurrent and not hybrid_manager:
        raise InputError(
            f"vLLM can't start {model.name} without its hybrid KV cache manager, since it has "
            "recurrent layers. Keep the manager on, and use a connector that supports it."
        )
    block_tokens, groups = _block_tokens(replica, page_tokens), model.kv_groups
    buckets = _buckets(replica, block_tokens)
    if len(buckets) == 1 or (not hybrid_manager and model.layers_of("full")):
        buckets = _buckets(replica, block_tokens, all_full=len(buckets) > 1)
        counts = [1]
    elif any(group.compress_ratio for group in groups):
        counts = _packed_counts(buckets)
    else:
        buckets = _with_equal_pages(buckets, model)
        counts = _even_counts(buckets)
    pairs = list(zip(buckets, counts, strict=True))
    slot_bytes = replica.tp * max(bucket.widest_bytes(count) for bucket, count in pairs)
    return Layout(
        tuple(
            SlotGroup(
                bucket.kind,
                sum(len(range(part, layers, count)) for layers in bucket.pages.values()),
                bucket.block_tokens * (replica.dcp if bucket.kind == "full" else 1),
                slot_bytes,
                bucket.window_tokens,
            )
            for bucket, count in pairs
            for part in range(count)
        )
    )


def kernel_block_tokens(model: Model) -> int:
    """What `--block-size` must be a multiple of, for a sparse model's kernels."""
    if any(group.compress_ratio for group in model.kv_groups):
        return _COMPRESSED_BLOCK_TOKENS
    return 1 if not model.is_sparse else 64 if model.latent else 128


def _block_tokens(replica: Replica, page_tokens: int) -> int:
    """With recurrent layers, a block grows until an attention layer's page can hold a state."""
    model = replica.model
    step_tokens = lcm(page_tokens, kernel_block_tokens(model))
    if not model.recurrent:
        return step_tokens
    if model.latent:
        step_tokens = max(step_tokens, _LATENT_HYBRID_BLOCK_TOKENS)
    if model.recurrent.rule != "mamba2":
        step_tokens = lcm(step_tokens, _DELTA_RULE_CHUNK_TOKENS)
    state_bytes = max(replica.layer_bytes(g) for g in model.kv_groups if not g.is_attention)
    token_bytes = replica.dcp * max(map(replica.layer_bytes, model.attention_groups))
    return max(page_tokens, step_tokens * ceil(state_bytes / (step_tokens * token_bytes)))


def _buckets(replica: Replica, block_tokens: int, all_full: bool = False) -> list[_Bucket]:
    groups, found = replica.model.kv_groups, []
    is_compressed = any(group.compress_ratio for group in groups)
    for group in groups:
        kind: KvKind = "full" if all_full else group.kind
        tokens, window_tokens = block_tokens, 0 if all_full else group.window_tokens
        if is_compressed and kind == "windowed":
            tokens = _SIDE_BLOCK_TOKENS[group.compress_ratio]
        alignment = _COMPRESSED_PAGE_ALIGNMENT_BYTES if is_compressed else 1
        for size in _page_bytes(replica, group, tokens):
            pages = Counter({alignment * ceil(size / alignment): group.layers})
            found.append(_Bucket(kind, window_tokens, tokens, pages))
    return _merged(found)


def _page_bytes(replica: Replica, group: KvGroup, block_tokens: int) -> list[int]:
    if not group.is_attention:
        return [replica.layer_bytes(group) // replica.tp]
    sizes = replica.kv_format.entry_bytes(group, replica.model.attention_of(group))
    return [ceil(size * (block_tokens // group.tokens_per_entry)) for size in sizes]


def _merged(buckets: list[_Bucket]) -> list[_Bucket]:
    pages: dict[tuple[KvKind, int, int], Counter[int]] = {}
    for each in buckets:
        key = each.kind, each.window_tokens, each.block_tokens
        pages[key] = pages.get(key, Counter()) + each.pages
    return [_Bucket(*key, layers) for key, layers in pages.items()]


def _with_equal_pages(buckets: list[_Bucket], model: Model) -> list[_Bucket]:
    """A smaller page takes more tokens if that makes it equal, and padding otherwise."""
    largest, found = max(max(bucket.pages) for bucket in buckets), []
    for bucket in buckets:
        for size, layers in bucket.pages.items():
            is_padded = bucket.kind == "recurrent" or largest % size > 0
            if is_padded and bucket.kind != "recurrent" and model.latent:
                raise InputError(f"vLLM can't give the layers of {model.name} pages of one size.")
            tokens = bucket.block_tokens * (1 if is_padded else largest // size)
            found.append(replace(bucket, block_tokens=tokens, pages=Counter({largest: layers})))
    return _merged(found)


def _even_counts(buckets: list[_Bucket]) -> list[int]:
    """Return into how many groups each bucket goes."""
    layers = [bucket.pages.total() for bucket in buckets]
    width = max(layers) if max(layers) < 1.5 * min(layers) else min(layers)
    return [ceil(count / width) for count in layers]


def _packed_counts(buckets: list[_Bucket]) -> list[int]:
    """The same where a slot packs unequal pages. Only equal numbers of each can be divided."""
    is_even = [len(set(bucket.pages.values())) == 1 for bucket in buckets]
    even = [bucket for bucket, can_split in zip(buckets, is_even, strict=True) if can_split]
    repeats = [max(bucket.pages.values()) for bucket in even]
    least = max((max(b.pages.values()) for b in even if len(b.pages) > 1), default=min(repeats))
    width = min(range(least, max(repeats) + 1), key=lambda w: (sum(-n % w for n in repeats), -w))
    return [ceil(max(b.pages.values()) / width) if b in even else 1 for b in buckets]
