"""One replica's continuous batching, as vLLM 0.35.0 does it when synchronous and first come."""

import math

import numpy as np

from kvtune.cache.hierarchy import let_time_pass
from kvtune.native.structs import Row, Struct, Table, new_row
from kvtune.policies.core.interface import NONE, Moment
from kvtune.sim.memory import Memory
from kvtune.sim.meters import Gaps, Timeline
from kvtune.sim.step_cost import StepCost
from kvtune.traces.tree import Int32s

TOTALS = ("steps", "preemptions", "scheduled_tokens", "resume_hit_tokens")
PEAKS = ("peak_running", "peak_waiting", "peak_demand_pages")


def new_state() -> Row:
    counts = ("running", "waiting", "waiting_pages", "first_waiting", "last_waiting", "admitted")
    state = new_row(
        clock_s=np.float64,  # the end of the step under way, or the start of the next
        is_in_step=np.bool_,
        metered_s=np.float64,
        backlog_s=np.float64,  # of prefill that is yet to be done
        decode_s=np.float64,  # what all its requests' prompts add to a decode step
        finished=np.int64,
        finished_output_tokens=np.int64,
        **dict.fromkeys((*counts, *TOTALS, *PEAKS), np.int64),
    )
    state["clock_s"] = math.inf
    return state


