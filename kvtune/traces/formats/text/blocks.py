"""A 64-bit hash of each full block of tokens. The builder chains them into prefixes."""

import numpy as np

from kvtune.traces.formats.text.calls import Tokens
from kvtune.traces.io.block_ids import ID_BYTES

_MIX = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))  # SplitMix64's finalizer


class BlockHasher:
    """Hashes only the blocks after those that a prompt shares with the one before it."""

    def __init__(self, block_tokens: int) -> None:
        self._block_tokens = block_tokens
        self._tokens: Tokens = np.zeros(0, np.uint32)
        self._hashes = b""

    def hashes(self, tokens: Tokens) -> bytes:
        size = min(len(tokens), len(self._tokens))
        differs = np.append(tokens[:size] != self._tokens[:size], True)
        shared_blocks = int(differs.argmax()) // self._block_tokens
        new = block_hashes(tokens[shared_blocks * self._block_tokens :], self._block_tokens)
        self._tokens, self._hashes = tokens, self._hashes[: shared_blocks * ID_BYTES] + new
        return self._hashes


def block_hashes(tokens: Tokens, block_tokens: int) -> bytes:
    """Sum a scramble of each token with its position, so that order counts."""
    blocks = tokens[: len(tokens) - len(tokens) % block_tokens].reshape(-1, block_tokens)
    mixed = blocks | (np.arange(1, block_tokens + 1, dtype=np.uint64) << np.uint64(32))
    for shift, factor in _MIX:
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    return bytes(mixed.sum(axis=1, dtype=np.uint64).tobytes())
