"""For each kind of replica: the fewest that can meet the goal, and then the least memory."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import takewhile

from kvtune.advice.fleet_search.moves import Moves
from kvtune.advice.fleet_search.space import Choice
from kvtune.records.choices import ArrivalRule, RouterName

_PROBES = 2  # a round; fixed, so that the answer doesn't depend on the number of cores
_FIRST_GUESS = 1.5  # times the replicas that the work alone would keep busy
_GROWTH = 1.5
_LEAST_PROGRESS = 0.03  # below it, more replicas have stopped helping
_NEAR_MISS = 1.1  # within it, a change of routes alone may meet the goal
_PROMISING_SPLIT = 1.5  # of the ratio without one
_RIVAL_ROUTERS = 3
_LEAST_SAVING, _LEAST_MEMORY_SAVING = 0.004, 0.15  # of the cost; of memory that has no price


class FleetSearch:
    """It takes more replicas or more of a tier not to hurt, and checks the pick's neighbours."""

    def __init__(self, moves: Moves) -> None:
        self.moves, self.outcomes, self.space = moves, moves.outcomes, moves.space

    def meets(self, choice: Choice) -> bool:
        return self.outcomes.ratio(choice) <= 1

    def best(self) -> Choice | None:
        """Of those simulated. At equal expense: the earlier shape, then the plainer fleet."""

        def rank(choice: Choice) -> tuple[object, ...]:
            extras = len(choice.policies) + bool(choice.prefill_servers)
            return self.outcomes.expense(choice), choice.shape, extras, self.outcomes.ratio(choice)

        return min(filter(self.meets, list(self.outcomes.done)), key=rank, default=None)

    def cheapest(self, shapes: Sequence[int]) -> Choice | None:
        for shape in shapes:
            if choice := self._first_to_meet(shape):
                self._least_memory(self._fewest_of_any_kind(choice))
        while (best := self.best()) and self.fewest_servers(best, self.meets) != best:
            pass
        return best

    def first_guess(self, shape: int) -> Choice:
        space, ranks = self.space, self.space.shapes[shape].cost.replica.attention_dp
        servers = math.ceil(_FIRST_GUESS * self.moves.unloaded[shape].busy_replicas / ranks)
        servers = min(max(servers, space.least_servers), space.most_servers)
        return Choice(shape, servers, space.routers[0], space.prefill_servers or 0)

    def fewest_servers(self, choice: Choice, passes: Callable[[Choice], bool]) -> Choice:
        """`choice` passes, and so does the result. With one server fewer, that doesn't."""
        counts = range(self.space.least_servers, choice.servers)
        line = [*(self.space.with_servers(choice, count) for count in counts), choice]
        if len(line) > 1 and not passes(line[-2]):
            return choice
        return self._first_in(line, passes)

    def grown(self, choice: Choice, passes: Callable[[Choice], bool]) -> Choice:
        """Add servers until it passes, or until they stop helping."""
        before = math.inf
        while not passes(choice) and choice.servers < self.space.most_servers:
            ratio = self.outcomes.ratio(choice)
            if ratio >= (1 - _LEAST_PROGRESS) * before:
                break
            servers = min(math.ceil(_GROWTH * choice.servers), self.space.most_servers)
            choice, before = self.space.with_servers(choice, servers), ratio
        return choice

    def _first_to_meet(self, shape: int) -> Choice | None:
        """Once there is a fleet to beat, only as many servers as could beat it are tried."""
        choice = self.first_guess(shape)
        if best := self.best():
            counts = range(self.space.least_servers, self.space.most_servers + 1)
            alike = replace(best, shape=shape, memory=(), policies=())
            fleets = (self.space.with_servers(alike, count) for count in counts)
            *_, choice = None, *takewhile(lambda fleet: self._is_within(fleet, best), fleets)
            if choice is None or self._is_hopeless(choice):
                return None
            choice = self._improved(self.moves.with_most_dram(choice))
            return choice if self.meets(choice) else None
        choice = self.moves.with_most_dram(choice)
        while not self.meets(choice := self.grown(choice, self.meets)):
            before, choice = self.outcomes.ratio(choice), self._improved(choice)
            if (
                not self.meets(choice)
                and self.outcomes.ratio(choice) >= (1 - _LEAST_PROGRESS) * before
            ):
                return None
        return choice

    def _is_within(self, choice: Choice, best: Choice) -> bool:
        """Whether its GPUs leave it a chance."""
        return self.outcomes.expense(choice)[:2] <= self.outcomes.expense(best)[:2]

    def _is_hopeless(self, choice: Choice) -> bool:
        """With twice the work that it has time for, a long trace's queue grows without end."""
        unloaded, deployed = self.moves.unloaded[choice.shape], self.outcomes.deployed(choice)
        if deployed is None:
            return True
        longest_s = max(goal.limit_s for goal in self.outcomes.trial.goals)
        has_wait_goal = any(goal.metric != "tpot" for goal in self.outcomes.trial.goals)
        is_timed = deployed.deployment.arrivals is ArrivalRule.TIMED
        time_s = deployed.deployment.all_replicas * (unloaded.trace.arrival_s[-1] + longest_s)
        return bool(has_wait_goal and is_timed and unloaded.prefill_work_s > 2 * time_s)

    def _fewest_of_any_kind(self, choice: Choice) -> Choice:
        while (
            choice := self.fewest_servers(choice, self.meets)
        ).servers > self.space.least_servers:
            fewer = self._improved(self.space.with_servers(choice, choice.servers - 1))
            if not self.meets(fewer):
                break
            choice = fewer
        return choice

    def _improved(self, choice: Choice) -> Choice:
        """The same number of servers, changed in one respect after another until it meets."""
        moves = self.moves
        for others in (moves.routers, moves.memories, self._split, moves.policies, self._nearby):
            if not self.meets(choice):
                choice = self._nearest([choice, *others(choice)])
        return choice

    def _split(self, choice: Choice) -> list[Choice]:
        """Climb to the best split, unless the first tries are far behind."""
        ratio, tried = self.outcomes.ratio, self.moves.splits(choice)
        if not tried:
            return []
        best = self._nearest(tried)
        while best.prefill_servers and 1 < ratio(best) < _PROMISING_SPLIT * ratio(choice):
            others = [each for each in self.moves.splits(best) if each.prefill_servers]
            before, best = best, self._nearest([best, *others])
            if best == before:
                break
        if best.prefill_servers and 1 < ratio(best) < _PROMISING_SPLIT * ratio(choice):
            # The router was chosen for replicas that also decode.
            best = self._nearest([best, *self.moves.routers(best)])
        return [best]

    def _nearby(self, choice: Choice) -> list[Choice]:
        if self.outcomes.ratio(choice) > _NEAR_MISS:
            return []
        halves = [line[len(line) // 2] for line in self.moves.memory_lines(choice)[:1]]
        memories = [choice, choice.with_memory({}), *halves]
        return [replace(m, router=r) for r in self._rival_routers(choice) for m in memories]

    def _rival_routers(self, choice: Choice) -> list[RouterName]:
        """Those that did best in the nearest fleet for which all were tried."""
        done = self.outcomes.done
        compared = [
            fleet
            for fleet in done
            if fleet.shape == choice.shape
            and all(each in done for each in self.moves.routers(fleet))
        ]
        compared = [fleet for fleet in compared if self.moves.routers(fleet)]
        nearest = min(compared, key=lambda f: abs(f.servers - choice.servers), default=choice)
        rivals = self.moves.routers(nearest) if self.moves.routers(choice) else []
        self.outcomes.run(rivals)
        return [fleet.router for fleet in sorted(rivals, key=self.outcomes.ratio)[:_RIVAL_ROUTERS]]

    def _least_memory(self, choice: Choice) -> None:
        """Where memory has a price, a further server may cost less than what it replaces."""
        while (best := self.best()) and self._is_within(choice.with_memory({}), best):
            self._trim(choice)
            if choice.servers == self.space.most_servers:
                return
            choice = self.space.with_servers(choice, choice.servers + 1)

    def _trim(self, choice: Choice) -> None:
        """Look along each mix of tiers, and then under other routers and policies."""
        routers = dict.fromkeys([choice.router, *self._rival_routers(choice)])
        bare = [replace(choice.with_memory({}), router=router) for router in routers]
        bare.append(replace(bare[0], policies=()))
        self.outcomes.run(bare)
        if any(map(self.meets, bare)):
            return
        for line in self.moves.memory_lines(choice):
            self._save_along(line)
        tried: set[Choice] = set()
        while (best := self.best()) and best not in tried and best.memory:
            tried.add(best)
            if (best.shape, best.servers) != (choice.shape, choice.servers):
                best = choice
            rivals = [best, *(replace(best, router=r) for r in routers), *self.moves.policies(best)]
            for tier in dict(best.memory):
                lines = [self.moves.line(each, tier, dict(best.memory)) for each in rivals]
                self.outcomes.run(each for line in lines for each in self._saving(line)[-1:])
                for line in lines:
                    self._save_along(line)

    def _save_along(self, line: Sequence[Choice]) -> None:
        if (cheaper := self._saving(line)) and self.meets(cheaper[-1]):
            self._first_in(self._spaced(cheaper), self.meets)

    def _saving(self, line: Iterable[Choice]) -> list[Choice]:
        best = self.best()
        return [choice for choice in line if best is None or self._saves(choice, best)]

    def _spaced(self, line: Sequence[Choice]) -> list[Choice]:
        """Without the sizes that save too little over the next larger one to be worth a run."""
        kept = [line[-1]]
        for choice in reversed(line):
            kept += [choice] * self._saves(choice, kept[-1])
        return kept[::-1]

    def _saves(self, choice: Choice, over: Choice) -> bool:
        (cost, gpus, size), (their_cost, their_gpus, their_size) = map(
            self.outcomes.expense, (choice, over)
        )
        if (cost, gpus) == (their_cost, their_gpus):
            return size <= (1 - _LEAST_MEMORY_SAVING) * their_size and size < their_size
        return (cost, gpus) < ((1 - _LEAST_SAVING) * their_cost, their_gpus)

    def _nearest(self, choices: Sequence[Choice]) -> Choice:
        self.outcomes.run(choices)
        return min(choices, key=self.outcomes.ratio)

    def _first_in(self, line: Sequence[Choice], passes: Callable[[Choice], bool]) -> Choice:
        """The last one passes. Narrow down to one that does while the one before it doesn't."""
        failing, passing = -1, len(line) - 1
        while passing - failing > 1:
            between = range(failing + 1, passing)
            probes = [i for i in between if line[i] in self.outcomes.done] or sorted(
                {between[len(between) * n // (_PROBES + 1)] for n in range(1, _PROBES + 1)}
            )
            self.outcomes.run(line[index] for index in probes)
            passing = next((index for index in probes if passes(line[index])), passing)
            failing = max((index for index in probes if index < passing), default=failing)
        return line[passing]
