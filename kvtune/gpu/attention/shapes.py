"""The argument checks that both back ends share. They read no tensor's values."""

from torch import Tensor

from kvtune.errors import InputError


def is_latent(k_pages: Tensor, v_pages: Tensor) -> bool:
    """Whether V is a view of the start of each key."""
    return v_pages.data_ptr() == k_pages.data_ptr()


def check_shapes(
    q: Tensor,
    k_pages: Tensor,
    v_pages: Tensor,
    block_table: Tensor,
    context_tokens: Tensor,
    query_starts: Tensor | None,
    window_tokens: int | None,
) -> None:
    """`query_starts` is None in decode, where each sequence has one query."""
    if q.ndim != 3 or k_pages.ndim != 4 or k_pages.shape[:3] != v_pages.shape[:-1]:
        raise InputError(
            "attention takes q as [tokens, heads, size] and both K and V as [pages, tokens, heads, "
            f"size], not {list(q.shape)}, {list(k_pages.shape)} and {list(v_pages.shape)}."
        )
    if q.shape[2] != k_pages.shape[3]:
        raise InputError(f"q has heads of size {q.shape[2]}, but K has {k_pages.shape[3]}.")
    if q.shape[1] % k_pages.shape[2]:
        raise InputError(f"{q.shape[1]} query heads can't share {k_pages.shape[2]} KV heads.")
    batch = q.shape[0] if query_starts is None else query_starts.numel() - 1
    if block_table.ndim != 2 or block_table.shape[0] != batch or context_tokens.shape != (batch,):
        raise InputError(
            f"a batch of {batch} needs as many block table rows and context lengths, "
            f"not {list(block_table.shape)} and {list(context_tokens.shape)}."
        )
    if window_tokens is not None and window_tokens < 1:
        raise InputError(f"window_tokens must be at least 1, or None, not {window_tokens}.")
