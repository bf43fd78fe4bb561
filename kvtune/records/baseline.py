"""An earlier result of `recommend`, as `--baseline` reads it.

It holds only the keys that the gates compare, so that a baseline outlives kvtune's upgrades.
"""

from typing import Annotated

from msgspec import Meta

from kvtune.records.common import Document, Record


class BaselineTrace(Record):
    input_tokens: Annotated[int, Meta(gt=0)]


class BaselinePlan(Record):
    token_hit_ratio: Annotated[float, Meta(ge=0, le=1)]
    prefill_time_s: Annotated[float, Meta(ge=0)]
    input_tokens: Annotated[int, Meta(ge=0)] = 0  # without it, `trace` is one replica's share


class Baseline(Document, kw_only=True):
    trace: BaselineTrace
    recommended: BaselinePlan
    running: BaselinePlan | None = None
