"""The `kvtune` command and its subcommands, as Typer sees them."""

from collections.abc import Callable
from functools import cache
from typing import Annotated

import typer
from typer.core import TyperGroup

from kvtune import __version__
from kvtune.cli.parameters import HelpOnStandardOutput, add_command
from kvtune.cli.run import GateFailedError
from kvtune.cli.table import COMMANDS
from kvtune.errors import InputError
from kvtune.files import standard_output


class _Group(HelpOnStandardOutput, TyperGroup):
    pass


app = typer.Typer(
    name="kvtune",
    cls=_Group,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)


for _command in COMMANDS.values():
    add_command(app, _command)


def _print_version(wanted: bool) -> None:
    if wanted:
        with standard_output() as stream:
            print(f"kvtune {__version__}", file=stream)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Size and tune the KV cache of an LLM server from its request trace.

    \b
    Example:
      kvtune synth chat -o chat.jsonl
      kvtune recommend chat.jsonl --model llama-3.1-8b --dram 64GiB
    """


@cache
def _parser() -> Callable[..., object]:
    """Typer would build it anew for each call."""
    return typer.main.get_command(app)


def run_app(argv: list[str] | None) -> int:
    """Return the exit code. Typer and other libraries exit with 1 for reasons of their own."""
    try:
        _parser()(argv, prog_name="kvtune")
    except GateFailedError:
        return 1
    except SystemExit as stop:
        if isinstance(stop.code, int) and stop.code != 1:
            return stop.code
        if isinstance(stop.__context__, typer.Exit):  # it has said why, as for an unknown shell
            return InputError.exit_code
        if isinstance(stop.__context__, BrokenPipeError):
            raise stop.__context__ from None
        raise
    return 0
