"""Paged attention in Triton. No call waits for the GPU, and no length causes a compilation."""

from torch import Tensor

from kvtune.gpu.attention.decode import launch_decode
from kvtune.gpu.attention.prefill import launch_prefill
from kvtune.gpu.attention.shapes import check_shapes
from kvtune.gpu.attention.support import check_supported
from kvtune.gpu.attention.tiles import card_of, decode_tiles, prefill_tiles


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
    """Attend causally from each sequence's last tokens, whose K and V are already in the pages."""
    check_shapes(q, k_pages, v_pages, block_table, context_tokens, query_starts, window_tokens)
    check_supported(q, k_pages, v_pages, block_table, query_starts, context_tokens)
    tiles = prefill_tiles(card_of(q.device), q.shape[2])
    lengths = query_starts, context_tokens, max_query_tokens, window_tokens, is_chunked
    return launch_prefill(tiles, q, k_pages, v_pages, block_table, *lengths)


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
    """Attend from each sequence's last token. `max_context_tokens` only sizes the grid."""
    check_shapes(q, k_pages, v_pages, block_table, context_tokens, None, window_tokens)
    check_supported(q, k_pages, v_pages, block_table, context_tokens)
    tiles = decode_tiles(card_of(q.device), q.shape[2])
    lengths = context_tokens, max_context_tokens, window_tokens, is_chunked
    return launch_decode(tiles, q, k_pages, v_pages, block_table, *lengths)
