"""What `--plan` reads of a document that `recommend` or `size` wrote."""

from msgspec import field

from kvtune.records.common import Settings, TraceDocument
from kvtune.records.recommendation import Load, PlanResult, TierResult


class StoredPlan(TraceDocument, kw_only=True):
    """The fleet is in `settings` and `tiers`. Only a recommendation has `default` and `load`."""

    tiers: list[TierResult]
    reading: Settings = field(default_factory=dict)
    default: PlanResult | None = None
    load: Load | None = None
