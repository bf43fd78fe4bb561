"""`--help` with its options under headings."""

from dataclasses import fields
from typing import Any

from typer.core import TyperCommand

from kvtune.cli.gate_options import GateOptions
from kvtune.cli.options import ServerOptions, TierOptions
from kvtune.cli.output import ReportOptions
from kvtune.cli.serving_options import BatchingOptions
from kvtune.cli.shaping_options import ShapingOptions
from kvtune.cli.sizing_options import SizingOptions
from kvtune.cli.sweep_options import SweepOptions
from kvtune.cli.trace_options import TraceOptions

_MOST_UNDER_ONE_HEADING = 12


def _names(*groups: Any) -> set[str]:
    return {field.name for group in groups for field in fields(group)}


_HEADINGS = {
    "Model and hardware": _names(ServerOptions, TierOptions),
    "Scheduler": _names(BatchingOptions),
    "Gates": _names(GateOptions),
    "Sizing and prices": _names(SizingOptions),
    "Output": _names(ReportOptions),
    "Reading the trace": _names(TraceOptions) - _names(ShapingOptions),
    "Shaping the trace": _names(ShapingOptions),
    "Running": _names(SweepOptions) | {"config", "help"},
}


class SectionedCommand(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        parameters = self.get_params(ctx)
        headings = _HEADINGS if len(parameters) > _MOST_UNDER_ONE_HEADING else {}
        rows: dict[str, list[tuple[str, str]]] = {
            heading: [] for heading in ("Arguments", "Options", *headings)
        }
        for parameter in parameters:
            heading = next((h for h in headings if parameter.name in headings[h]), "Options")
            if row := parameter.get_help_record(ctx):
                rows["Arguments" if parameter.param_type_name == "argument" else heading].append(
                    row
                )
        for heading in filter(rows.get, rows):
            with formatter.section(heading):
                formatter.write_dl(rows[heading], col_max=26)