class Scheduler(Struct):
    memory: Memory
    requests: Table  # shared by the fleet, like the cost and the meters
    cost: StepCost
    timeline: Timeline
    gaps: Gaps
    step_tokens: int
    reserves_whole_prompt: bool
    watermark_pages: int
    running: Int32s  # in order of admission
    state: Row

    def receive(self, now: Moment) -> None:
        """Queue a request. The replica must have run until now."""
        state, row = self.state, self.requests[now.request]
        self.meter(now.time_s)
        let_time_pass(self.memory.hierarchy, now)
        self.enqueue(now.request, False)
        state.backlog_s += row.backlog_s
        state.decode_s += self.cost.decode_s[row.input_tokens]
        if not state.is_in_step:
            state.clock_s = now.time_s

    def run_until(self, now_s: float) -> None:
        """End the steps that end by `now_s`, and start those that start before it."""
        state = self.state
        while True:
            if state.is_in_step and state.clock_s <= now_s:
                self.finish_step()
            if state.is_in_step or state.clock_s >= now_s:
                return
            self.start_step()

    def start_step(self) -> None:
        state, now_s = self.state, float(self.state.clock_s)
        self.meter(now_s)
        preemptions_before, budget = state.preemptions, self.step_tokens
        place, attention_s, overhead_s, wake_s = 0, 0.0, 0.0, math.inf
        while budget:
            may_admit = state.preemptions == preemptions_before
            if place >= state.running and not (may_admit and self.admit_next(budget, now_s)):
                break
            request = int(self.running[place])
            row, place = self.requests[request], place + 1
            start = int(row.computed_tokens)
            stop = min(int(row.tokens), start + budget)
            if row.ready_s > now_s:
                wake_s = min(wake_s, row.ready_s)
            elif self.make_space(request, stop, now_s):
                self.compute(request, stop, now_s)
                budget -= stop - start
                attention_s += self.cost.chunk_attention_s(start, stop)
                overhead_s = self.cost.prefill_overhead_s if stop - start > 1 else overhead_s
        tokens = self.step_tokens - budget
        step_s = self.cost.weights_s[tokens] + attention_s + overhead_s
        state.is_in_step = tokens > 0
        state.clock_s = now_s + step_s if tokens else wake_s
        self.count_step(tokens)

    def admit_next(self, budget: int, now_s: float) -> bool:
        """Start the first waiting request if it passes the fit test. It never preempts."""
        state, memory = self.state, self.memory
        if not state.waiting or state.running == len(self.running):
            return False
        request = int(state.first_waiting)
        row = self.requests[request]
        hit_blocks = memory.look_up(request, row.tokens)
        hit_tokens = min(hit_blocks * memory.page_tokens, row.tokens - 1)
        chunk_pages = memory.pages_for(min(row.tokens, hit_tokens + budget))
        tested_pages = memory.pages_for(row.tokens) if self.reserves_whole_prompt else chunk_pages
        spare_pages = memory.free_pages() - (self.watermark_pages if state.running else 0)
        if tested_pages - memory.shared_hit_blocks() > spare_pages:
            return False

        state.first_waiting, state.waiting = row.next_waiting, state.waiting - 1
        state.waiting_pages -= memory.pages_for(row.tokens)
        self.running[state.running] = request
        state.running += 1
        loaded_tokens = max(hit_tokens - memory.hbm_hit_blocks() * memory.page_tokens, 0)
        if row.left_before:
            state.resume_hit_tokens += hit_tokens
        else:
            row.admitted_s, row.hit_tokens, row.loaded_tokens = now_s, hit_tokens, loaded_tokens
            state.admitted += 1
        row.load_s += memory.load_s()
        row.computed_tokens, row.ready_s = hit_tokens, memory.start_loads(now_s)
        # Others are admitted while it loads, so it keeps all the room that it was tested for.
        pages = tested_pages if row.ready_s > now_s else chunk_pages
        memory.hold(row, Moment(request, now_s), pages, hit_blocks, not row.left_before)
        return True

    def make_space(self, request: int, tokens: int, now_s: float) -> bool:
        """Preempt the newest requests until `request` has room for `tokens`, or is preempted."""
        state, memory = self.state, self.memory
        extra_tokens = tokens - self.requests[request].pages * memory.page_tokens
        while extra_tokens > 0 and memory.pages_for(extra_tokens) > memory.free_pages():
            state.running -= 1
            victim = int(self.running[state.running])
            self.release(victim, now_s)
            self.enqueue(victim, True)
            state.preemptions += 1
            if victim == request:
                return False
        return True

    def compute(self, request: int, stop: int, now_s: float) -> None:
        """Blocks can be found from the moment that the step which fills them is scheduled."""
        row, memory = self.requests[request], self.memory
        row.recomputed_tokens += max(min(stop, row.reached_tokens) - row.computed_tokens, 0)
        row.computed_tokens, row.reached_tokens = stop, max(stop, row.reached_tokens)
        row.is_in_step = True
        fills_a_block = stop >= (row.pinned_blocks + 1) * memory.page_tokens
        if fills_a_block or stop > row.pages * memory.page_tokens:
            pages = max(row.pages, memory.pages_for(stop))
            blocks = max(row.pinned_blocks, min(stop // memory.page_tokens, row.known_blocks))
            memory.hold(row, Moment(request, now_s), pages, blocks, False)

    def finish_step(self) -> None:
        state, now_s, kept = self.state, float(self.state.clock_s), 0
        self.meter(now_s)
        state.is_in_step = False
        for request in self.running[: state.running]:
            row = self.requests[request]
            if row.is_in_step and row.computed_tokens == row.tokens:
                self.emit_token(row, now_s)
            row.is_in_step = False
            if row.tokens < row.final_tokens:
                self.running[kept] = request
                kept += 1
            else:
                self.release(request, now_s)
                state.decode_s -= self.cost.decode_s[row.input_tokens]
                state.finished += 1
                state.finished_output_tokens += row.final_tokens - row.input_tokens
        state.running = kept

    def emit_token(self, row: Row, now_s: float) -> None:
        if row.tokens == row.input_tokens:
            row.first_token_s = now_s
            self.state.backlog_s -= row.backlog_s
        else:
            self.gaps.add(now_s - row.last_token_s)
        row.tokens, row.last_token_s = row.tokens + 1, now_s

    def release(self, request: int, now_s: float) -> None:
        row = self.requests[request]
        self.memory.let_go(row, Moment(request, now_s))
        row.left_before = row.left_before or self.state.admitted

    def enqueue(self, request: int, at_front: bool) -> None:
        state, row = self.state, self.requests[request]
        row.next_waiting = state.first_waiting if at_front else NONE
        if not state.waiting:
            state.first_waiting = state.last_waiting = request
        elif at_front:
            state.first_waiting = request
        else:
            self.requests[state.last_waiting].next_waiting = request
            state.last_waiting = request
        state.waiting += 1
        state.waiting_pages += self.memory.pages_for(row.tokens)

    def count_step(self, tokens: int) -> None:
        state = self.state
        state.steps += tokens > 0
        state.scheduled_tokens += tokens
        state.peak_running = max(state.peak_running, state.running)
        state.peak_waiting = max(state.peak_waiting, state.waiting)
        demand_pages = self.memory.used_pages() + state.waiting_pages
        state.peak_demand_pages = max(state.peak_demand_pages, demand_pages)

    def meter(self, now_s: float) -> None:
        """Book the levels that have held since the last call. Call it before they change."""
        state, memory = self.state, self.memory
        if now_s > state.metered_s:
            pinned, cached, busy = memory.used_pages(), memory.idle_pages(), int(state.is_in_step)
            levels = pinned, cached, state.waiting, state.running, busy
            self.timeline.add(state.metered_s, now_s, levels)
            state.metered_s = now_s
