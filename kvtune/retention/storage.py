"""How one layer's keys or values are held. Tensors are [sequence, KV head, token, channel].

A store replaces its tensors and never writes to them, so a shallow copy is a snapshot.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

_TOKENS, _CHANNELS = 2, 3


class Store(ABC):
    def __init__(self) -> None:
        self.by_token: list[Tensor] = []

    @abstractmethod
    def encode(self, chunk: Tensor) -> list[Tensor]:
        """Return the tensors that stand for a chunk, each with a row per token."""

    @abstractmethod
    def read(self) -> Tensor: ...

    def append(self, chunk: Tensor) -> None:
        parts = self.encode(chunk)
        if self.by_token:
            parts = [torch.cat(pair, _TOKENS) for pair in zip(self.by_token, parts, strict=True)]
        self.by_token = parts

    def keep(self, tokens: Tensor) -> None:
        """`tokens` has, for each sequence and head, the rows that stay."""
        self.by_token = [_rows(part, tokens) for part in self.by_token]

    def size_bytes(self) -> int:
        return sum(part.nbytes for part in self.by_token)


class Floats(Store):
    """A plain cast. That is also what engines do for fp8, unless a checkpoint brings scales."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype

    def encode(self, chunk: Tensor) -> list[Tensor]:
        largest = min(torch.finfo(self.dtype).max, torch.finfo(chunk.dtype).max)
        cast = chunk.clamp(-largest, largest).to(self.dtype).contiguous()
        return [cast.view(torch.uint8)]  # torch can't gather or join fp8

    def read(self) -> Tensor:
        return self.by_token[0].view(self.dtype).float()


class IntegersByToken(Store):
    """Each token of each head has a range of its own."""

    def __init__(self, bits: int) -> None:
        super().__init__()
        self.bits = bits

    def encode(self, chunk: Tensor) -> list[Tensor]:
        return list(_quantize(chunk, self.bits, _CHANNELS))

    def read(self) -> Tensor:
        codes, lowest, step = self.by_token
        return _dequantize(codes, lowest, step, self.bits)


class IntegersByChannel(Store):
    """Each channel has a range per chunk, as in KIVI (Liu et al., arXiv 2402.02750).

    A chunk's ranges stay for as long as any of its tokens does. No token is kept unquantized.
    """

    def __init__(self, bits: int) -> None:
        super().__init__()
        self.bits = bits
        self.by_chunk: list[Tensor] = []

    def encode(self, chunk: Tensor) -> list[Tensor]:
        codes, *ranges = _quantize(chunk, self.bits, _TOKENS)
        if self.by_chunk:
            ranges = [torch.cat(pair, _TOKENS) for pair in zip(self.by_chunk, ranges, strict=True)]
        self.by_chunk = ranges
        number = ranges[0].shape[_TOKENS] - 1
        return [codes, codes.new_full((*codes.shape[:_CHANNELS], 1), number, dtype=torch.int16)]

    def read(self) -> Tensor:
        codes, numbers = self.by_token
        lowest, step = (_rows(part, numbers[..., 0].long()) for part in self.by_chunk)
        return _dequantize(codes, lowest, step, self.bits)

    def keep(self, tokens: Tensor) -> None:
        super().keep(tokens)
        in_use, numbers = self.by_token[1].unique(return_inverse=True)
        self.by_token = [self.by_token[0], numbers.to(torch.int16)]
        self.by_chunk = [part[:, :, in_use.long()] for part in self.by_chunk]

    def size_bytes(self) -> int:
        return super().size_bytes() + sum(part.nbytes for part in self.by_chunk)


def stores_for(quantization: str | None, plain_dtype: torch.dtype) -> tuple[Store, Store]:
    """Return one for keys, whose outliers lie in a few channels, and one for values."""
    if quantization in (None, "fp8"):
        dtype = torch.float8_e4m3fn if quantization else plain_dtype
        return Floats(dtype), Floats(dtype)
    bits = 8 if quantization == "int8" else 4
    return IntegersByChannel(bits), IntegersByToken(bits)


def _rows(tensor: Tensor, rows: Tensor) -> Tensor:
    return tensor.gather(_TOKENS, rows[..., None].expand(-1, -1, -1, tensor.shape[_CHANNELS]))


def _quantize(chunk: Tensor, bits: int, along: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return codes, two to a byte if they have four bits, and each range's start and step."""
    chunk, highest_code = chunk.float(), 2**bits - 1
    lowest = chunk.amin(along, keepdim=True).half()
    step = ((chunk.amax(along, keepdim=True) - lowest) / highest_code).half()
    step = step.clamp(min=torch.finfo(torch.half).tiny)
    codes = ((chunk - lowest) / step).round().clamp(0, highest_code).to(torch.uint8)
    return (codes[..., ::2] | codes[..., 1::2] << 4 if bits == 4 else codes), lowest, step


def _dequantize(codes: Tensor, lowest: Tensor, step: Tensor, bits: int) -> Tensor:
    if bits == 4:
        codes = torch.stack((codes & 15, codes >> 4), dim=-1).flatten(_CHANNELS)
    return codes.float() * step + lowest
