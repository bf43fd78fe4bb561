"""Typer's parameters and `--help`, made from the declared options.

Typer only splits the command line. It has no defaults and no limits, so None means not given.
"""

import inspect
from textwrap import indent
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from kvtune.cli.run import run
from kvtune.cli.table import Command
from kvtune.commands.options import MORE_OPTIONS, Option
from kvtune.files import standard_output

_SHORT_FLAGS = {"--output": ["-o"]}


def add_command(app: typer.Typer, command: Command) -> None:
    def call(**values: Any) -> None:
        run(command, {name: value for name, value in values.items() if value not in (None, [])})

    call.__annotations__ = {name: _annotation(option) for name, option in command.options.items()}
    vars(call)["__signature__"] = inspect.Signature(
        [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=each)
            for name, each in call.__annotations__.items()
        ]
    )
    summary, _, example = (inspect.getdoc(command.function) or "").partition("\n\n")
    help = f"{summary}\n\n\b\nExample:\n{indent(example, '  ')}"
    app.command(command.name, cls=_SectionedCommand, help=help, short_help=summary)(call)


def _annotation(option: Option) -> Any:
    kind: Any = list[str] if option.repeated else str if option.choices else option.kind
    shown: dict[str, Any] = {
        "metavar": option.metavar or "|".join(option.choices) or None,
        "help": option.help + _default_in_words(option),
        "show_default": False,
    }
    if option.choices:
        shown["autocompletion"] = lambda: option.choices
    if not option.flag.startswith("-"):
        return Annotated[kind | None, typer.Argument(**shown, rich_help_panel="Arguments")]
    can_be_off = option.kind is bool and option.default is None
    flag = f"{option.flag}/--no-{option.flag[2:]}" if can_be_off else option.flag
    flags = (flag, *_SHORT_FLAGS.get(flag, ()))
    return Annotated[kind | None, typer.Option(*flags, **shown, rich_help_panel=option.section)]


def _default_in_words(option: Option) -> str:
    if option.required:
        return " [required]"
    default = option.default if option.usual is None else option.usual
    return "" if default is None or default is False or default == () else f" [default: {default}]"


class HelpOnStandardOutput:
    """Print `--help` like any other output, which a closed pipe doesn't turn into a failure."""

    def get_help_option(self, ctx: Any) -> Any:
        if option := super().get_help_option(ctx):  # type: ignore[misc]
            option.callback = _print_help
        return option


def _print_help(ctx: Any, _: object, wanted: bool) -> None:
    if wanted and not ctx.resilient_parsing:
        with standard_output() as stream:
            print(ctx.get_help(), file=stream)
        ctx.exit()


class _SectionedCommand(HelpOnStandardOutput, TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        rows: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            of_help = MORE_OPTIONS if MORE_OPTIONS in rows else "Options"
            if row := parameter.get_help_record(ctx):
                heading = getattr(parameter, "rich_help_panel", None) or of_help
                rows.setdefault(heading, []).append(row)
        for heading in sorted(filter(rows.get, rows), key=lambda each: each == MORE_OPTIONS):
            with formatter.section(heading):
                formatter.write_dl(rows[heading], col_max=26)
