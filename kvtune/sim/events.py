"""The order in which a fleet's arrivals, step ends and finished loads are handled."""

import math

from kvtune.native.bits import widened
from kvtune.native.jit import helper, kernel
from kvtune.native.pointers import StructList
from kvtune.native.structs import Struct
from kvtune.policies.core.heap import Heap
from kvtune.policies.core.interface import Moment
from kvtune.sim.routers import Router
from kvtune.sim.scheduler import Scheduler
from kvtune.sim.steady_decode import run_steady_steps

_SURELY_LESS = 0.999  # than a sum of steps, whatever its rounding


class Fleet(Struct):
    replicas: StructList[Scheduler]  # any that only decode come last
    router: Router
    due: Heap  # replicas by their next event
    quiet: Heap  # replicas by the earliest time at which they might cause an arrival
    takes_turns: bool  # replicas affect each other, so their events go in order of time
    answers_send: bool  # a client waits for an answer before it sends
    skips_ahead: bool  # over steps that only decode


@kernel
def run_events(fleet: Fleet, most_arrivals: int) -> int:
    """Return the arrivals that it has handled: fewer once the run is over."""
    replicas, due, arrived = fleet.replicas, fleet.due, 0
    arrivals = replicas.first.arrivals
    for index in range(due.size.entries, replicas.length()):
        due.insert(index, math.inf, index)
        fleet.quiet.insert(index, math.inf, index)
    while arrived < most_arrivals:
        index, arrival_s = due.lowest(), arrivals.next_s()
        if not _run_replica(fleet, replicas.at(index), arrival_s):
            if arrival_s == math.inf:
                _meter_to_the_end(replicas)
                break
            now, arrived = Moment(widened(arrivals.take()), arrival_s), arrived + 1
            index = fleet.router.route(replicas, now)
            replicas.at(index).receive(now)
        replica = replicas.at(index)
        state = replica.state
        due.update(index, state.clock_s, index + (not state.is_in_step) * replicas.length())
        _note_quiet(fleet, replica)
    return arrived


@helper
def _run_replica(fleet: Fleet, replica: Scheduler, arrival_s: float) -> bool:
    """Handle its events before an arrival, and say whether it had any.

    At one time, steps end, then requests arrive, then steps start. A replica that nothing but an
    arrival can affect needn't take turns with the others.
    """
    state, has_run = replica.state, False
    while not (has_run and fleet.takes_turns):
        if state.is_in_step and state.clock_s <= arrival_s:
            replica.finish_step()
            arrival_s = replica.arrivals.next_s()  # the step may have caused one
            _note_quiet(fleet, replica)
            if fleet.skips_ahead:
                run_steady_steps(replica, min(arrival_s, fleet.quiet.key_of(fleet.quiet.lowest())))
        elif not state.is_in_step and state.clock_s < arrival_s:
            replica.start_step()
        else:
            break
        has_run = True
    return has_run


@helper
def _note_quiet(fleet: Fleet, replica: Scheduler) -> None:
    """No replica may skip past a time at which another could send it a request."""
    if not (fleet.takes_turns and (replica.hands_over or fleet.answers_send)):
        return
    state, steps = replica.state, 0
    if not (replica.hands_over or replica.waiting.length()):
        steps = 2**31
        for request in replica.running[: state.running]:
            row = replica.requests[request]
            steps = min(steps, row.final_tokens - row.tokens - 1)
    until_s = state.clock_s + _SURELY_LESS * steps * replica.cost.weights_s[1]
    fleet.quiet.update(replica.number, until_s, replica.number)


@helper
def _meter_to_the_end(replicas: StructList[Scheduler]) -> None:
    end_s = 0.0
    for index in range(replicas.length()):
        end_s = max(end_s, replicas.at(index).state.metered_s)
    for index in range(replicas.length()):
        replicas.at(index).meter(end_s)
