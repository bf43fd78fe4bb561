"""The settings and warnings that every report on a trace starts from."""

from kvtune.analysis.accounting import Accounting
from kvtune.records.common import ModelSummary, Notice, Settings
from kvtune.traces.trace import Trace

_SYNTHETIC = Notice("synthetic_trace", "This trace is synthetic: don't size hardware on it.")
_NO_REUSE = Notice(
    "no_reuse_simulated",
    "With no block ids, what is simulated is a server that gets no cache hits.",
)
_OUTPUT_NEVER_HIT = Notice(
    "output_never_hit",
    "Generated tokens take memory, but no later request hits them. "
    "--count-generated lets the next turn do so.",
)
_PROMPTS_ONLY = Notice(
    "prompts_only",
    "Only prompts are replayed. An engine also keeps generated tokens, which take room and may be "
    "hit by the next turn, so reuse is somewhat understated. --count-generated replays them too.",
)


def base_settings(accounting: Accounting) -> Settings:
    settings, replica = dict(accounting.trace.origin.settings), accounting.replica
    if replica is None:
        return settings | {"model": None}
    keys = ("model", "tp", "dcp", "kv_dtype", "weight_dtype", "state_dtype")
    return settings | {key: value for key, value in replica.settings().items() if key in keys}


def base_warnings(accounting: Accounting) -> list[Notice]:
    replica = accounting.replica
    return [*trace_warnings(accounting.trace), *(replica.warnings() if replica else ())]


def trace_warnings(trace: Trace, is_scheduled: bool = False) -> list[Notice]:
    """Under a scheduler, generated tokens take memory whether or not the trace counts them."""
    warnings = list(trace.origin.warnings)
    if trace.origin.synthetic:
        warnings.append(_SYNTHETIC)
    if is_scheduled and not trace.origin.has_ids:
        warnings.append(_NO_REUSE)
    elif trace.output_tokens.any() and not trace.keeps_output:
        warnings.append(_OUTPUT_NEVER_HIT if is_scheduled else _PROMPTS_ONLY)
    return warnings


def model_summary(accounting: Accounting) -> ModelSummary | None:
    return accounting.replica.summary() if accounting.replica else None
