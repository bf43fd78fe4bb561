"""Which replica gets a request."""

import math
from typing import Self

import numpy as np

from kvtune.analysis.conversations import conversation_of
from kvtune.engines.routers import (
    ROUTERS,
    SGLANG_LEAST_MATCH,
    SGLANG_UNEVEN_FACTOR,
    SGLANG_UNEVEN_REQUESTS,
    OwnIndex,
    Scoring,
    Weights,
)
from kvtune.native.pointers import StructList
from kvtune.native.structs import Row, Struct, Table, new_row, new_table
from kvtune.policies.core.interface import NONE, Moment
from kvtune.policies.core.per_trace import once_per_trace
from kvtune.policies.core.rng import Rng
from kvtune.sim.deployment import Deployment
from kvtune.sim.router_index import RouterIndex
from kvtune.sim.scheduler import Scheduler
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Floats, Int32s, Int64s

_RANDOM = Scoring.RANDOM.value
_IN_TURN = Scoring.IN_TURN.value
_LEAST_DELAY = Scoring.LEAST_DELAY.value
_WEIGHTED_SCORERS = Scoring.WEIGHTED_SCORERS.value
_FEWEST_BLOCKS = Scoring.FEWEST_BLOCKS.value
_BY_CONVERSATION = Scoring.BY_CONVERSATION.value
_AFFINITY_UNTIL_UNEVEN = Scoring.AFFINITY_UNTIL_UNEVEN.value
_STATE = (
    *("next_in_turn", "answers_seen", "most_coming_tokens"),
    *("least_waiting", "most_waiting", "least_unfinished", "most_unfinished"),
)

_conversation_of = once_per_trace(conversation_of)


