from typing import Annotated

from typer import Option

from kvtune.cli.console import compile_notice
from kvtune.cli.options import SIZE_FORMS, ModelOptions, parsed_list
from kvtune.cli.output import OutputOptions
from kvtune.cli.trace_options import TraceOptions
from kvtune.units import parse_duration_s, parse_size


def analyze(
    *,
    capacity: Annotated[
        list[str] | None, Option(metavar="SIZE", help=f"Also report this size: {SIZE_FORMS}.")
    ] = None,
    window: Annotated[
        list[str] | None, Option(metavar="TIME", help="A working-set window, like 60s or 10m.")
    ] = None,
    model: ModelOptions,
    trace: TraceOptions,
    output: OutputOptions,
) -> None:
    """Show how much of a trace can be reused, and in how much memory.

    \b
    Example:
      kvtune analyze trace.jsonl --model llama-3.1-8b --capacity 48GiB
    """
    from kvtune.analysis.accounting import Accounting
    from kvtune.analysis.analyze import analyze
    from kvtune.reports.pages.analysis import analysis_page

    capacities = parsed_list("--capacity", capacity, parse_size)
    windows_s = parsed_list("--window", window, parse_duration_s)
    replica = model.replica()
    with compile_notice():
        analysis = analyze(Accounting(trace.load(), replica), capacities, windows_s)
    output.emit(analysis, analysis_page(analysis))
