# mypy: disable-error-code="untyped-decorator"
"""Causal prefill of a ragged batch over cached prefixes."""

import triton
import triton.language as tl
from torch import Tensor

from kvtune.gpu.attention.shapes import is_latent
from kvtune.gpu.attention.softmax import (
    attend_range,
    empty_state,
    load_queries,
    oldest_key,
    score_scale,
)
from kvtune.gpu.attention.tiles import PrefillTiles


def launch_prefill(
    tiles: PrefillTiles,
    q: Tensor,
    k_pages: Tensor,
    v_pages: Tensor,
    block_table: Tensor,
    query_starts: Tensor,
    context_tokens: Tensor,
    max_query_tokens: int,
    window_tokens: int | None,
    is_chunked: bool = False,
) -> Tensor:
    _, page_tokens, kv_heads, head_size = k_pages.shape
    group = q.shape[1] // kv_heads
    value_size, latent_size = v_pages.shape[3], head_size * is_latent(k_pages, v_pages)
    output = q.new_empty((*q.shape[:2], value_size))
    grid = kv_heads * triton.cdiv(max_query_tokens * group, tiles.query_rows), len(context_tokens)
    _prefill[grid](
        output, q, k_pages, v_pages, block_table, query_starts, context_tokens,
        block_table.stride(0), window_tokens or 0, *q.stride()[:2], *k_pages.stride()[:3],
        score_scale(head_size), kv_heads, group, head_size, value_size, latent_size, page_tokens,
        window_tokens is not None, is_chunked,
        tiles.query_rows, tiles.key_tokens, num_warps=tiles.warps, num_stages=tiles.stages,
    )  # fmt: skip
    return output


@triton.jit(
    do_not_specialize=["table", "query_starts", "context_tokens", "table_stride", "window_tokens"]
)
def _prefill(
    output: tl.tensor, q: tl.tensor, k_pages: tl.tensor, v_pages: tl.tensor, table: tl.tensor,
    query_starts: tl.tensor, context_tokens: tl.tensor, table_stride: int, window_tokens: int,
    q_token_stride: int, q_head_stride: int,
    page_stride: tl.constexpr, slot_stride: tl.constexpr, kv_head_stride: tl.constexpr,
    scale: tl.constexpr, kv_heads: tl.constexpr, group: tl.constexpr, head_size: tl.constexpr,
    value_size: tl.constexpr, latent_size: tl.constexpr, page_tokens: tl.constexpr,
    has_window: tl.constexpr, is_chunked: tl.constexpr,
    query_rows: tl.constexpr, key_tokens: tl.constexpr,
) -> None:  # fmt: skip
    """A row is a (token, query head) pair, so the heads of a group share each tile of K and V."""
    sequence, kv_head = tl.program_id(1), (tl.program_id(0) % kv_heads).to(tl.int64)
    first_query = tl.load(query_starts + sequence)
    new_tokens = tl.load(query_starts + sequence + 1) - first_query
    # The last rows see the most keys, so they start first.
    tile = tl.cdiv(new_tokens * group, query_rows) - 1 - tl.program_id(0) // kv_heads
    if tile < 0:
        return
    cached_tokens = tl.load(context_tokens + sequence) - new_tokens
    rows = tile * query_rows + tl.arange(0, query_rows)[:, None]
    row_tokens = tl.minimum(rows // group, new_tokens - 1)  # spare rows repeat the last token
    q_tokens, heads = (first_query + row_tokens).to(tl.int64), kv_head * group + rows % group
    q_rows, exists = (
        q + q_tokens * q_token_stride + heads * q_head_stride,
        rows < new_tokens * group,
    )
    queries = load_queries(q_rows, exists, head_size, value_size)

    row_stops = cached_tokens + row_tokens + 1
    all_stop = cached_tokens + tile * query_rows // group + 1
    any_stop = cached_tokens + tl.minimum(tl.cdiv((tile + 1) * query_rows, group), new_tokens)
    any_start = oldest_key(all_stop, window_tokens, is_chunked) if has_window else 0
    row_starts = oldest_key(row_stops, window_tokens, is_chunked) if has_window else 0
    visible = any_start, any_stop, row_starts, row_stops
    head_offset, table_row = kv_head * kv_head_stride, table + sequence.to(tl.int64) * table_stride
    source = k_pages + head_offset, v_pages + head_offset, table_row, page_stride, slot_stride

    state = empty_state(query_rows, value_size)
    body_start = 0
    if has_window:
        body_start = (
            tl.cdiv(oldest_key(any_stop, window_tokens, is_chunked), key_tokens) * key_tokens
        )
        state = attend_range(
            state, queries, source, visible, any_start // key_tokens * key_tokens, body_start,
            scale, page_tokens, key_tokens, latent_size, True,
        )  # fmt: skip
    body_stop = tl.maximum(all_stop // key_tokens * key_tokens, body_start)
    state = attend_range(
        state, queries, source, visible, body_start, body_stop,
        scale, page_tokens, key_tokens, latent_size, False,
    )  # fmt: skip
    weighted, _, total = attend_range(
        state, queries, source, visible, body_stop, any_stop,
        scale, page_tokens, key_tokens, latent_size, True,
    )  # fmt: skip
    dims = tl.arange(0, value_size)[None, :]
    targets = output + (q_tokens * (kv_heads * group) + heads) * value_size + dims
    tl.store(targets, weighted * (1 / total)[:, None], mask=exists)
