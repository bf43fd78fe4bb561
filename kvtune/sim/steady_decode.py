"""Most steps only add a token to each of the same requests. This runs them in a tight loop."""

import math

from kvtune.native.bits import widened
from kvtune.native.jit import helper
from kvtune.policies.core.interface import Moment
from kvtune.sim.scheduler import Scheduler


@helper
def run_steady_steps(replica: Scheduler, until_s: float) -> None:
    """Run the whole steps that end by `until_s` and change nothing but lengths and pages.

    Call it just after a step. The times and counts are exactly those of single steps.
    """
    state, pool, requests, cost = replica.state, replica.pool, replica.requests, replica.cost
    most_steps, batch_size, wake_s = _steady_stretch(replica)
    if most_steps <= 0 or not batch_size:
        return
    running, began_s = replica.running[: state.running], float(state.clock_s)
    steps, now_s, state.is_in_step = 0, began_s, True
    while steps < most_steps and now_s < wake_s:
        attention_s, extended = 0.0, 0
        for request in running:
            row = requests[request]
            if row.ready_s <= began_s:
                attention_s += cost.decode_s[row.tokens + steps]
                extended += row.tokens + steps > pool.room_tokens(row)
        end_s = now_s + (cost.weights_s[batch_size] + attention_s)
        if end_s > until_s or not pool.can_extend(extended):
            break
        if extended:
            replica.meter(now_s)
            for request in running:
                row = requests[request]
                if row.ready_s <= began_s and row.tokens + steps > pool.room_tokens(row):
                    pool.extend(row, Moment(widened(request), now_s), row.tokens + steps)
        replica.gaps.add(end_s - now_s, batch_size)
        steps, now_s = steps + 1, end_s
    if steps:
        replica.meter(now_s)
        replica.count_steps(steps, steps * batch_size)
        for request in running:
            row = requests[request]
            if row.ready_s <= began_s:
                row.tokens, row.last_token_s = row.tokens + steps, now_s
                row.computed_tokens = row.reached_tokens = row.tokens - 1
    state.clock_s, state.is_in_step = now_s, False


@helper
def _steady_stretch(replica: Scheduler) -> tuple[int, int, float]:
    """The steps until a request ends or fills a block, their batch, and when a load next ends."""
    state, most_steps, batch_size, wake_s = replica.state, 2**31, 0, math.inf
    if replica.could_admit() or state.running > replica.step_tokens:
        return 0, 0, wake_s
    for request in replica.running[: state.running]:
        row = replica.requests[request]
        if row.ready_s > state.clock_s:
            wake_s = min(wake_s, row.ready_s)
        elif row.last_token_s == state.clock_s:
            last_tokens = min(row.final_tokens - 1, replica.pool.next_findable_tokens(row))
            most_steps, batch_size = min(most_steps, last_tokens - row.tokens), batch_size + 1
        else:
            return 0, 0, wake_s
    return most_steps, batch_size, wake_s
