"""The `kvtune` command: its subcommands, and how failures become exit codes."""

import io
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from kvtune import __version__
from kvtune.cli.analyze import analyze
from kvtune.cli.config import with_config
from kvtune.cli.console import tell
from kvtune.cli.groups import with_option_groups
from kvtune.cli.help import SectionedCommand
from kvtune.cli.ingest import ingest
from kvtune.cli.listing import listing
from kvtune.cli.output import with_report_files
from kvtune.cli.output_paths import with_checked_outputs
from kvtune.cli.recommend import recommend
from kvtune.cli.replay import replay
from kvtune.cli.retention import retention
from kvtune.cli.schema import schema
from kvtune.cli.simulate import simulate
from kvtune.cli.synth import synth
from kvtune.cli.validate import validate
from kvtune.errors import KvtuneError, MissingResourceError
from kvtune.files import standard_output

COMMANDS: dict[str, Callable[..., None]] = {
    "analyze": with_report_files(analyze),
    "replay": with_report_files(replay),
    "recommend": with_report_files(recommend),
    "validate": with_report_files(validate),
    "simulate": with_report_files(simulate),
    "retention": with_report_files(retention),
    "ingest": ingest,
    "synth": synth,
    "list": listing,
    "schema": schema,
}
_NOTHING_TO_CONFIGURE = {"list", "schema"}

app = typer.Typer(
    name="kvtune",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)


def _add_commands() -> None:
    flat = {name: with_option_groups(command) for name, command in COMMANDS.items()}
    configurable = {name: flat[name] for name in flat if name not in _NOTHING_TO_CONFIGURE}
    for name, command in flat.items():
        if name in configurable:
            command = with_checked_outputs(with_config(name, configurable))
        summary = (command.__doc__ or "").partition("\n")[0]  # whole, where typer would cut it
        app.command(name, cls=SectionedCommand, short_help=summary)(command)


_add_commands()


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
