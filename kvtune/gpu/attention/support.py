"""What the Triton kernels accept, beyond consistent shapes."""

import torch
from torch import Tensor
from triton import knobs

from kvtune.errors import InputError
from kvtune.gpu.attention.limits import (
    FIRST_FP8_CAPABILITY,
    HEAD_SIZES,
    LATENT_SIZES,
    SMALLEST_PAGE_TOKENS,
)
from kvtune.gpu.attention.shapes import is_latent
from kvtune.gpu.attention.tiles import card_of


def check_supported(q: Tensor, k_pages: Tensor, v_pages: Tensor, *indices: Tensor) -> None:
    _check_layout(q, k_pages, v_pages)
    _check_dtypes(q, k_pages, v_pages)
    if any(index.dtype != torch.int32 or index.stride(-1) != 1 for index in indices):
        raise InputError("the block table and the lengths must be int32, with contiguous rows.")
    if any(tensor.device != q.device for tensor in (k_pages, v_pages, *indices)):
        raise InputError(f"the pages, the block table and the lengths must be on {q.device}, as q.")


def _check_layout(q: Tensor, k_pages: Tensor, v_pages: Tensor) -> None:
    _, page_tokens, _, head_size = k_pages.shape
    value_size = v_pages.shape[3]
    if is_latent(k_pages, v_pages):
        if (head_size, value_size) not in LATENT_SIZES:
            sizes = " or ".join(f"{key} with values of {value}" for key, value in LATENT_SIZES)
            raise InputError(
                f"the kernels take latents of {sizes}, not {head_size} with {value_size}."
            )
    elif value_size != head_size:
        raise InputError(
            f"V has heads of size {value_size} and K of {head_size}, so V must be a view of K."
        )
    elif head_size not in HEAD_SIZES:
        sizes = ", ".join(map(str, HEAD_SIZES))
        raise InputError(f"the kernels take heads of size {sizes}, not {head_size}.")
    if page_tokens < SMALLEST_PAGE_TOKENS:
        raise InputError(
            f"the kernels take pages of at least {SMALLEST_PAGE_TOKENS} tokens, not {page_tokens}."
        )
    if q.stride(2) != 1 or k_pages.stride(3) != 1 or k_pages.stride() != v_pages.stride():
        raise InputError(
            "the kernels need contiguous heads, and the same strides in K and V. q, K and V have "
            f"the strides {q.stride()}, {k_pages.stride()} and {v_pages.stride()}."
        )


def _check_dtypes(q: Tensor, k_pages: Tensor, v_pages: Tensor) -> None:
    is_fp8 = k_pages.dtype == torch.float8_e4m3fn
    pages_fit = k_pages.dtype == v_pages.dtype and (is_fp8 or k_pages.dtype == q.dtype)
    if q.dtype not in (torch.bfloat16, torch.float16) or not pages_fit:
        raise InputError(
            "the kernels take q in bfloat16 or float16, with K and V both in that type or in "
            f"float8_e4m3fn, not {q.dtype}, {k_pages.dtype} and {v_pages.dtype}."
        )
    if is_fp8 and card_of(q.device).capability < FIRST_FP8_CAPABILITY:
        raise InputError("an fp8 KV cache needs compute capability 8.9 or later. Use bf16.")
    if q.dtype == torch.bfloat16 and knobs.runtime.interpret:
        raise InputError("Triton's interpreter multiplies bfloat16 wrongly. Use float16 there.")
