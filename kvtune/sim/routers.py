"""Which replica gets a request."""

import math
from typing import Self

import numpy as np

from kvtune.analysis.conversations import conversation_of
from kvtune.cache.assembly import Caches
from kvtune.cache.hierarchy import Hierarchy
from kvtune.cache.plan import TierSpec
from kvtune.native.pointers import StructList, item_at
from kvtune.native.structs import Row, Struct, new_row
from kvtune.policies.core.interface import NONE, Moment
from kvtune.policies.core.rng import Rng
from kvtune.policies.spec import PolicySpec
from kvtune.records.choices import RouterName
from kvtune.sim.deployment import Deployment
from kvtune.sim.scheduler import Scheduler
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Int32s, Int64s

_RANDOM, _ROUND_ROBIN, _LEAST_LOAD, _STICKY, _PREFIX, _PREFIX_APPROX = range(len(RouterName))


class Router(Struct):
    """Scores every replica and takes the lowest. Ties go round in turn."""

    kind: int
    rng: Rng
    conversation: Int64s
    home: Int32s  # by conversation
    views: StructList[Hierarchy]  # by replica: an LRU of the prompts that were sent there
    state: Row

    @classmethod
    def of(cls, trace: Trace, deployment: Deployment) -> Self:
        kind = list(RouterName).index(deployment.router) if deployment.replicas > 1 else _RANDOM
        conversation = conversation_of(trace) if kind == _STICKY else np.zeros(len(trace), np.int64)
        view = TierSpec(PolicySpec.parse("lru"), deployment.plan.joint_capacity_blocks)
        caches = Caches(trace, np.zeros(1), [view])
        views = range(deployment.replicas if kind == _PREFIX_APPROX else 1)
        return cls(
            kind,
            Rng.of(deployment.seed),
            conversation.astype(np.int64),
            np.full(conversation.max() + 1, NONE, np.int32),
            StructList.of([caches.add_replica() for _ in views]),
            new_row(next_in_turn=np.int64),
        )

    def route(self, replicas: StructList[Scheduler], now: Moment) -> int:
        row, count = replicas.first.requests[now.request], replicas.length()
        output_tokens = self.mean_output_tokens(replicas)
        chosen, lowest = 0, math.inf
        for turn in range(count if count > 1 else 0):
            index = (self.state.next_in_turn + turn) % count
            replica = item_at(replicas, index)
            hit_tokens = self.hit_tokens(replica.pool.look_up(row, now.request), row)
            row.best_hit_tokens = max(row.best_hit_tokens, hit_tokens)
            known_tokens, load_s = hit_tokens, replica.pool.load_s(now.request)
            if self.kind == _PREFIX_APPROX:
                view, load_s = item_at(self.views, index), 0.0
                known_tokens = self.hit_tokens(view.look_up(now.request, row.input_tokens), row)
            prefill_s = replica.cost.prefill_s(known_tokens, row.input_tokens)
            if self.kind >= _PREFIX:
                score = self.added_delay_s(replica, row, prefill_s, output_tokens) + load_s
            else:
                score = self.blind_score(replica, index, now.request)
            if score < lowest:
                chosen, lowest = index, score
                row.routed_hit_tokens, row.backlog_s = hit_tokens, prefill_s
        self.home[self.conversation[now.request]] = chosen
        if self.kind == _PREFIX_APPROX:
            view = item_at(self.views, chosen)
            view.prompt.keep_above(row.input_tokens // replicas.first.pool.page_tokens)
            view.store_from(0, view.prompt, now)
        self.state.next_in_turn += 1
        return chosen

    def hit_tokens(self, hit_blocks: int, row: Row) -> int:
        page_tokens = self.views.first.tiers.first.rules.block_tokens
        return int(min(hit_blocks * page_tokens, row.input_tokens - 1))

    def blind_score(self, replica: Scheduler, index: int, request: int) -> float:
        if self.kind == _RANDOM:
            return self.rng.fraction()
        if self.kind == _ROUND_ROBIN:
            return 0.0
        if self.kind == _STICKY and self.home[self.conversation[request]] == index:
            return -1.0
        return float(replica.state.waiting + replica.state.running)

    def added_delay_s(
        self, replica: Scheduler, row: Row, prefill_s: float, output_tokens: float
    ) -> float:
        """The time that the request would wait here, plus the time that it makes others wait.

        Its prefill stalls all that are there, and they lengthen each other's decode steps.
        """
        state = replica.state
        others = state.waiting + state.running
        if not others:
            return prefill_s
        decode_s = state.decode_s + others * replica.cost.decode_s[row.input_tokens]
        return float(state.backlog_s + (1 + others) * prefill_s + output_tokens * decode_s)

    def mean_output_tokens(self, replicas: StructList[Scheduler]) -> float:
        """Of the finished requests: a router can't know the length of an answer ahead."""
        requests = tokens = 0
        for index in range(replicas.length()):
            state = item_at(replicas, index).state
            requests, tokens = requests + state.finished, tokens + state.finished_output_tokens
        return tokens / max(requests, 1)
