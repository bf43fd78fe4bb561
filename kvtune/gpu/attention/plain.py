"""Paged attention in plain torch: the reference, and the back end on a CPU."""

from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from kvtune.errors import InputError
from kvtune.gpu.attention.shapes import check_shapes

_MAX_SCORES = 2**24  # queries go in chunks, so memory is linear in the context


def paged_prefill(
    q: Tensor,
    k_pages: Tensor,
    v_pages: Tensor,
    block_table: Tensor,
    query_starts: Tensor,
    context_tokens: Tensor,
    *,
    max_query_tokens: int,
    window_tokens: int | None = None,
    is_chunked: bool = False,
) -> Tensor:
    """Attend causally from each sequence's last tokens, whose K and V are already in the pages.

    If `is_chunked`, a token sees back to the last multiple of `window_tokens`. For a latent,
    `v_pages` is `k_pages[..., :size]`.
    """
    check_shapes(q, k_pages, v_pages, block_table, context_tokens, query_starts, window_tokens)
    output = q.new_empty((*q.shape[:2], v_pages.shape[3]))
    spans = pairwise(query_starts.tolist())
    for (start, stop), pages, context in zip(
        spans, block_table, context_tokens.tolist(), strict=True
    ):
        new_tokens = stop - start
        if new_tokens > min(max_query_tokens, context):
            raise InputError(
                f"{new_tokens} new tokens exceed max_query_tokens ({max_query_tokens}) "
                f"or their own context ({context})."
            )
        if new_tokens:
            window = window_tokens or context
            at = torch.arange(context - new_tokens, context)
            oldest = at - at % window if is_chunked else (at - window + 1).clamp(min=0)
            visible = torch.arange(int(oldest[0]), context)
            slots = pages[visible // k_pages.shape[1]].long(), visible % k_pages.shape[1]
            output[start:stop] = _attend(
                q[start:stop], k_pages[slots], v_pages[slots], oldest - oldest[0]
            )
    return output


def paged_decode(
    q: Tensor,
    k_pages: Tensor,
    v_pages: Tensor,
    block_table: Tensor,
    context_tokens: Tensor,
    *,
    max_context_tokens: int,
    window_tokens: int | None = None,
    is_chunked: bool = False,
) -> Tensor:
    """Attend from each sequence's last token. `max_context_tokens` matters only to the kernel."""
    one_each = torch.arange(len(q) + 1, dtype=torch.int32)
    return paged_prefill(
        q,
        k_pages,
        v_pages,
        block_table,
        one_each,
        context_tokens,
        max_query_tokens=1,
        window_tokens=window_tokens,
        is_chunked=is_chunked,
    )


def _attend(q: Tensor, k: Tensor, v: Tensor, oldest: Tensor) -> Tensor:
    """Dense attention in fp32, with the last query at the last key. `oldest` is by query."""
    new_tokens, heads, _ = q.shape
    cached_tokens = len(k) - new_tokens
    queries = q.float().unflatten(1, (k.shape[1], -1)).permute(1, 2, 0, 3)
    keys, values = (
        x.float().transpose(0, 1)[:, None].expand(-1, queries.shape[1], -1, -1) for x in (k, v)
    )
    chunk_tokens = max(_MAX_SCORES // (heads * len(k)), 1)
    positions = torch.arange(len(k), device=q.device)
    output: Tensor = queries.new_empty((*queries.shape[:3], v.shape[2]))
    for start in range(0, new_tokens, chunk_tokens):
        chunk = slice(start, start + chunk_tokens)
        seen = slice(int(oldest[start]), cached_tokens + chunk.stop)
        at = positions[cached_tokens:][chunk, None]
        mask = (positions[seen] <= at) & (positions[seen] >= oldest[chunk, None].to(q.device))
        output[:, :, chunk] = scaled_dot_product_attention(
            queries[:, :, chunk], keys[:, :, seen], values[:, :, seen], attn_mask=mask
        )
    return output.permute(2, 0, 1, 3).flatten(1, 2)
