"""A 64-bit hash of each full block of tokens. The builder chains them into prefixes."""

import numpy as np

from kvtune.traces.formats.text.calls import Tokens

_MIX = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))  # SplitMix64's finalizer


def block_hashes(tokens: Tokens, block_tokens: int) -> bytes:
    """Sum a scramble of each token with its position, so that order counts."""
    blocks = tokens[: len(tokens) - len(tokens) % block_tokens].reshape(-1, block_tokens)
    mixed = blocks | (np.arange(1, block_tokens + 1, dtype=np.uint64) << np.uint64(32))
    for shift, factor in _MIX:
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    return bytes(mixed.sum(axis=1, dtype=np.uint64).tobytes())
