"""Points to `explain` where the prompts, and not the memory, limit the hits."""

from kvtune.analysis.accounting import share
from kvtune.analysis.breaks.faults import find_breakage
from kvtune.analysis.breaks.lineage import Lineage
from kvtune.records.choices import BreakKind
from kvtune.records.common import Notice

_LEAST_LOST_SHARE = 0.05
_LITTLE_REUSE_SHARE = 0.1


def prompt_notices(lineage: Lineage) -> list[Notice]:
    input_tokens = lineage.trace.input_tokens.sum()
    faults = (f for f in find_breakage(lineage).faults if f.kind is not BreakKind.NEW_VERSION)
    lost = share(sum(fault.lost_tokens for fault in faults), input_tokens)
    if lost >= _LEAST_LOST_SHARE:
        message = (
            f"About {lost:.0%} of the input is lost to prompts whose prefix changes, which no "
            "memory or policy wins back. `kvtune explain` says whose they are."
        )
        return [Notice("changed_prefixes", message)]
    # From ids alone, a prefix that has varied all along looks like new text.
    has_text = "tokenizer" in lineage.trace.origin.settings
    if has_text and share(lineage.seen_tokens.sum(), input_tokens) < _LITTLE_REUSE_SHARE:
        message = "These prompts share little. `kvtune explain` looks in their text for the reason."
        return [Notice("prompts_share_little", message)]
    return []
