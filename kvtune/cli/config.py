"""`--config FILE`: a TOML file whose keys are the defaults of a command's options."""

import inspect
import os
import re
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from kvtune.cli.config_keys import Key, keys_of
from kvtune.errors import InputError
from kvtune.records.stored import read_text

Command = Callable[..., None]

_HELP = "A TOML file of these options. The command line wins."


def with_config(name: str, commands: Mapping[str, Command]) -> Command:
    """Give the command `name` a `--config`. One file may hold the options of all `commands`."""
    command = commands[name]

    def load(context: Context, path: str | None) -> str | None:
        if path is not None and not context.resilient_parsing:
            context.default_map = _ConfigFile(path, commands).defaults_for(name)
        return path

    @wraps(command)
    def run(*, typer_context: Context, config: str | None, **given: Any) -> None:
        try:
            command(**given)
        except InputError as error:
            flags = _configured_flags_in(str(error), typer_context, command)
            if not flags:
                raise
            raise InputError(f"{error} ({config} sets {' and '.join(flags)}.)") from None

    option = Annotated[str | None, Option(metavar="FILE", is_eager=True, callback=load, help=_HELP)]
    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [
        *inspect.signature(command).parameters.values(),
        inspect.Parameter("config", keyword, default=None, annotation=option),
        inspect.Parameter("typer_context", keyword, annotation=Context),
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _configured_flags_in(message: str, context: Context, command: Command) -> list[str]:
    """Find the flags that an error names although the user never typed them."""
    keys, flags = keys_of(command), []
    for name in dict.fromkeys(re.findall(r"--([a-z][a-z0-9-]*)", message)):
        source = context.get_parameter_source(keys[name].parameter) if name in keys else None
        if source is not None and source.name == "DEFAULT_MAP":
            flags.append(f"--{name}")
    return flags


class _ConfigFile:
    def __init__(self, path: str, commands: Mapping[str, Command]) -> None:
        self._path = path
        self._folder = Path(os.path.expanduser(path)).parent  # noqa: PTH111
        self._keys = {name: keys_of(command) for name, command in commands.items()}

    def defaults_for(self, command: str) -> dict[str, Any]:
        """Check the whole file, and return the values for `command` by parameter name."""
        try:
            shared = self._parse()
            tables = {
                name: self._table(name, shared.pop(name))
                for name in self._keys
                if isinstance(shared.get(name), dict)
            }
            return self._shared(command, shared) | tables.get(command, {})
        except InputError as error:
            raise InputError(f"{self._path}: {error}") from None

    def _parse(self) -> dict[str, Any]:
        import tomllib

        try:
            text = read_text(self._path)
        except InputError as error:
            raise InputError(f"{error}. Give --config a TOML file.") from None
        try:
            return tomllib.loads(re.sub(r"\r+\n?", "\n", text))
        except (ValueError, RecursionError) as error:
            raise InputError(
                f'is not TOML: {error}. Write lines like dram = "512GiB", '
                "and a path with backslashes in 'single quotes'."
            ) from None

    def _table(self, command: str, table: dict[str, Any]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for typed, value in table.items():
            label = f"{typed} in [{command}]"
            key = self._keys[command].get(typed.replace("_", "-"))
            if key is None:
                raise self._unknown(typed, value, command)
            _set_once(values, key, label, self._converted(key, label, value))
        return values

    def _shared(self, command: str, table: dict[str, Any]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for typed, value in table.items():
            name = typed.replace("_", "-")
            if key := self._keys[command].get(name):
                _set_once(values, key, typed, self._converted(key, typed, value))
            else:
                self._check_for_others(typed, value)
        return values

    def _check_for_others(self, typed: str, value: Any) -> None:
        """A key that this command lacks has to suit another."""
        failures = []
        for command in self._commands_with(typed):
            try:
                self._converted(self._keys[command][typed.replace("_", "-")], typed, value)
                return
            except InputError as error:
                failures.append(error)
        raise failures[0] if failures else self._unknown(typed, value, None)

    def _converted(self, key: Key, label: str, value: Any) -> Any:
        try:
            return key.converted(value, self._folder)
        except InputError as error:
            raise InputError(f"{label} {error}") from None

    def _commands_with(self, typed: str) -> list[str]:
        return [name for name, keys in self._keys.items() if typed.replace("_", "-") in keys]

    def _unknown(self, typed: str, value: Any, command: str | None) -> InputError:
        what = f"table [{typed}]" if isinstance(value, dict) else f"key {typed!r}"
        known = {name for keys in self._keys.values() for name in keys} | set(self._keys)
        if command:
            what, known = f"{what} in [{command}]", set(self._keys[command])
        close = get_close_matches(typed.lower().replace("_", "-"), sorted(known), n=1)
        if owners := self._commands_with(typed):
            hint = f"It belongs to {', '.join(owners)}: move it there, or above the first table."
        elif typed in self._keys:
            hint = f"Start that command's options with a line [{typed}]."
        elif close:
            hint = f"Did you mean {close[0]!r}?"
        else:
            hint = f"Keys are the options in `kvtune {command or 'COMMAND'} --help`."
        return InputError(f"unknown {what}. {hint}")


def _set_once(values: dict[str, Any], key: Key, label: str, value: Any) -> None:
    if key.parameter in values:
        raise InputError(f"{label} sets {key.name} a second time. Keep one spelling.")
    values[key.parameter] = value
