"""A command's options as keys of a config file: their names, their types and their paths."""

import inspect
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from typer.models import OptionInfo, ParameterInfo

from kvtune.errors import InputError, unknown_name

# An option that is text joins these kinds through its metavar, as does one like `OLD.json`.
_PATH_METAVARS = {"TRACE", "FILE", "DIR"}
_MODEL_METAVARS = {"M", "HF_MODEL"}

_SCALARS: dict[type, tuple[tuple[type, ...], str]] = {
    bool: ((bool,), "true or false"),
    int: ((int,), "a whole number without quotes"),
    float: ((int, float), "a number without quotes"),
}


@dataclass(frozen=True)
class Key:
    """`kind` is the type of one value, of which a `repeated` option takes several."""

    name: str
    parameter: str
    kind: Any
    repeated: bool
    info: ParameterInfo

    @property
    def metavar(self) -> str:
        return self.info.metavar or ""

    def converted(self, value: Any, folder: Path) -> Any:
        """Check a TOML value, and return what the command line would have given."""
        if not self.repeated:
            return self._one(value, folder)
        if isinstance(value, dict) and "=" in self.metavar:
            return [_pair(name, each) for name, each in value.items()]
        if value == []:
            raise InputError("is an empty list. Give a value, or remove the key.")
        return [self._one(each, folder) for each in (value if isinstance(value, list) else [value])]

    def _one(self, value: Any, folder: Path) -> Any:
        types, wanted = _SCALARS.get(self.kind, ((str,), "text in quotes"))
        if type(value) not in types:
            about = f" {self.metavar}: {self.info.help}" if self.metavar and self.info.help else ""
            raise InputError(f"is {_shown(value)}, but must be {wanted}.{about}")
        if isinstance(value, str):
            return self._text(value.strip(" "), folder)
        if self.info.min is not None and value < self.info.min:
            raise InputError(f"is {value}, but must be at least {self.info.min}.")
        if self.info.max is not None and value > self.info.max:
            raise InputError(f"is {value}, but must be at most {self.info.max}.")
        return value

    def _text(self, text: str, folder: Path) -> str:
        if not text:
            raise InputError("is empty. Give a value, or remove the key.")
        if any(character < " " for character in text):
            raise InputError(
                f"is {_shown(text)}, with a control character. "
                "Put a path with backslashes in 'single quotes'."
            )
        if inspect.isclass(self.kind) and issubclass(self.kind, Enum):
            choices = [choice.value for choice in self.kind]
            if text not in choices:
                raise InputError(f"has the {unknown_name('value', text, choices)}")
        beside = str(folder / os.path.expanduser(text))  # noqa: PTH111
        return beside if text != "-" and self._is_path(text, beside) else text

    def _is_path(self, text: str, beside: str) -> bool:
        if self.metavar in _MODEL_METAVARS:
            from kvtune.models.catalog import model_presets

            if text.lower() in {model.name for model in model_presets()}:
                return False
            spelled_as_path = text.startswith(".") or text.lower().endswith(".json")
            return spelled_as_path or os.path.exists(beside)  # noqa: PTH110
        has_suffix = Path(self.metavar).suffix.islower()
        return self.kind is Path or self.metavar in _PATH_METAVARS or has_suffix


def keys_of(command: Callable[..., None]) -> dict[str, Key]:
    """Name each option as its long flag does, and each argument as its metavar and parameter."""
    keys: dict[str, Key] = {}
    for parameter in inspect.signature(command).parameters.values():
        kind, info = get_args(parameter.annotation)[:2]
        if get_origin(kind) in (Union, UnionType):
            (kind,) = (each for each in get_args(kind) if each is not NoneType)
        repeated = get_origin(kind) is list
        names = _names(parameter.name.replace("_", "-"), info)
        key = Key(names[0], parameter.name, get_args(kind)[0] if repeated else kind, repeated, info)
        keys |= dict.fromkeys(names, key)
    return keys


def _names(parameter: str, info: ParameterInfo) -> list[str]:
    if not isinstance(info, OptionInfo):
        return [(info.metavar or parameter).lower(), parameter]
    # Inside Annotated, typer keeps the first flag in `default`.
    flags = [flag for flag in (info.default, *(info.param_decls or ())) if isinstance(flag, str)]
    return [flag[2:].partition("/")[0] for flag in flags if flag.startswith("--")] or [parameter]


def _pair(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise InputError(
            f"has {name} = {_shown(value)}, but takes text in quotes. "
            "If that is an option of its own, move it above the first table."
        )
    return f"{name}={value}"


def _shown(value: Any) -> str:
    return "a table" if isinstance(value, dict) else json.dumps(value, default=str)
