"""How a Mooncake store is started, whichever engine uses it."""

from kvtune.cache.plan import TierSpec
from kvtune.engines import tiers
from kvtune.engines.engine import Engine
from kvtune.records.media import Medium
from kvtune.units import format_bytes

POLICY = "mooncake-lru"
MASTER_ADDRESS = "MASTER:50051"

_FLAGS = {"watermark": "--eviction_high_watermark_ratio", "eviction_ratio": "--eviction_ratio"}


def choices(policy: str = POLICY) -> tuple[str, ...]:
    return policy, f"{policy}:watermark=0.98:eviction_ratio=0.02"


def master_command(store: TierSpec) -> list[str]:
    """With every setting, since releases differ in their defaults."""
    settings = tiers.policy_settings(store.policy)
    return ["mooncake_master", *(f"{flag}={settings[key]}" for key, flag in _FLAGS.items())]


def size_note(engine: Engine, store: TierSpec) -> str:
    size = format_bytes(tiers.pooled_bytes(engine, store, Medium.SHARED))
    return (
        f"Start one Mooncake master, at {MASTER_ADDRESS}. The store is the sum of its clients' "
        f"global_segment_size: make that {size}."
    )
