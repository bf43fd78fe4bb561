"""How an option is declared, and the one check of its value."""

import inspect
import json
import operator
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, MISSING, dataclass, field, replace
from enum import Enum, StrEnum, auto
from numbers import Integral, Real
from typing import Any, ClassVar, Self, dataclass_transform, get_args

from kvtune.errors import InputError, unknown_name
from kvtune.records.common import TraceDocument
from kvtune.records.recommendation import Recommendation

MORE_OPTIONS = "More options"

Texts = tuple[str, ...]  # the type of an option that may be repeated

_ACCEPTED: dict[type, tuple[type, str]] = {
    bool: (bool, "true or false"),
    int: (Integral, "a whole number without quotes"),
    float: (Real, "a number without quotes"),
}


class FileUse(Enum):
    TRACE = auto()
    INPUT = auto()
    OUTPUT = auto()
    OUTPUT_OR_STDOUT = auto()


@dataclass(frozen=True)
class Option:
    """Declares a field of an `Options` record. Not given, a switch is False and `Texts` is ()."""

    metavar: str
    help: str
    _: KW_ONLY
    required: bool = False
    default: Any = None
    usual: object = None  # what applies if a field that defaults to None isn't given
    flag: str = ""  # where it isn't the field's name; an argument has its metavar here
    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    below: float | None = None
    file: FileUse | None = None
    number_as_text: bool = False

    # `Options` takes the rest from the field.
    name: str = ""
    kind: Any = str  # of one value
    repeated: bool = False
    takes_result: bool = False  # a result from Python may stand in for its file
    section: str = ""

    @property
    def choices(self) -> list[str]:
        return [str(each) for each in self.kind] if issubclass(self.kind, StrEnum) else []

    def checked(self, value: Any, label: str | None = None) -> Any:
        """Return the value in the field's type. An error names the flag, or else `label`."""
        try:
            if not self.repeated:
                return self._one(value)
            if isinstance(value, Mapping) and "=" in self.metavar:
                return tuple(f"{name}={self._one(each)}" for name, each in value.items())
            is_one = isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable)
            return tuple(map(self._one, [value] if is_one else value))
        except InputError as error:
            raise InputError(f"{label or self.flag} {error}") from None

    def _one(self, value: Any) -> Any:
        if self.takes_result and isinstance(value, TraceDocument):
            return value
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        elif self.number_as_text and isinstance(value, Real):
            value = str(value)
        accepted, wanted = _ACCEPTED.get(self.kind, (str, "text in quotes"))
        if not isinstance(value, accepted) or isinstance(value, bool) != (self.kind is bool):
            shown = "a table" if isinstance(value, Mapping) else json.dumps(value, default=repr)
            about = f" {self.metavar}: {self.help}" if self.metavar else ""
            raise InputError(f"is {shown[:60]}, but must be {wanted}.{about}")
        if value == "":
            raise InputError("is empty. Give a value, or leave it out.")
        if self.choices and value not in self.choices:
            raise InputError(f"has the {unknown_name('value', str(value), self.choices)}")
        self._check_limits(value)
        return self.kind(value)

    def _check_limits(self, value: Any) -> None:
        limits = [
            (words, holds, limit)
            for words, holds, limit in (
                ("at least", operator.ge, self.at_least),
                ("above", operator.gt, self.above),
                ("at most", operator.le, self.at_most),
                ("below", operator.lt, self.below),
            )
            if limit is not None
        ]
        if all(holds(value, limit) for _, holds, limit in limits):
            return
        wanted = " and ".join(f"{words} {limit:,}" for words, _, limit in limits)
        remedy = f"{self.metavar}: {self.help}"
        if self.metavar == "SHARE":
            percent = value if 1 < value <= 100 else 5
            wanted, remedy = f"a share, {wanted}", f"For {percent:g}%, write {percent / 100:g}."
        raise InputError(f"is {str(value).removesuffix('.0')}, but must be {wanted}. {remedy}")


option: Callable[..., Any] = Option  # so that a declaration can stand where a default does


def share(help: str, **declared: Any) -> Any:
    """A number from 0 to 1. `above=0` or `below=1` leaves that end out."""
    least = {} if "above" in declared else {"at_least": 0}
    most = {} if "below" in declared else {"at_most": 1}
    return option("SHARE", help, **(least | most | declared))


def switch(help: str, **declared: Any) -> Any:
    return option("", help, **declared)


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Options:
    """Each subclass is a frozen dataclass whose values are checked when it is made.

    Records combine by inheritance. `section` is the heading of a class's own fields in `--help`.
    """

    DECLARED: ClassVar[dict[str, Option]] = {}
    LEADING: ClassVar[str] = ""  # the ten options, at most, that most users of a command need

    def __init_subclass__(cls, section: str = MORE_OPTIONS) -> None:
        bases = [base for base in reversed(cls.__bases__) if issubclass(base, Options)]
        cls.DECLARED = {name: each for base in bases for name, each in base.DECLARED.items()}
        for name, annotation in inspect.get_annotations(cls).items():
            if isinstance(declared := vars(cls).get(name), Option):
                kinds, repeated = get_args(annotation) or (annotation,), annotation == Texts
                default = () if repeated else False if annotation is bool else declared.default
                cls.DECLARED[name] = declared = replace(
                    declared,
                    name=name,
                    flag=declared.flag or f"--{name.replace('_', '-')}",
                    kind=kinds[0],
                    default=MISSING if declared.required else default,
                    repeated=repeated,
                    takes_result=Recommendation in kinds,
                    section=section,
                )
                setattr(cls, name, field(default=declared.default))
        dataclass(frozen=True, kw_only=True)(cls)

    def __post_init__(self) -> None:
        for name, declared in self.DECLARED.items():
            if (value := getattr(self, name)) is not declared.default:
                object.__setattr__(self, name, declared.checked(value))

    @classmethod
    def from_values(cls, values: Mapping[str, Any], **other_fields: Any) -> Self:
        """Make the record of those `values` that it declares. None stands for not given."""
        given = {name: values[name] for name in cls.DECLARED if values.get(name) is not None}
        for name, declared in cls.DECLARED.items():
            if name in given:
                given[name] = declared.checked(given[name])  # an iterator can be read only once
            if declared.required and given.get(name, ()) == ():
                raise InputError(f"{declared.flag} is missing. {declared.help}")
        return cls(**given, **other_fields)

    def given(self) -> dict[str, Any]:
        """The options that aren't left at their defaults."""
        values = {name: getattr(self, name) for name in self.DECLARED}
        return {name: each for name, each in values.items() if each != self.DECLARED[name].default}
