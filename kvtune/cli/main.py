"""The `kvtune` command: its subcommands, and how failures become exit codes."""

import io
import sys
from typing import Annotated

import typer

from kvtune import __version__
from kvtune.cli.console import tell
from kvtune.cli.parameters import add_command
from kvtune.cli.table import COMMANDS
from kvtune.errors import KvtuneError, MissingResourceError
from kvtune.files import standard_output

app = typer.Typer(
    name="kvtune",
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


def main(argv: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            app(argv, prog_name="kvtune")
        except MemoryError:
            raise MissingResourceError(
                "out of memory. Use fewer --jobs, a shorter trace or a larger machine."
            ) from None
    except KvtuneError as error:
        tell("error", str(error), "bold red")
        sys.exit(error.exit_code)
