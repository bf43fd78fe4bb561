"""The simulation that `validate` both predicts with and records."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from kvtune.advice.screen import Screen
from kvtune.cache.assembly import Caches
from kvtune.cache.plan import TierSpec
from kvtune.native.callbacks import raise_pending
from kvtune.sim.replay import Outcome, Replayer, replay_requests


class ByRunsReplayer(Replayer):
    """Stores each request at once. The pools that follow a prefill's steps report no moves."""

    def compile(self, plans: Sequence[Sequence[TierSpec]]) -> None:
        """Its runs aren't timed."""

    def caches(self, specs: Sequence[TierSpec]) -> Caches:
        serving = self.serving and replace(self.serving, counts_slots=False)
        trace, prefix_cost, specs, hybrid = replace(self, serving=serving).in_pages(specs)
        return Caches(trace, prefix_cost, specs, self.hit_rule, hybrid=hybrid)

    def run(
        self, specs: Sequence[TierSpec], on_progress: Callable[[float], None] = lambda share: None
    ) -> Outcome:
        caches = self.caches(specs)
        replay_requests(caches.add_replica(), self.trace.arrival_s, 0, len(self.trace))
        raise_pending()
        evicted = tuple(int(tier.cache.blocks.evicted) for (tier,) in caches.tiers)
        filled = tuple(map(caches.has_filled, range(len(specs))))
        return Outcome(caches.ledger, caches.trace.block_tokens, evicted, filled, 0.0, ())


class ByRunsScreen(Screen):
    @cached_property
    def replayer(self) -> ByRunsReplayer:
        return ByRunsReplayer(self.trace, self.accounting.prefix_cost, self.hit_rule, self.serving)
