"""`size`: runs the search, and finds out what a buyer would ask about its pick."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import asdict

from kvtune.advice.fleet_search.floors import Unloaded, worst_ratio
from kvtune.advice.fleet_search.margin import Margin, has_margin
from kvtune.advice.fleet_search.moves import Moves
from kvtune.advice.fleet_search.outcomes import GoalTrial, Outcomes
from kvtune.advice.fleet_search.results import (
    candidate_of,
    fleet_warnings,
    order_of,
    searched_settings,
)
from kvtune.advice.fleet_search.search import FleetSearch
from kvtune.advice.fleet_search.space import Choice, Space
from kvtune.advice.latency import gate_of
from kvtune.advice.launches import Launches, launches
from kvtune.errors import InputError
from kvtune.models.time_errors import typical_errors
from kvtune.records.fleet_size import Candidate, FleetSize, Limit, UsersHeadroom
from kvtune.records.latency import Goal
from kvtune.records.prices import Prices
from kvtune.sim.sweep import Report, Sweeper
from kvtune.traces.trace import Trace

_FLOOR_SLACK = 1.02  # the floor takes a prompt's steps as equal, which they aren't quite
_MORE_USERS = ((1.05, 1.1), (1.2, 1.35), (1.5, 2.0))
_CONTEXT_SIZES = (1, 2, 4)  # times the first guess, shown where nothing can meet the goal


@dataclass(frozen=True)
class SizeQuestion:
    space: Space
    goals: Sequence[Goal]
    prices: Sequence[Prices]  # by shape
    with_users: Callable[[float], Trace]  # the trace with this many times its users


def size_fleet(trace: Trace, question: SizeQuestion, sweeper: Sweeper) -> FleetSize:
    space, goals = question.space, question.goals
    unloaded = _usable_shapes(trace, space)
    floors = {shape: each.floors(goals) for shape, each in unloaded.items()}
    outcomes = Outcomes(GoalTrial(trace, goals), space, question.prices, sweeper)
    search = FleetSearch(Moves(outcomes, unloaded))
    hopeful = [shape for shape in unloaded if worst_ratio(floors[shape]) <= _FLOOR_SLACK]
    best = search.cheapest(sorted(hopeful, key=lambda shape: _search_order(search, shape)))
    if not outcomes.done:
        first = search.first_guess(min(floors, key=lambda shape: worst_ratio(floors[shape])))
        counts = (min(factor * first.servers, space.most_servers) for factor in _CONTEXT_SIZES)
        outcomes.run(space.with_servers(first, count) for count in counts)
        best = search.cheapest([])
    shown = best or min(outcomes.done, key=lambda c: (outcomes.ratio(c), outcomes.expense(c)))
    deployed = space.fleet(shown).deploy(trace)
    deployment, outcome = deployed.deployment, outcomes.done[shown]
    errors, prices = typical_errors(deployment.cost.replica), question.prices[shown.shape]

    fewer = bare = safe = None
    if best:
        fewer = space.with_servers(best, best.servers - 1)
        fewer = fewer if best.servers > space.least_servers and fewer in outcomes.done else None
        bare = _enough_of(search, best.with_memory({}), search.meets) if best.memory else None
        if all(has_margin(floor.goal, errors) for floor in floors[best.shape]):
            safe = _safe(search, best, errors)
    limited = outcomes.done[fewer or shown]
    start = launches(deployed, deployment.plan) if best else Launches(None, None, None)
    candidates: dict[Choice | None, Candidate] = {
        c: candidate_of(outcomes, c) for c in outcomes.done
    }
    settings = trace.origin.settings | deployment.settings() | asdict(prices)
    settings |= {
        "engine": space.shapes[0].engine,
        "slo": [goal.text for goal in goals],
        "time_error_ratios": errors,
        "searched": searched_settings(search),
    }
    subject = "In the cheapest fleet" if best else "In the nearest fleet"
    return FleetSize(
        command="size",
        settings=settings,
        warnings=fleet_warnings(outcomes, shown, deployed, is_pick=bool(best)),
        trace=trace.summary(),
        model=deployment.cost.replica.summary(),
        reachable=bool(best),
        best=candidates.get(best),
        one_fewer=candidates.get(fewer),
        without_memory=candidates.get(bare),
        safe=candidates.get(safe),
        candidates=[candidates[choice] for choice in sorted(outcomes.done, key=outcomes.expense)],
        limit=Limit((fewer or shown).servers, limited.worst_goal, *limited.bottleneck),
        floors=floors[shown.shape],
        users_headroom=_users_headroom(question, best, sweeper) if best else None,
        order=order_of(deployed, trace, prices) if best else [],
        gates=[gate_of(goal, subject) for goal in outcome.result.goals],
        tiers=outcome.result.tiers if best else [],
        engine_args=start.replica.args if start.replica else [],
        launch=start.replica,
        decode_launch=start.decode,
        router_launch=start.router,
        reading={},
    )


def _usable_shapes(trace: Trace, space: Space) -> dict[int, Unloaded]:
    """A kind of replica is left out if another one refuses fewer requests, or is more possible."""
    found, errors = {}, []
    for shape in range(len(space.shapes)):
        choice = Choice(shape, space.least_servers, space.routers[0], space.prefill_servers or 0)
        try:
            deployed = space.fleet(choice).deploy(trace)
            unloaded = Unloaded(trace, deployed.deployment)
            is_overfull = any(notice.code == "hbm_overfull" for notice in deployed.notices)
            found[shape] = (is_overfull, int((~unloaded.fits).sum())), unloaded
        except InputError as error:
            errors.append(error)
    if not found:
        raise errors[-1]
    least = min(faults for faults, _ in found.values())
    return {shape: unloaded for shape, (faults, unloaded) in found.items() if faults == least}


def _search_order(search: FleetSearch, shape: int) -> tuple[float, float]:
    """Start where a good answer is likely, since that bounds the rest of the search."""
    unloaded = search.moves.unloaded[shape]
    replica, goals = unloaded.deployment.cost.replica, search.outcomes.trial.goals
    price = search.outcomes.prices[shape].gpu_price_per_hour or 1.0
    slack = max(1 - worst_ratio(unloaded.floors(goals)), 0.05)
    return price * replica.tp * max(unloaded.busy_replicas / slack**0.5, 1), shape


def _enough_of(
    search: FleetSearch, choice: Choice, passes: Callable[[Choice], bool]
) -> Choice | None:
    grown = search.grown(choice, passes)
    return search.fewest_servers(grown, passes) if passes(grown) else None


def _safe(search: FleetSearch, best: Choice, errors: dict[str, float]) -> Choice | None:
    """The pick with more replicas, or with any memory that was tried, whichever is cheaper."""
    outcomes, is_safe = search.outcomes, Margin(search.outcomes, errors).holds
    if is_safe(best):
        return best
    _enough_of(search, best, is_safe)
    alike = [c for c in outcomes.done if (c.shape, c.router) == (best.shape, best.router)]
    return next(filter(is_safe, sorted(alike, key=outcomes.expense)), None)


def _users_headroom(question: SizeQuestion, best: Choice, sweeper: Sweeper) -> UsersHeadroom:
    def meets(factor: float, report: Report) -> bool:
        trace = question.with_users(factor)
        deployment = question.space.fleet(best).deploy(trace).deployment
        return GoalTrial(trace, question.goals).run(deployment, report).worst_goal.met

    most = 1.0
    with suppress(InputError):  # more requests than a trace may have
        for factors in _MORE_USERS:
            sweeper.on_planned(len(factors))
            for factor, is_met in zip(factors, list(sweeper.map(meets, factors)), strict=True):
                if not is_met:
                    return UsersHeadroom(most, is_lower_bound=False)
                most = factor
    return UsersHeadroom(most, is_lower_bound=True)
