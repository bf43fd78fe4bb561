# mypy: disable-error-code="untyped-decorator"
"""Split-K decode: programs attend to slices of each context, and a second kernel merges them."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from kvtune.gpu.attention.shapes import is_latent
from kvtune.gpu.attention.softmax import (
    NO_SCORE,
    attend_range,
    empty_state,
    load_queries,
    oldest_key,
    score_scale,
)
from kvtune.gpu.attention.tiles import DecodeTiles, card_of

_SMALLEST_DOT_ROWS = 16
_SMALLEST_SPLIT_TOKENS = 256  # below this, merging costs more than the split saves
_SPLITS_MERGED_AT_ONCE = 32


def split_count(resident_programs: int, kv_streams: int, visible_tokens: int) -> int:
    """Fill the card once. A stream is one KV head of one sequence."""
    worthwhile = visible_tokens // _SMALLEST_SPLIT_TOKENS
    return max(min(resident_programs // max(kv_streams, 1), worthwhile), 1)


def launch_decode(
    tiles: DecodeTiles,
    q: Tensor,
    k_pages: Tensor,
    v_pages: Tensor,
    block_table: Tensor,
    context_tokens: Tensor,
    max_context_tokens: int,
    window_tokens: int | None,
    is_chunked: bool = False,
) -> Tensor:
    batch, heads, head_size = q.shape
    _, page_tokens, kv_heads, _ = k_pages.shape
    group = heads // kv_heads
    value_size, latent_size = v_pages.shape[3], head_size * is_latent(k_pages, v_pages)
    # The sums of all heads over a latent wouldn't fit in one program's registers.
    query_rows = max(1 if latent_size else triton.next_power_of_2(group), _SMALLEST_DOT_ROWS)
    streams = batch * kv_heads * triton.cdiv(group, query_rows)
    resident_programs = card_of(q.device).multiprocessors * tiles.programs_per_multiprocessor
    visible_tokens = min(max_context_tokens, window_tokens or max_context_tokens)
    splits = split_count(resident_programs, streams, visible_tokens)
    means = q.new_empty((batch, heads, splits, value_size), dtype=torch.float32)
    log_totals = q.new_empty((batch, heads, splits), dtype=torch.float32)
    _decode_split[streams, splits](
        means, log_totals, q, k_pages, v_pages, block_table, context_tokens,
        block_table.stride(0), window_tokens or 0, *q.stride()[:2], *k_pages.stride()[:3],
        score_scale(head_size), kv_heads, group, head_size, value_size, latent_size, page_tokens,
        is_chunked and window_tokens is not None, query_rows, tiles.key_tokens,
        num_warps=tiles.warps, num_stages=tiles.stages, maxnreg=tiles.registers_per_thread,
    )  # fmt: skip
    # Even a single split is merged: otherwise a long context would bring on a compilation.
    output = q.new_empty((batch, heads, value_size))
    _merge[batch * heads,](output, means, log_totals, splits, value_size, _SPLITS_MERGED_AT_ONCE)
    return output


@triton.jit(do_not_specialize=["table", "context_tokens", "table_stride", "window_tokens"])
def _decode_split(
    means: tl.tensor, log_totals: tl.tensor, q: tl.tensor, k_pages: tl.tensor, v_pages: tl.tensor,
    table: tl.tensor, context_tokens: tl.tensor, table_stride: int, window_tokens: int,
    q_token_stride: int, q_head_stride: int,
    page_stride: tl.constexpr, slot_stride: tl.constexpr, kv_head_stride: tl.constexpr,
    scale: tl.constexpr, kv_heads: tl.constexpr, group: tl.constexpr, head_size: tl.constexpr,
    value_size: tl.constexpr, latent_size: tl.constexpr, page_tokens: tl.constexpr,
    is_chunked: tl.constexpr, query_rows: tl.constexpr, key_tokens: tl.constexpr,
) -> None:  # fmt: skip
    """A row is a query head of one group. A window of 0 tokens means none."""
    row_tiles: tl.constexpr = (group + query_rows - 1) // query_rows
    stream = tl.program_id(0).to(tl.int64) // row_tiles
    split, splits = tl.program_id(1), tl.num_programs(1)
    sequence, kv_head = stream // kv_heads, stream % kv_heads
    rows = tl.program_id(0) % row_tiles * query_rows + tl.arange(0, query_rows)
    is_head = rows < group
    q_rows = q + sequence * q_token_stride + (kv_head * group + rows[:, None]) * q_head_stride
    queries = load_queries(q_rows, is_head[:, None], head_size, value_size)

    context = tl.load(context_tokens + sequence)
    oldest = tl.where(window_tokens > 0, oldest_key(context, window_tokens, is_chunked), 0)
    first_tile = oldest // key_tokens
    tiles_per_split = tl.cdiv(tl.cdiv(context, key_tokens) - first_tile, splits)
    start = (first_tile + split * tiles_per_split) * key_tokens
    stop = tl.minimum(start + tiles_per_split * key_tokens, context)
    head_offset, table_row = kv_head * kv_head_stride, table + sequence * table_stride
    source = k_pages + head_offset, v_pages + head_offset, table_row, page_stride, slot_stride
    # Memory sets the pace here, so one masked loop beats three that each refill the pipeline.
    weighted, top, total = attend_range(
        empty_state(query_rows, value_size), queries, source, (oldest, context, oldest, context),
        start, stop, scale, page_tokens, key_tokens, latent_size, True,
    )  # fmt: skip

    total = tl.where(total == 0, 1.0, total)  # an empty split: its top score gives it no weight
    parts = (stream * group + rows) * splits + split
    tl.store(log_totals + parts, top + tl.log2(total), mask=is_head)
    targets = means + parts[:, None] * value_size + tl.arange(0, value_size)[None, :]
    tl.store(targets, weighted / total[:, None], is_head[:, None])


@triton.jit(do_not_specialize=["splits"])
def _merge(
    output: tl.tensor,
    means: tl.tensor,
    log_totals: tl.tensor,
    splits: int,
    head_size: tl.constexpr,
    step_splits: tl.constexpr,
) -> None:
    """One query head's output is the mean of its splits' means, by their total weights."""
    head = tl.program_id(0).to(tl.int64)
    dims = tl.arange(0, head_size)
    weighted = tl.zeros([head_size], tl.float32)
    top, total = tl.full([], NO_SCORE, tl.float32), tl.zeros([], tl.float32)
    for first_split in tl.range(0, splits, step_splits):
        step = first_split + tl.arange(0, step_splits)
        parts, exists = head * splits + step, step < splits
        logs = tl.load(log_totals + parts, mask=exists, other=float("-inf"))
        values = tl.load(means + parts[:, None] * head_size + dims[None, :], exists[:, None], 0.0)
        new_top = tl.maximum(top, tl.max(logs, 0))
        weights, decay = tl.exp2(logs - new_top), tl.exp2(top - new_top)
        weighted = weighted * decay + tl.sum(weights[:, None] * values, 0)
        total = total * decay + tl.sum(weights, 0)
        top = new_top
    tl.store(output + head * head_size + dims, weighted / total)
