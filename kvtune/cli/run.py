"""One run of a command: its values, its output, and exit code 1."""

import re
from pkgutil import resolve_name
from typing import Any

import msgspec
import typer

from kvtune.cli.config import read_config
from kvtune.cli.console import ShownProgress
from kvtune.cli.table import Command
from kvtune.commands.paths import check_paths, is_standard_output
from kvtune.errors import InputError
from kvtune.files import standard_output
from kvtune.records.validation import Validation, Verdict


class GateFailedError(Exception):
    """The report is written, and its answer is no."""


def run(command: Command, typed: dict[str, Any]) -> None:
    configured = read_config(typed["config"], command.name) if "config" in typed else {}
    try:
        _run(command, configured | typed)
    except InputError as error:
        # The error may name flags that the user never typed.
        from_file = {command.options[name].flag for name in configured if name not in typed}
        named = dict.fromkeys(re.findall(r"--[a-z][a-z0-9-]*", str(error)))
        if flags := [flag for flag in named if flag in from_file]:
            raise InputError(f"{error} ({typed['config']} sets {' and '.join(flags)}.)") from None
        raise


def _run(command: Command, values: dict[str, Any]) -> None:
    arguments = {
        name: ShownProgress() if name == "progress" else record.from_values(values)
        for name, record in command.function.__annotations__.items()
        if name != "return"
    }
    check_paths(command.options.values(), values)
    result = command.function(**arguments)
    if command.output is None:
        with standard_output() as stream:
            stream.buffer.write(msgspec.json.format(msgspec.json.encode(result)) + b"\n")
        return
    if "output" in values and is_standard_output(values["output"]):
        return  # the trace went there
    draw = resolve_name(f"kvtune.reports.pages.{command.page}")
    command.output.from_values(values).emit(result, draw(result))
    if isinstance(result, Validation) and result.server and result.server.was_interrupted:
        raise typer.Exit(130)
    refuted = isinstance(result, Validation) and result.verdict is Verdict.REFUTED
    if refuted or not all(gate.passed for gate in getattr(result, "gates", ())):
        raise GateFailedError
