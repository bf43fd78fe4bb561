"""What it would save if clients said which request ends a conversation."""

from kvtune.advice.search import Search
from kvtune.cache.plan import Plan
from kvtune.records.common import Notice

_LEAST_GAIN = 0.05  # that is worth a change to every client


def last_turn_notices(search: Search, plan: Plan) -> list[Notice]:
    """The marks come from hindsight, and no client is that sure, so the gain is an upper bound."""
    trials, offer = search.trials, search.engine.with_hints(plan)
    if offer is None or not any(tier.filled for tier in trials[plan].result.tiers):
        return []
    hinted, request_field = offer
    if search.engine.refusal(hinted) or not trials.can_run(hinted):
        return []
    if (gain := trials.gain(hinted, over=plan)) < _LEAST_GAIN:
        return []
    tier = next(name for name in plan.names if plan.by_name[name] != hinted.by_name[name])
    message = (
        f"The plug-in in {tier.upper()} could save up to {gain:.0%} more if each conversation's "
        f"last request had {request_field}."
    )
    return [Notice("last_turn_hint", message)]
