"""The settings and warnings that every report on a trace starts from."""

from kvtune.analysis.accounting import Accounting
from kvtune.records.common import ModelSummary, Notice, Settings


def base_settings(accounting: Accounting) -> Settings:
    settings, replica = dict(accounting.trace.origin.settings), accounting.replica
    if replica is None:
        return settings | {"model": None}
    return settings | {"model": replica.model.name, "tp": replica.tp, "kv_dtype": replica.kv_dtype}


def base_warnings(accounting: Accounting) -> list[Notice]:
    trace, replica = accounting.trace, accounting.replica
    warnings = [*trace.origin.warnings, *(replica.warnings() if replica else ())]
    if trace.origin.synthetic:
        warnings.append(
            Notice("synthetic_trace", "This trace is synthetic: don't size hardware on it.")
        )
    if trace.output_tokens.any() and not trace.keeps_output:
        warnings.append(
            Notice(
                "prompts_only",
                "Only prompts are replayed. An engine also keeps generated tokens, which take "
                "room and may be hit by the next turn, so reuse is somewhat understated. "
                "--count-generated replays them too.",
            )
        )
    return warnings


def model_summary(accounting: Accounting) -> ModelSummary | None:
    return accounting.replica.summary() if accounting.replica else None
