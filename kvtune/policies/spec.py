"""A policy as users type it: `name` or `name:key=value:key=value`."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any, Literal, Self, get_args, get_origin

import msgspec

from kvtune.errors import InputError, unknown_name
from kvtune.policies.core.interface import Policy, Setup
from kvtune.policies.info import PolicyInfo
from kvtune.policies.registry import POLICIES


@dataclass(frozen=True)
class PolicySpec:
    text: str
    info: PolicyInfo
    arguments: tuple[tuple[str, Any], ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        name, *assignments = (part.strip() for part in text.split(":"))
        if name.lower() not in POLICIES:
            raise unknown_name("policy", name, POLICIES)
        info = POLICIES[name.lower()]
        arguments: dict[str, Any] = {}
        for assignment in assignments:
            key, value = _parse_assignment(info, assignment)
            if key in arguments:
                raise InputError(f"policy {text!r} sets {key} twice. Keep one of them.")
            arguments[key] = value
        return cls(text, info, tuple(arguments.items()))

    def with_arguments(self, arguments: Mapping[str, Any]) -> Self:
        """Set those of `arguments` that are its parameters. A default value isn't written out."""
        parameters = parameters_of(self.info)
        given = dict(self.arguments) | {k: v for k, v in arguments.items() if k in parameters}
        words = (f"{key}={v}" for key, v in given.items() if v != parameters[key].default)
        return self.parse(":".join((self.info.name, *words)))

    def build(self, setup: Setup) -> Policy:
        return _builder(self.info)(setup, **dict(self.arguments))


def parameters_of(info: PolicyInfo) -> dict[str, inspect.Parameter]:
    """A policy's parameters are those of the method that builds it, after the setup."""
    _setup, *parameters = inspect.signature(_builder(info)).parameters.values()
    return {parameter.name: parameter for parameter in parameters}


def _builder(info: PolicyInfo) -> Callable[..., Policy]:
    """Prefer a class's own `build_variant`: it may return other classes, and isn't inherited."""
    if info.is_outside:
        from kvtune.policies.outside import Scored

        return partial(Scored.around, info.source)
    module, _, name = info.source.partition(":")
    found: type[Policy] = getattr(import_module(f"kvtune.{module}"), name)
    builder: Callable[..., Policy] = vars(found).get("build_variant", found.build)
    return builder


def _parse_assignment(info: PolicyInfo, assignment: str) -> tuple[str, Any]:
    parameters = parameters_of(info)
    key, _, value = (part.strip() for part in assignment.partition("="))
    if not parameters:
        raise InputError(f"policy {info.name} takes no parameters. Remove {':' + assignment!r}.")
    if key not in parameters:
        raise unknown_name(f"{info.name} parameter", key, parameters)
    kind = parameters[key].annotation
    if get_origin(kind) is Literal and value not in map(str, get_args(kind)):
        raise unknown_name(f"{info.name} {key}", value, list(map(str, get_args(kind))))
    try:
        number_or_word = f"0{value}" if value.startswith(".") else value
        if value.lower() == "none" and type(None) in get_args(kind):
            return key, None
        return key, msgspec.convert(number_or_word, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(
            f"policy {info.name}: {key} can't be {value!r} ({error}). "
            f"Write it like {info.name}:{key}={parameters[key].default}."
        ) from None
