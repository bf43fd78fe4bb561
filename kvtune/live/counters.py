"""A server's own counts of prompt tokens and hits, from its Prometheus metrics."""

from collections import defaultdict
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from kvtune.engines.sglang import metrics as sglang
from kvtune.engines.vllm import metrics as vllm


class Counted(NamedTuple):
    input_tokens: int
    hit_tokens: int | None


def counted_between(before: str | None, after: str | None) -> Counted | None:
    """Summed over all labels. A counter may be absent until it first counts."""
    if before is None or after is None:
        return None
    try:
        old, new = _totals(before), _totals(after)
        for engine in (vllm, sglang):
            if (inputs := engine.INPUT_TOKENS) in new:
                hits = engine.hit_counters(new)
                hit_tokens = round(sum(new[name] - old[name] for name in hits)) if hits else None
                return Counted(round(new[inputs] - old[inputs]), hit_tokens)
    except (ValueError, OverflowError):  # another kind of page, or a count that isn't finite
        pass
    return None


def _totals(text: str) -> dict[str, float]:
    totals: dict[str, float] = defaultdict(float)
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            totals[sample.name] += sample.value
    return totals
