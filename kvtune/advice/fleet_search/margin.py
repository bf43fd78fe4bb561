"""Whether a fleet meets its goals even if every time is longer by its typical error."""

from collections.abc import Mapping

from kvtune.advice.fleet_search.outcomes import GoalTrial, Outcomes
from kvtune.advice.fleet_search.space import Choice
from kvtune.records.latency import GoalResult
from kvtune.traces.shaping.rate import at_rate


def has_margin(goal: GoalResult, errors: Mapping[str, float]) -> bool:
    return goal.ratio * (1 + errors[goal.metric]) <= 1


class Margin:
    """Longer times also lengthen queues, as if requests came that much faster."""

    def __init__(self, outcomes: Outcomes, errors: Mapping[str, float]) -> None:
        """`errors` are by metric."""
        self._outcomes, self._errors = outcomes, errors
        self._at_faster_rate: dict[float, Outcomes] = {}
        trace, goals = outcomes.trial.trace, outcomes.trial.goals
        for error in dict.fromkeys(errors[goal.metric] for goal in goals):
            trial = GoalTrial(
                at_rate(trace, 1 + error), [goal for goal in goals if errors[goal.metric] == error]
            )
            self._at_faster_rate[error] = Outcomes(
                trial, outcomes.space, outcomes.prices, outcomes.sweeper
            )

    def holds(self, choice: Choice) -> bool:
        """One that has no margin at the real pace isn't run again."""
        if self._outcomes.ratio(choice) > 1:
            return False
        goals = self._outcomes.done[choice].result.goals
        return all(has_margin(goal, self._errors) for goal in goals) and all(
            faster.ratio(choice) * (1 + error) <= 1
            for error, faster in self._at_faster_rate.items()
        )
