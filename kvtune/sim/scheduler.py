"""One replica's continuous batching, as vLLM or SGLang does it."""

import math

import numpy as np

from kvtune.cache.pool import Pool
from kvtune.native.bits import widened
from kvtune.native.structs import Row, Struct, Table, new_row
from kvtune.policies.core.interface import NONE, Moment
from kvtune.sim.arrivals import Arrivals
from kvtune.sim.meters import Gaps, Timeline
from kvtune.sim.step_cost import StepCost
from kvtune.sim.transfers import Transfers
from kvtune.sim.waiting import WaitingQueue
from kvtune.traces.tree import Int32s

TOTALS = ("steps", "preemptions", "scheduled_tokens", "resume_hit_tokens")
PEAKS = ("peak_running", "peak_waiting", "peak_demand_pages")


def new_state() -> Row:
    counts = ("running", "waiting_pages", "unprefilled")
    state = new_row(
        clock_s=np.float64,  # the end of the step under way, or the start of the next
        is_in_step=np.bool_,
        is_blocked=np.bool_,  # the first waiting request didn't fit, and no pin has changed since
        metered_s=np.float64,
        expected_prefill=np.float64,  # of all its requests that are yet to be prefilled
        decode_s=np.float64,  # what all its requests' prompts add to a decode step
        finished=np.int64,
        prefill_step=np.int64,  # the latest with any prefill
        finished_output_tokens=np.int64,
        **dict.fromkeys((*counts, *TOTALS, *PEAKS), np.int64),
    )
    state["clock_s"] = math.inf
    return state


