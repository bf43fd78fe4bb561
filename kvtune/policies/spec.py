"""A policy as users type it: `name` or `name:key=value:key=value`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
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
    knobs: tuple[tuple[str, Any], ...] = ()  # its engine's settings for a hybrid model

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
        knobs = {key: arguments.pop(key) for key in list(arguments) if key in knobs_of(info)}
        return cls(text, info, tuple(arguments.items()), tuple(knobs.items()))

    def with_knobs(self, knobs: Mapping[str, Any]) -> Self:
        """Set those of `knobs` that it has. A default value isn't written out."""
        known = knobs_of(self.info)
        given = dict(self.knobs) | {key: knobs[key] for key in knobs if key in known}
        changed = [(k, given[k]) for k in known if k in given and given[k] != known[k].default]
        words = (f"{key}={value}" for key, value in (*self.arguments, *changed))
        return self.parse(":".join((self.info.name, *words)))

    def build(self, setup: Setup) -> Policy:
        return _builder(self.info)(setup, **dict(self.arguments))


def with_knobs(policies: Sequence[PolicySpec], knobs: Mapping[str, Any]) -> list[PolicySpec]:
    """Each policy takes the knobs that it has, and some policy must have each."""
    for name in knobs.keys() - {key for policy in policies for key in knobs_of(policy.info)}:
        owner = next(info.name for info in POLICIES.values() if name in knobs_of(info))
        raise InputError(
            f"--{name.replace('_', '-')} is a setting of {owner}, which isn't in use. Leave it out."
        )
    return [policy.with_knobs(knobs) for policy in policies]


def parameters_of(info: PolicyInfo) -> dict[str, inspect.Parameter]:
    """A policy's parameters are those of the method that builds it, after the setup."""
    _setup, *parameters = inspect.signature(_builder(info)).parameters.values()
    return {parameter.name: parameter for parameter in parameters}


def knobs_of(info: PolicyInfo) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(imported(info.hybrid)).parameters if info.hybrid else {}
    return {name: each for name, each in parameters.items() if each.kind is each.KEYWORD_ONLY}


def imported(source: str) -> Any:
    module, _, name = source.partition(":")
    return getattr(import_module(f"kvtune.{module}"), name)


def _builder(info: PolicyInfo) -> Callable[..., Policy]:
    """Prefer a class's own `build_variant`: it may return other classes, and isn't inherited."""
    if info.is_outside:
        from kvtune.policies.outside import Scored

        return partial(Scored.around, info.source)
    found: type[Policy] = imported(info.source)
    builder: Callable[..., Policy] = vars(found).get("build_variant", found.build)
    return builder


def _parse_assignment(info: PolicyInfo, assignment: str) -> tuple[str, Any]:
    parameters = parameters_of(info) | knobs_of(info)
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
