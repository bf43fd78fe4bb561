"""Where an engine's cache departs from the plain cache model, apart from what it evicts."""

from typing import NamedTuple


class EngineRules(NamedTuple):
    caps_last_token: bool = False  # the last token must be run, so its block is never a hit
    holds_partial_block: bool = False  # a running request's unfilled block takes a slot
    chunk_tokens: int = 1  # only whole chunks are stored and hit
    skips_served_head: bool = False  # once it serves a hit, it isn't shown what came from above


VLLM_BLOCK_TOKENS = 64
LMCACHE_CHUNK_TOKENS = 256

VLLM_HBM = EngineRules(
    caps_last_token=True, holds_partial_block=True, chunk_tokens=VLLM_BLOCK_TOKENS
)
VLLM_OFFLOAD = EngineRules(chunk_tokens=VLLM_BLOCK_TOKENS, skips_served_head=True)
SGLANG = EngineRules(caps_last_token=True, holds_partial_block=True)
LMCACHE = EngineRules(chunk_tokens=LMCACHE_CHUNK_TOKENS)