class Scheduler(Struct):
    pool: Pool
    requests: Table  # shared by the fleet, like the arrivals, the cost and the meters
    arrivals: Arrivals
    cost: StepCost
    timeline: Timeline
    gaps: Gaps
    transfers: Transfers
    number: int  # in the fleet
    hands_over: bool  # each request to a decode replica, once its prompt is computed
    step_tokens: int
    reserves_whole_prompt: bool
    watermark_pages: int
    is_prefill_first: bool
    steps_ahead: int  # that are already scheduled while one runs
    poll_steps: int  # decode steps that a new request waits for beyond those
    waiting: WaitingQueue
    running: Int32s  # in order of admission
    state: Row

    def receive(self, now: Moment) -> None:
        """Queue a request. The replica must have run until now."""
        state, row = self.state, self.requests[now.request]
        self.meter(now.time_s)
        self.pool.hierarchy.let_time_pass(now, True)
        self.waiting.push_back(now.request)
        state.waiting_pages += self.pool.pages_for(row.tokens)
        state.is_blocked &= not self.waiting.can_sort()
        state.expected_prefill += row.expected_prefill
        state.unprefilled += not row.prefilled_s
        state.decode_s += self.cost.decode_s[row.input_tokens]
        row.arrival_step = state.steps if state.is_in_step else NONE
        if not state.is_in_step:
            state.clock_s = now.time_s

    def start_step(self) -> None:
        """Without work to overlap, the scheduler sees every request that has arrived."""
        state, now_s = self.state, float(self.state.clock_s)
        self.meter(now_s)
        state.clock_s = math.inf
        # Attempt 0 only prefills, 1 also decodes, and 2 also admits the latest arrivals.
        for attempt in range(0 if self.is_prefill_first else 1, 3):
            if not state.is_in_step and (attempt < 2 or self.waiting.length()):
                self.fill_step(now_s, attempt > 0, attempt == 2)
        if not state.is_in_step:
            self.count_steps(0, 0)

    def fill_step(self, now_s: float, may_decode: bool, sees_all: bool) -> None:
        """Start a step if anything can run. If not, set the clock to when a load next ends."""
        state = self.state
        preemptions_before, budget = state.preemptions, self.step_tokens
        place, attention_s, has_prefill, must_sort = 0, 0.0, False, self.waiting.can_sort()
        while budget:
            if place >= state.running:
                may_admit = state.preemptions == preemptions_before and self.could_admit()
                if not may_admit:
                    break
                seen_step = int(state.steps) if sees_all else self.last_seen_step()
                if must_sort:
                    self.waiting.sort_by_hits(self.pool, seen_step)
                    must_sort = False
                if not (self.waiting.first_came_by(seen_step) and self.admit_next(budget, now_s)):
                    break
            now = Moment(widened(self.running[place]), now_s)
            row, place = self.requests[now.request], place + 1
            start = int(row.computed_tokens)
            if not may_decode and start >= row.input_tokens and start + 1 == row.tokens:
                continue
            stop = self.pool.step_end(row, start, budget)
            if row.ready_s > now_s:
                state.clock_s = min(state.clock_s, row.ready_s)
            elif stop > start and self.make_space(now, stop):
                self.compute(now, stop)
                budget -= stop - start
                attention_s += self.cost.chunk_attention_s(start, stop)
                has_prefill |= stop - start > 1
        tokens = self.step_tokens - budget
        if tokens:
            state.is_in_step = True
            state.clock_s = now_s + self.cost.step_s(tokens, attention_s, has_prefill)
            self.count_steps(1, tokens)
            state.prefill_step = state.steps if has_prefill else state.prefill_step

    def last_seen_step(self) -> int:
        """Requests that arrived during this step, or earlier, came before the next was planned."""
        planned_step = self.state.steps - self.steps_ahead
        polled_step = max(planned_step - self.poll_steps, self.state.prefill_step)
        return int(max(min(planned_step, polled_step), NONE))

    def could_admit(self) -> bool:
        state = self.state
        has_seat = state.running < len(self.running)
        return bool(self.waiting.length() and has_seat and not state.is_blocked)

    def admit_next(self, budget: int, now_s: float) -> bool:
        """Start the first waiting request if it passes the fit test. It never preempts."""
        state, pool, now = self.state, self.pool, Moment(widened(self.waiting.first()), now_s)
        row = self.requests[now.request]
        if not row.was_looked_up:
            row.was_looked_up = True
            pool.hierarchy.let_time_pass(now, False)
        hit_blocks = pool.look_up(row, now.request)
        hit_tokens = cached_tokens = min(hit_blocks * pool.page_tokens, row.tokens - 1)
        if row.awaits_transfer:  # only its last token is run here
            hit_tokens = row.tokens - 1
            hit_blocks = pool.take_over(row, hit_tokens)
        stop = pool.step_end(row, hit_tokens, budget)
        if stop == hit_tokens:
            return False
        tested_tokens = row.tokens if self.reserves_whole_prompt else stop
        spare_pages = self.watermark_pages if state.running else 0
        if not pool.can_admit(row, hit_tokens, stop, tested_tokens, spare_pages):
            state.is_blocked = self.reserves_whole_prompt  # a chunk's size depends on the step
            return False

        self.waiting.pop_front()
        state.waiting_pages -= pool.pages_for(row.tokens)
        self.running[state.running] = now.request
        state.running += 1
        offered_blocks, row.computed_tokens = 0, hit_tokens
        row.load_s += pool.load_s(now.request)
        row.ready_s = max(row.ready_s, pool.start_loads(now))  # preemption doesn't speed one up
        if row.awaits_transfer:
            pool.hierarchy.note_use(now.request)
            row.awaits_transfer, row.taken_over_s = False, now_s
            row.ready_s = self.transfers.start(row, self.number, cached_tokens, now_s)
        elif row.was_admitted:
            state.resume_hit_tokens += hit_tokens
        else:
            row.was_admitted, row.admitted_s, row.hit_tokens = True, now_s, hit_tokens
            row.junction_tokens = pool.hierarchy.junction_tokens(now.request)
            offered_blocks = row.input_tokens // pool.page_tokens
            pool.hierarchy.book_hits(now.request)
        # Others are admitted while it loads, so it keeps all the room that it was tested for.
        reserved_tokens = tested_tokens if row.ready_s > now_s else stop
        pool.admit(row, now, hit_blocks, reserved_tokens, offered_blocks)
        return True

    def make_space(self, now: Moment, tokens: int) -> bool:
        """Preempt the newest requests until this one has room for `tokens`, or is preempted."""
        state = self.state
        while not self.pool.can_compute(self.requests[now.request], now, tokens):
            state.running -= 1
            victim = int(self.running[state.running])
            self.release(Moment(widened(victim), now.time_s), False)
            self.waiting.push_front(victim)
            state.waiting_pages += self.pool.pages_for(self.requests[victim].tokens)
            state.preemptions += 1
            if victim == now.request:
                return False
        return True

    def compute(self, now: Moment, stop: int) -> None:
        row = self.requests[now.request]
        again = min(stop, row.reached_tokens)
        if again > row.computed_tokens:
            row.recomputed_tokens += again - row.computed_tokens
            row.recompute_s += self.cost.prefill_s(row.computed_tokens, again)
        if self.pool.compute(row, now, stop):
            self.state.is_blocked = False
        row.computed_tokens, row.reached_tokens = stop, max(stop, row.reached_tokens)
        row.is_in_step = True

    def finish_step(self) -> None:
        state, now_s, kept = self.state, float(self.state.clock_s), 0
        self.meter(now_s)
        state.is_in_step = False
        for request in self.running[: state.running]:
            row, now = self.requests[request], Moment(widened(request), now_s)
            has_token = row.is_in_step and row.computed_tokens == row.tokens
            row.is_in_step = False
            if has_token and not row.prefilled_s:
                self.end_prefill(row, now)
            if has_token and not self.hands_over:
                self.emit_token(row, now_s)
            if has_token and (self.hands_over or row.tokens == row.final_tokens):
                self.let_go(row, now)
            else:
                self.running[kept] = request
                kept += 1
        state.running = kept
        # What rounding leaves of these sums would decide every tie between idle replicas.
        state.expected_prefill *= state.unprefilled > 0
        state.decode_s *= self.unfinished() > 0

    def end_prefill(self, row: Row, now: Moment) -> None:
        self.pool.publish(row, now)
        self.state.expected_prefill -= row.expected_prefill
        self.state.unprefilled -= 1
        row.prefilled_s, row.expected_prefill = now.time_s, 0.0

    def emit_token(self, row: Row, now_s: float) -> None:
        if row.tokens == row.input_tokens:
            row.first_token_s = now_s
        else:
            self.gaps.add(now_s - row.last_token_s, 1)
        row.tokens, row.last_token_s = row.tokens + 1, now_s

    def let_go(self, row: Row, now: Moment) -> None:
        """Departure: an engine keeps a prompt pinned until its transfer has ended."""
        state = self.state
        self.release(now, True)
        self.pool.hierarchy.note_finish(max(row.tokens - row.input_tokens, 1), now)
        state.decode_s -= self.cost.decode_s[row.input_tokens]
        state.finished += 1
        state.finished_output_tokens += row.tokens - row.input_tokens
        if self.hands_over:
            row.awaits_transfer, row.was_looked_up = True, False
            row.reached_tokens -= 1  # running the last token again is no waste
            self.arrivals.note_prefill(now.request, now.time_s)
        else:
            self.arrivals.note_answer(now.request, now.time_s)

    def release(self, now: Moment, is_finished: bool) -> None:
        self.pool.release(self.requests[now.request], now, is_finished)
        self.state.is_blocked = False

    def unfinished(self) -> int:
        return self.waiting.length() + int(self.state.running)

    def count_steps(self, steps: int, tokens: int) -> None:
        state = self.state
        state.steps += steps
        state.scheduled_tokens += tokens
        state.peak_running = max(state.peak_running, state.running)
        state.peak_waiting = max(state.peak_waiting, self.waiting.length())
        demand_pages = self.pool.used_pages() + state.waiting_pages
        state.peak_demand_pages = max(state.peak_demand_pages, demand_pages)

    def meter(self, now_s: float) -> None:
        """Book the levels that have held since the last call. Call it before they change."""
        state, pool = self.state, self.pool
        if now_s > state.metered_s:
            pinned, cached, busy = pool.used_pages(), pool.idle_pages(), int(state.is_in_step)
            levels = pinned, cached, self.waiting.length(), state.running, busy
            self.timeline.add(state.metered_s, now_s, levels)
            state.metered_s = now_s
