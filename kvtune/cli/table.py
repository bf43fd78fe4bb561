"""How each command appears on the command line."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from kvtune.cli.output import OutputOptions, ReportOptions
from kvtune.commands.analyze import analyze
from kvtune.commands.explain import explain
from kvtune.commands.ingest import ingest
from kvtune.commands.listing import listing
from kvtune.commands.options import FileUse, Option, Options, option
from kvtune.commands.recommend import recommend
from kvtune.commands.replay import replay
from kvtune.commands.retention import retention
from kvtune.commands.schema import schema
from kvtune.commands.simulate import simulate
from kvtune.commands.size import size
from kvtune.commands.source import SOURCE_OPTIONS
from kvtune.commands.synth import synth
from kvtune.commands.validate import validate


class ConfigOptions(Options):
    config: str | None = option(
        "FILE", "These options as TOML. The command line wins.", file=FileUse.INPUT
    )


@dataclass(frozen=True)
class Command:
    """`function` takes `options`, and where it needs them `source` and `progress`."""

    name: str
    function: Callable[..., Any]  # its docstring has a summary, and then an example
    page: str = ""  # a module of kvtune.reports.pages, and the function in it that draws the result
    output: type[OutputOptions] | None = ReportOptions
    configurable: bool = True

    @cached_property
    def options(self) -> dict[str, Option]:
        """By name, the leading ones first and under "Options"."""
        takes = self.function.__annotations__
        options: dict[str, Option] = dict(takes["options"].DECLARED)
        options |= self.output.DECLARED if self.output else {}
        options |= SOURCE_OPTIONS if "source" in takes else {}
        options |= ConfigOptions.DECLARED if self.configurable else {}
        leading = takes["options"].LEADING.split() or list(options)
        return {name: replace(options.pop(name), section="Options") for name in leading} | options


_COMMANDS = (
    Command("analyze", analyze, "analysis:analysis_page"),
    Command("explain", explain, "explanation:explanation_page"),
    Command("replay", replay, "replay:replay_page"),
    Command("recommend", recommend, "recommendation:recommendation_page"),
    Command("validate", validate, "validation:validation_page"),
    Command("simulate", simulate, "simulation:simulation_page"),
    Command("size", size, "fleet_size:fleet_size_page"),
    Command("retention", retention, "retention:retention_page"),
    Command("ingest", ingest, "listings:written_trace_page", OutputOptions),
    Command("synth", synth, "listings:written_trace_page", OutputOptions),
    Command("list", listing, "listings:listing_page", OutputOptions, configurable=False),
    Command("schema", schema, output=None, configurable=False),
)
COMMANDS = {command.name: command for command in _COMMANDS}
