"""What drivers know of a policy without importing it."""

from dataclasses import dataclass
from typing import NamedTuple

PLUGIN_TITLE = "kvtune's plug-in"


class EngineRules(NamedTuple):
    """Where an engine's cache departs from the plain cache model, apart from what it evicts."""

    caps_last_token: bool = False  # the last token must be run, so its block is never a hit
    holds_partial_block: bool = False  # a running request's unfilled block takes a slot
    chunk_tokens: int = 1  # only whole chunks are stored and hit
    skips_served_head: bool = False  # once it serves a hit, it isn't shown what came from above


_PLAIN = EngineRules()


@dataclass(frozen=True)
class PolicyInfo:
    """`source` is `module:Class` within kvtune, or an outside policy's `module:function`."""

    name: str
    source: str
    summary: str
    title: str = ""  # what an operator calls it, if not by its name
    phrases: tuple[tuple[str, str], ...] = ()  # what a parameter does, with {} for its value
    is_oracle: bool = False
    held_share: float = 1.0  # of its capacity, filled on average; under 1, it evicts early
    pins_own_hits: bool = True  # never evicts a request's hits to store the rest of it
    sees_queue: bool = False  # it is shown a request on arrival, not when that is first looked up
    rules: EngineRules = _PLAIN
    is_outside: bool = False
    hybrid: str = ""  # `module:function` that sets up a hybrid model's cache, as its engine does
