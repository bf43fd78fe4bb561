"""All that the cache of a hybrid model depends on, beside its tiers."""

from dataclasses import asdict, dataclass, replace
from math import ceil, lcm
from typing import NamedTuple, Self

from kvtune.cache.layout import Layout, SlotGroup
from kvtune.cache.plan import TierSpec
from kvtune.records.common import Settings


class PointRules(NamedTuple):
    """Where an engine keeps resume points, beside a prompt's end and a junction."""

    retention_tokens: int = 0  # at each multiple of this
    answer_tokens: int = 0  # at the last multiple of this that an answer reaches
    before_last_token: bool = True  # where the same prompt can resume; else windows reach there
    at_step_ends: bool = False
    replaces_earlier: bool = False  # a new point replaces those on its path, but for forks
    running_states: int = 1  # that a request works on


@dataclass(frozen=True, kw_only=True)
class HybridSetup:
    """It is simulated on a trace whose blocks are pages.

    A *weight* is memory or traffic in the pages that capacities count: those of `token_bytes`.
    """

    layout: Layout
    page_tokens: int  # the engine's, or the block that it enlarges them to
    engine_page_tokens: int
    token_bytes: int
    step_tokens: int
    is_async: bool = False  # a step is scheduled before the last has ended
    points: PointRules = PointRules()  # noqa: RUF009
    match_tokens: int = 0  # a hit can end inside a block, at a multiple of this
    has_slot_pool: bool = False  # the top tier is vLLM's own

    @property
    def block_tokens(self) -> int:
        """The least length that is whole blocks in every group."""
        return lcm(self.page_tokens, *(group.block_tokens for group in self.layout.groups))

    @property
    def unit_tokens(self) -> int:
        return self.match_tokens or self.block_tokens

    @property
    def has_equal_blocks(self) -> bool:
        return all(group.block_tokens == self.block_tokens for group in self.layout.groups)

    @property
    def has_states(self) -> bool:
        return any(group.kind == "recurrent" for group in self.layout.groups)

    @property
    def sparse_groups(self) -> list[SlotGroup]:
        """Those that are kept only at resume points, beside the full groups."""
        groups = self.layout.groups
        has_full = any(group.kind == "full" for group in groups)
        return [group for group in groups if has_full and group.kind in ("windowed", "recurrent")]

    @property
    def page_weight(self) -> float:
        """Of a page in the groups that keep every page."""
        return sum(self.weight(g) for g in self.layout.groups if g not in self.sparse_groups)

    @property
    def pool_shares(self) -> float:
        """A tier's size, as a multiple of its full groups' pool."""
        return 1 + sum(group.pool_ratio or 0 for group in self.sparse_groups)

    @property
    def capacity_factor(self) -> float:
        return self.page_weight * self.pool_shares

    def weight(self, group: SlotGroup) -> float:
        """Of a group's page, or of its state."""
        tokens = self.page_tokens if group.kind == "recurrent" else group.block_tokens
        return group.slot_bytes / (tokens * self.token_bytes)

    def reach_pages(self, group: SlotGroup) -> int:
        """What resuming needs of a sparse group. A state counts as the page that it follows."""
        if group.kind == "recurrent":
            return 1
        blocks = ceil((group.window_tokens - 1) / group.block_tokens)
        return max(ceil(blocks * group.block_tokens / self.page_tokens), 1)

    def settings(self) -> Settings:
        return {
            "page_tokens": self.engine_page_tokens,
            "max_num_batched_tokens": self.step_tokens,
            "async_scheduling": self.is_async,
            "hybrid_block_tokens": self.block_tokens,
            "kv_groups": [asdict(group) for group in self.layout.groups],
        }

    def in_tier(self, tier: TierSpec) -> Self:
        """A store that isn't part of the engine's own tree has one limit for all groups."""
        if tier.policy.info.hybrid:
            return self
        groups = tuple(replace(group, pool_ratio=None) for group in self.layout.groups)
        return replace(self, layout=replace(self.layout, groups=groups))

    def in_pages(self, tier: TierSpec, block_tokens: int) -> TierSpec:
        size_bytes = tier.capacity_blocks * block_tokens * self.token_bytes + tier.spare_bytes
        pages, spare_bytes = divmod(size_bytes, self.page_tokens * self.token_bytes)
        return replace(tier, capacity_blocks=pages, spare_bytes=spare_bytes)

    def dense_pages(self, capacity_pages: int) -> int:
        """The pages that a tier's policy manages, once any separate pools have their share."""
        return max(int(capacity_pages / self.pool_shares / self.page_weight + 1e-6), 1)
