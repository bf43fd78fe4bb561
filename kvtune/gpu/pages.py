"""What a page holds: K and V that follow from its identity, and that identity as an exact tag."""

import math

import torch
from torch import Tensor

from kvtune.gpu.shape import Shape

NO_TAG = -1

_TAG_BYTES = 128  # eight would do; the rest keeps the next page aligned
_BASIS_ROWS = (251, 241, 239)  # coprime, so 14 million consecutive tokens all differ


def page_bytes(shape: Shape) -> int:
    itemsize: int = getattr(torch, shape.kv_dtype).itemsize
    return shape.page_tokens * math.prod(_token_shape(shape)) * itemsize + _TAG_BYTES


class Pages:
    """Views of rows of bytes as pages. The tag is in the row, so it travels with the data."""

    def __init__(self, shape: Shape, rows: Tensor) -> None:
        layers, parts, heads, _ = _token_shape(shape)
        layout = (layers, parts, shape.page_tokens, heads, -1)
        data = rows[:, :-_TAG_BYTES]
        self.rows = rows
        self.kv = data.view(getattr(torch, shape.kv_dtype)).unflatten(1, layout)
        self.words = data.view(torch.int64).unflatten(1, layout)  # indexable whatever the dtype
        self.tags = rows[:, -_TAG_BYTES:].view(torch.int64)[:, 0]

    @classmethod
    def empty(cls, shape: Shape, pages: int, device: torch.device) -> "Pages":
        return cls(shape, torch.zeros(pages, page_bytes(shape), dtype=torch.uint8, device=device))


class Contents:
    """The true K and V of any token. Its id is its page's identity x page tokens + its offset."""

    def __init__(self, shape: Shape, device: torch.device) -> None:
        generator = torch.Generator().manual_seed(0)
        scale = len(_BASIS_ROWS) ** -0.5
        bases = (torch.randn(n, *_token_shape(shape), generator=generator) for n in _BASIS_ROWS)
        self._bases = [(basis * scale).to(device, getattr(torch, shape.dtype)) for basis in bases]
        self._shape = shape
        self._offsets = torch.arange(shape.page_tokens, device=device)

    def token_ids(self, identities: Tensor) -> Tensor:
        return (identities[:, None] * self._shape.page_tokens + self._offsets).flatten()

    def of_tokens(self, token_ids: Tensor, layers: slice = slice(None)) -> Tensor:
        """Return [tokens, layers, K or V, heads, head size]. A latent has no V of its own."""
        first, second, third = (basis[token_ids % len(basis), layers] for basis in self._bases)
        kv_dtype: torch.dtype = getattr(torch, self._shape.kv_dtype)
        kv: Tensor = first.add_(second).add_(third).to(kv_dtype)
        return kv

    def of_pages(self, identities: Tensor) -> Tensor:
        """Return whole tagged pages, as rows of bytes."""
        pages = Pages.empty(self._shape, len(identities), identities.device)
        tokens = self.of_tokens(self.token_ids(identities)).view(torch.int64)
        by_page = tokens.unflatten(0, (len(identities), self._shape.page_tokens))
        pages.words.copy_(by_page.permute(0, 2, 3, 1, 4, 5))
        pages.tags.copy_(identities)
        return pages.rows


def keys_and_values(shape: Shape, kv: Tensor) -> tuple[Tensor, Tensor]:
    """Split one layer's KV, whose second axis is K or V."""
    return kv[:, 0], kv[:, -1, ..., : shape.head.value_size]


def _token_shape(shape: Shape) -> tuple[int, int, int, int]:
    return shape.layers, 1 if shape.head.is_latent else 2, shape.kv_heads, shape.head_size
