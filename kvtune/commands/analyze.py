from kvtune.commands.hardware import SIZE_FORMS, ModelOptions
from kvtune.commands.options import Texts, option
from kvtune.commands.parsing import parsed_list
from kvtune.commands.progress import SILENT, Progress
from kvtune.commands.source import TraceSource
from kvtune.records.analysis import Analysis
from kvtune.units import parse_duration_s, parse_size


class AnalyzeOptions(ModelOptions):
    LEADING = "model capacity window details json html"

    capacity: Texts = option("SIZE", f"Also report this size: {SIZE_FORMS}.")
    window: Texts = option("TIME", "A working-set window, like 60s or 10m.")


def analyze(source: TraceSource, options: AnalyzeOptions, progress: Progress = SILENT) -> Analysis:
    """Show how much of a trace can be reused, and in how much memory.

    kvtune analyze trace.jsonl --model llama-3.1-8b --capacity 48GiB
    """
    from kvtune.advice.prompt_hint import prompt_notices
    from kvtune.analysis.accounting import Accounting
    from kvtune.analysis.analyze import analyze
    from kvtune.analysis.breaks.lineage import Lineage

    capacities = parsed_list("--capacity", options.capacity, parse_size)
    windows_s = parsed_list("--window", options.window, parse_duration_s)
    replica = options.replica()
    with progress.noting_compiles():
        trace = source.load(progress)
        accounting = Accounting(trace, replica)
        if not trace.origin.has_ids:
            return analyze(accounting, capacities, windows_s)
        lineage = Lineage.of(trace)
        if replica and replica.model.is_hybrid:
            from kvtune.advice.hybrid_analysis import analyze_hybrid

            analysis = analyze_hybrid(lineage, replica, capacities, windows_s)
        else:
            analysis = analyze(accounting, capacities, windows_s, lineage=lineage)
        analysis.warnings += prompt_notices(lineage)
    return analysis