class Router(Struct):
    """Scores every replica and takes the lowest. Ties go round in turn.

    Departure: it sees a request wait from the moment that it is sent. llm-d reads each engine's
    gauges every 50 ms, and those count a request only once a step has passed it over.
    """

    scoring: int
    tier_weights: Floats  # by level
    weights: Weights
    guesses_hits: bool  # from its own index
    counts_unfinished: bool
    pool_pages: int
    offers: Table  # by replica that takes new requests: what it has for the current one
    sent: RouterIndex
    rng: Rng
    conversation: Int64s
    home: Int32s  # by conversation
    state: Row

    @classmethod
    def of(cls, trace: Trace, deployment: Deployment) -> Self:
        rules, count, plan = ROUTERS[deployment.router], deployment.replicas, deployment.plan
        scoring = rules.scoring if count > 1 else Scoring.IN_TURN
        guesses_hits = count > 1 and rules.own_index is not None
        counts_unfinished = scoring in (Scoring.FEWEST_BLOCKS, Scoring.LEAST_DELAY)
        conversation = np.zeros(len(trace), np.int64)
        if scoring is Scoring.BY_CONVERSATION:
            conversation = _conversation_of(trace).astype(np.int64)
        own_index, kept = rules.own_index or OwnIndex(), (guesses_hits, counts_unfinished)
        offers = new_table(
            count,
            hit_tokens=np.int64,
            coming_tokens=np.int64,  # that it will hit once the prompts ahead of it are computed
            known_blocks=np.float64,  # as this router sees and weighs them
            load_s=np.float64,
            prefill=np.float64,
        )
        return cls(
            int(scoring),
            np.array([rules.tier_weights.get(name, 0.0) for name in plan.names]),
            rules.weights,
            *kept,
            plan.tiers[0].capacity_blocks,
            offers,
            RouterIndex.of(trace, own_index, deployment.pool_tokens, *(count * k for k in kept)),
            Rng.of(deployment.seed),
            conversation,
            np.full(conversation.max() + 1, NONE, np.int32),
            new_row(**dict.fromkeys(_STATE, np.int64), mean_output_tokens=np.float64),
        )

    def route(self, replicas: StructList[Scheduler], now: Moment) -> int:
        row, count = replicas.first.requests[now.request], len(self.offers)
        if row.awaits_transfer:
            return self.least_filled_decoder(replicas)
        chosen, lowest = 0, math.inf
        if count > 1:
            self.forget_answered(replicas)
            self.collect_offers(replicas, row, now.request)
            self.survey_loads(replicas)
        for turn in range(count if count > 1 else 0):
            index = (self.state.next_in_turn + turn) % count
            score = self.score(replicas.at(index), row, now.request)
            if score < lowest:
                chosen, lowest = index, score
        offer, self.home[self.conversation[now.request]] = self.offers[chosen], chosen
        row.replica, row.routed_hit_tokens = chosen, offer.hit_tokens
        row.expected_prefill = offer.prefill
        if self.guesses_hits:
            self.sent.note_sent(chosen, now)
        if self.counts_unfinished:
            self.sent.note_start(chosen)
        self.state.next_in_turn += 1
        return chosen

    def least_filled_decoder(self, replicas: StructList[Scheduler]) -> int:
        chosen, fewest_pages = 0, 2**62
        for index in range(len(self.offers), replicas.length()):
            replica = replicas.at(index)
            pages = replica.pool.used_pages() + replica.state.waiting_pages
            if pages < fewest_pages:
                chosen, fewest_pages = index, pages
        return chosen

    def forget_answered(self, replicas: StructList[Scheduler]) -> None:
        arrivals, state = replicas.first.arrivals, self.state
        while self.counts_unfinished and state.answers_seen < arrivals.state.answered:
            request = arrivals.answered[state.answers_seen]
            self.sent.follow(request)
            self.sent.note_end(replicas.first.requests[request].replica)
            state.answers_seen += 1

    def collect_offers(self, replicas: StructList[Scheduler], row: Row, request: int) -> None:
        self.sent.follow(request)
        self.state.most_coming_tokens = 0
        for index in range(len(self.offers)):
            replica, offer, most_tokens = (
                replicas.at(index),
                self.offers[index],
                row.tokens - 1,
            )
            pool = replica.pool
            offer.hit_tokens = min(pool.look_up(row, request) * pool.page_tokens, most_tokens)
            offer.load_s, offer.coming_tokens = pool.load_s(request), offer.hit_tokens
            offer.known_blocks = self.sent.guessed_blocks(index) if self.guesses_hits else 0
            for level in range(len(self.tier_weights)):
                served = pool.hierarchy.tiers.at(level).served
                offer.known_blocks += self.tier_weights[level] * served.size.blocks
            if self.scoring == _LEAST_DELAY and replica.state.unprefilled:
                sent_tokens = self.sent.unfinished_blocks(index) * pool.page_tokens
                offer.coming_tokens = max(offer.hit_tokens, min(sent_tokens, most_tokens))
            row.best_hit_tokens = max(row.best_hit_tokens, offer.hit_tokens)
            self.state.most_coming_tokens = max(self.state.most_coming_tokens, offer.coming_tokens)

    def survey_loads(self, replicas: StructList[Scheduler]) -> None:
        """A router can't know the length of an answer ahead, only that of the finished ones."""
        state, finished, output_tokens = self.state, 0, 0
        state.least_waiting = state.least_unfinished = 2**62
        state.most_waiting = state.most_unfinished = 0
        for index in range(len(self.offers)):
            replica = replicas.at(index)
            state.least_waiting = min(state.least_waiting, replica.waiting.length())
            state.most_waiting = max(state.most_waiting, replica.waiting.length())
            state.least_unfinished = min(state.least_unfinished, replica.unfinished())
            state.most_unfinished = max(state.most_unfinished, replica.unfinished())
            finished += replica.state.finished
            output_tokens += replica.state.finished_output_tokens
        state.mean_output_tokens = output_tokens / max(finished, 1)

    def score(self, replica: Scheduler, row: Row, request: int) -> float:
        scoring = self.scoring
        if scoring == _RANDOM:
            return self.rng.fraction()
        if scoring == _IN_TURN:
            return 0.0
        if scoring == _LEAST_DELAY:
            return self.added_delay_s(replica, row)
        if scoring == _WEIGHTED_SCORERS:
            return -self.weighted_scorers(replica)
        if scoring == _FEWEST_BLOCKS:
            return self.potential_blocks(replica, row)
        if scoring == _AFFINITY_UNTIL_UNEVEN and self.has_affinity(replica, row):
            return -float(self.offers[replica.number].known_blocks)
        if scoring == _BY_CONVERSATION and self.home[self.conversation[request]] == replica.number:
            return -1.0
        return float(replica.unfinished())

    def added_delay_s(self, replica: Scheduler, row: Row) -> float:
        """The time that the request would wait here, plus the time that it makes others wait.

        Only what it would repeat counts as a stall of the others. Counting all of its prefill
        would send long prompts to one replica and short ones to another, and unbalance them.
        """
        state, offer, cost = replica.state, self.offers[replica.number], replica.cost
        offer.prefill = cost.prefill_s(offer.coming_tokens, row.input_tokens)
        repeated_s = cost.prefill_s(offer.coming_tokens, self.state.most_coming_tokens)
        waits_s = state.expected_prefill + offer.load_s + offer.prefill
        decode_s = self.state.mean_output_tokens * state.decode_s
        return float(waits_s + decode_s + (1 + replica.unfinished()) * repeated_s)

    def weighted_scorers(self, replica: Scheduler) -> float:
        state, weights = self.state, self.weights
        prefix = self.offers[replica.number].known_blocks / max(self.sent.prompt.size.blocks, 1)
        spread = max(state.most_waiting - state.least_waiting, 1)
        queue = 1 - (replica.waiting.length() - state.least_waiting) / spread
        kv_free = 1 - replica.pool.used_pages() / self.pool_pages
        return float(weights.prefix * prefix + weights.queue * queue + weights.kv_use * kv_free)

    def potential_blocks(self, replica: Scheduler, row: Row) -> float:
        offer, page_tokens = self.offers[replica.number], replica.pool.page_tokens
        offer.prefill = (row.input_tokens - offer.hit_tokens) / page_tokens
        blocks = replica.state.expected_prefill + row.input_tokens / page_tokens
        active_blocks = 0 if replica.hands_over else self.sent.active_blocks(replica.number)
        return float(self.weights.prefill * max(blocks - offer.known_blocks, 0.0) + active_blocks)

    def has_affinity(self, replica: Scheduler, row: Row) -> bool:
        least, most = self.state.least_unfinished, self.state.most_unfinished
        is_uneven = most - least > SGLANG_UNEVEN_REQUESTS and most > SGLANG_UNEVEN_FACTOR * least
        known_tokens = self.offers[replica.number].known_blocks * replica.pool.page_tokens
        return bool(not is_uneven and known_tokens > SGLANG_LEAST_MATCH * row.input_tokens)
