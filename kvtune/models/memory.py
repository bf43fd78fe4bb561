"""What an engine does with memory, and the working memory that any engine needs."""

from dataclasses import dataclass

from kvtune.units import GIB

# A GPU's working memory. docs/models.md compares these with start-up logs.
PEAK_ACTIVATION_BYTES = 3 * GIB
COMMUNICATION_BYTES = 3 * GIB // 2
ENCODER_BYTES = 18 * GIB // 5
# The driver's context and CUDA graphs, which a memory share near 1 has to leave room for.
UNSHARED_BYTES = 3 * GIB // 2
CONTEXT_BYTES = GIB // 2


@dataclass(frozen=True)
class MemoryRules:
    """The defaults are those of an engine that uses all memory and keeps every rank's copy."""

    default_share: float = 1.0  # of a GPU's memory
    share_includes_workspace: bool = True  # or only the weights and the cache
    single_copy_tiers: frozenset[str] = frozenset()  # keep a latent KV once for all ranks
    capacity_factor: float = 1.0  # a token of capacity over `kv_bytes_per_token`, in a hybrid model
