"""Each input token's one cause, as stretches of the prompts."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from kvtune.analysis.accounting import share
from kvtune.analysis.breaks.faults import Breakage
from kvtune.analysis.breaks.lineage import Lineage
from kvtune.models.cost import CostModel
from kvtune.records.explanation import Cause
from kvtune.traces.shaping.steps import id_tokens
from kvtune.traces.tree import Floats, Int64s

CAUSES = list(Cause)

# The time to prefill the first so many tokens of a prompt.
PrefixTime = Callable[[Int64s], Floats]


@dataclass
class Attribution:
    """Both tables are by cause and request. Times stay zero without a model."""

    hit_tokens: Int64s
    prefix_time_s: PrefixTime | None
    tokens: Int64s = field(init=False)
    time_s: Floats = field(init=False)

    def __post_init__(self) -> None:
        self.tokens = np.zeros((len(CAUSES), len(self.hit_tokens)), np.int64)
        self.time_s = np.zeros(self.tokens.shape)

    def add(self, cause: Cause, start: Int64s, end: Int64s, requests: Int64s | None = None) -> None:
        """Give `cause` the tokens [start, end) of each of `requests`, or of all."""
        rows = np.arange(len(start)) if requests is None else requests
        np.add.at(self.tokens[CAUSES.index(cause)], rows, end - start)
        if self.prefix_time_s:
            spent_s = self.prefix_time_s(end) - self.prefix_time_s(start)
            np.add.at(self.time_s[CAUSES.index(cause)], rows, spent_s)

    def add_up_to(self, cause: Cause, start: Int64s, end: Int64s, limit: Int64s) -> Int64s:
        """As `add` for all requests, as far as `end` lies between the others. Return that end."""
        end = np.clip(end, start, limit)
        self.add(cause, start, end)
        return end

    def shares(self, input_tokens: int) -> dict[Cause, float]:
        totals = zip(CAUSES, self.tokens.sum(axis=1), strict=True)
        return {cause: share(tokens, input_tokens) for cause, tokens in totals}


def prefix_time_s(cost: CostModel, tokens: Int64s, gpus: int = 1) -> Floats:
    attention_s = cost.replica.model.attention_flops(tokens) / cost.attention_flops_per_s
    return np.asarray(gpus * (tokens * cost.token_s + attention_s))


def add_unseen(attribution: Attribution, lineage: Lineage, breakage: Breakage) -> None:
    """The tokens that no cache could have hit."""
    trace, inputs = lineage.trace, lineage.trace.input_tokens
    start = np.maximum(lineage.seen_tokens, attribution.hit_tokens)
    if trace.content:
        unsalted = trace.content.unsalted_tokens
        start = attribution.add_up_to(Cause.KEPT_APART, start, unsalted, inputs)
    changed_end = lineage.seen_tokens + breakage.changed_tokens
    start = attribution.add_up_to(Cause.CHANGED_PREFIX, start, changed_end, inputs)
    # A turn repeats the end of the one before, which didn't fill a block.
    repeated = inputs[lineage.threads.previous] * lineage.continues
    repeated *= repeated - lineage.seen_tokens < id_tokens(trace)
    start = attribution.add_up_to(Cause.ROUNDING, start, repeated, inputs)
    attribution.add(Cause.NEW, start, inputs)
