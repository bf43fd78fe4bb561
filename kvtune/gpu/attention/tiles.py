"""Tile sizes by card and head size. `benchmarks/gpu.py --tune` times the alternatives.

A latent's tiles are short, so that their sums fit in registers. They don't use the H100's `wgmma`,
so an engine's own latent kernel should be faster.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from kvtune.gpu.attention.limits import LATENT_SIZES

_LATENT_KEYS = [key_size for key_size, _ in LATENT_SIZES]
_THREADS_PER_WARP = 32
_REGISTERS_PER_MULTIPROCESSOR = 65536
_MOST_REGISTERS_PER_THREAD = 255


@dataclass(frozen=True)
class Card:
    multiprocessors: int
    shared_bytes: int  # the most that one program may take
    capability: tuple[int, int]


@dataclass(frozen=True)
class PrefillTiles:
    query_rows: int
    key_tokens: int
    warps: int
    stages: int


@dataclass(frozen=True)
class DecodeTiles:
    key_tokens: int
    warps: int
    stages: int
    programs_per_multiprocessor: int

    @property
    def registers_per_thread(self) -> int:
        """The most that still lets that many programs run side by side."""
        threads = self.programs_per_multiprocessor * self.warps * _THREADS_PER_WARP
        return min(_REGISTERS_PER_MULTIPROCESSOR // threads, _MOST_REGISTERS_PER_THREAD)


H100 = Card(multiprocessors=132, shared_bytes=227 * 1024, capability=(9, 0))

_LARGE_PREFILL = {
    64: PrefillTiles(128, 64, 4, 3),
    128: PrefillTiles(128, 128, 8, 3),
    256: PrefillTiles(128, 64, 8, 3),
    **dict.fromkeys(_LATENT_KEYS, PrefillTiles(32, 32, 8, 3)),
}
_SMALL_PREFILL = {
    64: PrefillTiles(128, 64, 8, 3),
    128: PrefillTiles(128, 32, 8, 3),
    256: PrefillTiles(64, 32, 8, 2),
    **dict.fromkeys(_LATENT_KEYS, PrefillTiles(16, 32, 8, 2)),
}
_LARGE_DECODE = {
    64: DecodeTiles(128, 4, 3, 4),
    128: DecodeTiles(64, 4, 3, 4),
    256: DecodeTiles(32, 4, 3, 4),
    **dict.fromkeys(_LATENT_KEYS, DecodeTiles(32, 4, 3, 2)),
}
_SMALL_DECODE = {
    64: DecodeTiles(128, 4, 3, 2),
    128: DecodeTiles(64, 4, 3, 2),
    256: DecodeTiles(32, 4, 3, 2),
    **dict.fromkeys(_LATENT_KEYS, DecodeTiles(32, 8, 3, 1)),
}


@cache
def card_of(device: torch.device) -> Card:
    """Off a GPU this is an H100, so that the interpreter runs the same tiles and splits."""
    if device.type != "cuda":
        return H100
    card: Any = torch.cuda.get_device_properties(device)
    capability = card.major, card.minor
    return Card(card.multi_processor_count, card.shared_memory_per_block_optin, capability)


def prefill_tiles(card: Card, head_size: int) -> PrefillTiles:
    return (_LARGE_PREFILL if card.shared_bytes >= H100.shared_bytes else _SMALL_PREFILL)[head_size]


def decode_tiles(card: Card, head_size: int) -> DecodeTiles:
    return (_LARGE_DECODE if card.shared_bytes >= H100.shared_bytes else _SMALL_DECODE)[head_size]
