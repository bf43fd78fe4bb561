# mypy: disable-error-code="untyped-decorator"
"""The loop that prefill and decode share: an online softmax over a range of paged keys."""

import math

import triton
import triton.language as tl

# Finite, so that a row that has seen only masked keys has weight 0, not NaN.
NO_SCORE = tl.constexpr(-1e30)


def score_scale(head_size: int) -> float:
    """Scores are kept in base 2, because exp2 is one instruction."""
    return math.log2(math.e) / math.sqrt(head_size)


@triton.jit
def empty_state(rows: tl.constexpr, value_size: tl.constexpr) -> tl.tuple:
    """By row: the weighted sum of values, the top score and the sum of weights."""
    weighted = tl.zeros([rows, value_size], tl.float32)
    return weighted, tl.full([rows], NO_SCORE, tl.float32), tl.zeros([rows], tl.float32)


@triton.jit
def oldest_key(stop: tl.tensor, window_tokens: int, is_chunked: tl.constexpr) -> tl.tensor:
    """The first key that the token before `stop` sees."""
    if is_chunked:
        oldest = tl.maximum(stop - 1, 0) // window_tokens * window_tokens
    else:
        oldest = tl.maximum(stop - window_tokens, 0)
    return oldest


@triton.jit
def load_queries(
    rows: tl.tensor, exists: tl.tensor, head_size: tl.constexpr, value_size: tl.constexpr
) -> tl.tuple:
    """A tile's sides are powers of two, so a latent's rotary part is a tile of its own."""
    queries = tl.load(rows + tl.arange(0, value_size)[None, :], exists, 0.0)
    rotary = queries
    if head_size > value_size:
        rotary = tl.load(rows + tl.arange(value_size, head_size)[None, :], exists, 0.0)
    return queries, rotary


@triton.jit
def attend_range(
    state: tl.tuple,
    query_parts: tl.tuple,
    source: tl.tuple,
    visible: tl.tuple,
    start: tl.tensor,
    stop: tl.tensor,
    scale: tl.constexpr,
    page_tokens: tl.constexpr,
    key_tokens: tl.constexpr,
    latent_size: tl.constexpr,
    is_masked: tl.constexpr,
) -> tl.tuple:
    """Fold the tiles of keys from `start`, a multiple of `key_tokens`, to `stop` into `state`.

    `visible` is the range of keys that any row sees, then each row's own; both are half-open.
    Without `is_masked`, every row must see all of every tile. With a `latent_size`, keys are
    that wide and start with their values, which are then read only once.
    """
    weighted, top, total = state
    queries, rotary_queries = query_parts
    k_head, v_head, table_row, page_stride, slot_stride = source
    any_start, any_stop, row_starts, row_stops = visible
    lanes = tl.arange(0, key_tokens)
    dims = tl.arange(0, queries.shape[1])
    for tile_start in tl.range(start, stop, key_tokens):
        tokens = tile_start + lanes
        # Other slots and table entries may hold anything, and 0 x NaN is NaN: never read them.
        is_live = (tokens >= any_start) & (tokens < any_stop)
        if page_tokens % key_tokens == 0:
            pages = tl.load(table_row + tile_start // page_tokens)
            slots = tile_start % page_tokens + lanes
        else:
            entries = table_row + tokens // page_tokens
            pages = tl.load(entries, mask=is_live, other=0) if is_masked else tl.load(entries)
            slots = (lanes if key_tokens % page_tokens == 0 else tokens) % page_tokens
        starts = (pages.to(tl.int64) * page_stride + slots * slot_stride)[:, None]
        offsets = starts + dims[None, :]
        keys = _load_tile(k_head + offsets, is_live, is_masked).to(queries.dtype)
        scores = tl.dot(queries, tl.trans(keys))
        if latent_size > queries.shape[1]:
            rest = k_head + starts + tl.arange(queries.shape[1], latent_size)[None, :]
            rotary_keys = _load_tile(rest, is_live, is_masked).to(queries.dtype)
            scores = tl.dot(rotary_queries, tl.trans(rotary_keys), scores)
        if is_masked:
            is_seen = (tokens[None, :] >= row_starts) & (tokens[None, :] < row_stops)
            scores = tl.where(is_seen, scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1) * scale)
        weights = tl.exp2(scores * scale - new_top[:, None])
        decay = tl.exp2(top - new_top)
        values = keys
        if latent_size == 0:
            values = _load_tile(v_head + offsets, is_live, is_masked).to(queries.dtype)
        weighted = tl.dot(weights.to(queries.dtype), values, weighted * decay[:, None])
        total = total * decay + tl.sum(weights, 1)
        top = new_top
    return weighted, top, total


@triton.jit
def _load_tile(pointers: tl.tensor, is_live: tl.tensor, is_masked: tl.constexpr) -> tl.tensor:
    return tl.load(pointers, mask=is_live[:, None], other=0.0) if is_masked else tl.load(pointers)
