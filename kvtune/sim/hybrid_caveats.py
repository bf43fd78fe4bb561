"""What a reader could take wrongly about a hybrid model's hits."""

from collections.abc import Iterator

from kvtune.cache.hybrid.setup import HybridSetup
from kvtune.engines.vllm.hybrid import match_units
from kvtune.records.choices import HitRule
from kvtune.records.common import Notice
from kvtune.traces.prefixes import prefixes_of
from kvtune.traces.trace import Trace

_MUCH_OF_THE_REUSE = 0.25


def hybrid_notices(setup: HybridSetup, trace: Trace, hit_rule: HitRule) -> Iterator[Notice]:
    if hit_rule is HitRule.ANY:
        yield Notice(
            "hit_rule_ignored",
            "This model can resume only where all its layers can, so a hit is always a prefix.",
        )
    shared_tokens = prefixes_of(trace).blocks * trace.block_tokens
    too_short = shared_tokens[shared_tokens < setup.unit_tokens]
    if setup.has_states and too_short.sum() > (_MUCH_OF_THE_REUSE * shared_tokens.sum()):
        most_tokens = int(too_short.max())
        units = [
            unit for unit in match_units(setup) if unit <= most_tokens and setup.pool_shares == 1
        ]
        yield Notice(
            "prefix_under_a_block",
            f"This model's block holds {setup.unit_tokens:,} tokens, and "
            f"{(too_short > 0).sum():,} requests share at most {most_tokens:,} with an earlier "
            "one, so they get no hit."
            + "".join(
                f" If prompts end soon after that, `kvtune simulate --match-unit {unit}` may show "
                "a way to get some."
                for unit in units[-1:]
            ),
        )
