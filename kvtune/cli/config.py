"""`--config FILE`: a TOML file whose keys are the options of any of the commands."""

import json
import os
import re
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

from kvtune.cli.table import COMMANDS
from kvtune.commands.options import Option
from kvtune.commands.paths import relative_to
from kvtune.errors import InputError
from kvtune.records.stored import read_text


def read_config(path: str, command: str) -> dict[str, Any]:
    """Check the whole file, and return the values for `command` by the options' names."""
    folder = Path(os.path.expanduser(path)).parent  # noqa: PTH111
    try:
        shared = _parse(path)
        tables = {
            name: _values(name, shared.pop(name), folder, in_table=True)
            for name in _keys()
            if isinstance(shared.get(name), dict)
        }
        return _values(command, shared, folder, in_table=False) | tables.get(command, {})
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


@cache
def _keys() -> dict[str, dict[str, Option]]:
    """Each command's keys: an option's long flag, or an argument's metavar or name."""
    return {
        name: {
            key: option
            for option in command.options.values()
            if option.name != "config"
            for key in (
                [option.flag[2:]] if option.flag[0] == "-" else [option.flag.lower(), option.name]
            )
        }
        for name, command in COMMANDS.items()
        if command.configurable
    }


def _parse(path: str) -> dict[str, Any]:
    import tomllib

    try:
        text = read_text(path)
    except InputError as error:
        raise InputError(f"{error}. Give --config a TOML file.") from None
    try:
        return tomllib.loads(re.sub(r"\r+\n?", "\n", text))
    except (ValueError, RecursionError) as error:
        raise InputError(
            f'is not TOML: {error}. Write lines like dram = "512GiB", '
            "and a path with backslashes in 'single quotes'."
        ) from None


def _values(command: str, table: dict[str, Any], folder: Path, in_table: bool) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for typed, value in table.items():
        key, label = typed.replace("_", "-"), f"{typed} in [{command}]" if in_table else typed
        if option := _keys()[command].get(key):
            if option.name in values:
                raise InputError(f"{label} sets {key} a second time. Keep one spelling.")
            values[option.name] = _checked(option, label, value, folder)
        elif in_table:
            raise _unknown(typed, value, command)
        else:
            _check_for_others(typed, value, folder)
    return values


def _check_for_others(typed: str, value: Any, folder: Path) -> None:
    """A key that this command lacks has to suit another."""
    failures = []
    for option in _owners(typed).values():
        try:
            _checked(option, typed, value, folder)
            return
        except InputError as error:
            failures.append(error)
    raise failures[0] if failures else _unknown(typed, value, None)


def _checked(option: Option, label: str, value: Any, folder: Path) -> Any:
    """Catch the mistakes that only TOML allows, and then apply the option's own check."""

    def cleaned(each: Any) -> Any:
        if not isinstance(each, str):
            return each
        if any(character < " " for character in each):
            raise InputError(
                f"{label} is {json.dumps(each)}, with a control character. "
                "Put a path with backslashes in 'single quotes'."
            )
        return relative_to(folder, option, each.strip(" "))

    if value == []:
        raise InputError(f"{label} is an empty list. Give a value, or remove the key.")
    for name, each in value.items() if isinstance(value, dict) and "=" in option.metavar else ():
        if not isinstance(each, str):
            raise InputError(
                f"{label} has {name} = {each}, but takes text in quotes. "
                "If that is an option of its own, move it above the first table."
            )
    value = list(map(cleaned, value)) if isinstance(value, list) else cleaned(value)
    return option.checked(value, label)


def _owners(typed: str) -> dict[str, Option]:
    key = typed.replace("_", "-")
    return {command: keys[key] for command, keys in _keys().items() if key in keys}


def _unknown(typed: str, value: Any, command: str | None) -> InputError:
    what = f"table [{typed}]" if isinstance(value, dict) else f"key {typed!r}"
    known = {key for keys in _keys().values() for key in keys} | set(_keys())
    if command:
        what, known = f"{what} in [{command}]", set(_keys()[command])
    close = get_close_matches(typed.lower().replace("_", "-"), sorted(known), n=1)
    if owners := _owners(typed):
        hint = f"It belongs to {', '.join(owners)}: move it there, or above the first table."
    elif typed in _keys():
        hint = f"Start that command's options with a line [{typed}]."
    elif close:
        hint = f"Did you mean {close[0]!r}?"
    else:
        hint = f"Keys are the options in `kvtune {command or 'COMMAND'} --help`."
    return InputError(f"unknown {what}. {hint}")
