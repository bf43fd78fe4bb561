"""What it would save if clients said which request ends a conversation."""

from kvtune.advice.search import Search
from kvtune.cache.plan import Plan
from kvtune.records.common import Notice

_LEAST_GAIN = 0.05  # that is worth a change to every client


def last_turn_notices(search: Search, plan: Plan) -> list[Notice]:
    """The marks come from hindsight, and no client is that sure, so the gain is an upper bound."""
    offer = search.engine.with_hints(plan)
    if offer is None:
        return []
    hinted, request_field = offer
    if (gain := search.trials.gain(hinted, over=plan)) < _LEAST_GAIN:
        return []
    message = (
        f"If each conversation's last request had {request_field}, the plug-in could save up to "
        f"{gain:.0%} more prefill time."
    )
    return [Notice("last_turn_hint", message)]
