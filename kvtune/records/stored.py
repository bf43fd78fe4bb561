"""Reading back a JSON document that kvtune wrote, and that a user may have saved or edited."""

import json
import os
import sys
from typing import Any, TypeVar

import msgspec

from kvtune.errors import InputError
from kvtune.records.baseline import Baseline
from kvtune.records.calibration import CALIBRATION_COMMAND, CALIBRATION_VERSION, Calibration
from kvtune.records.common import SCHEMA_VERSION, Document
from kvtune.records.plan import StoredPlan
from kvtune.records.recommendation import Recommendation

Stored = TypeVar("Stored", bound=Document)

_LARGEST_BYTES = 2**26  # a trace given by mistake shouldn't fill memory
_NEWEST_VERSIONS = {"schema_version": SCHEMA_VERSION, "calibration_version": CALIBRATION_VERSION}
_COMMANDS_AND_USAGE: dict[type[Document], tuple[tuple[str, ...], str]] = {
    StoredPlan: (("recommend", "size"), "recommend --json` or `size --json"),
    Recommendation: (("recommend",), "recommend --json"),
    Baseline: (("recommend",), "recommend --json"),
    Calibration: ((CALIBRATION_COMMAND,), CALIBRATION_COMMAND),
}


def read_stored(path_or_dash: str, type: type[Stored], flag: str) -> Stored:
    """Read the document that `flag` names. Unknown keys are ignored."""
    commands, usage = _COMMANDS_AND_USAGE[type]
    try:
        fields = _decode(read_text(path_or_dash))
        _check_command(fields, commands)
        _check_versions(fields)
        return msgspec.convert(fields, type)
    except (InputError, msgspec.ValidationError) as error:
        raise InputError(
            f"{flag} {path_or_dash}: {error}. Give what `kvtune {usage}` writes."
        ) from None


def read_text(path_or_dash: str) -> str:
    """Read a small text file in any Unicode encoding. An error is a clause about that file."""
    data = _read(path_or_dash)
    if len(data) > _LARGEST_BYTES:
        raise InputError("is too large")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeError:
        raise InputError("is not UTF-8 or UTF-16 text") from None


def _read(path_or_dash: str) -> bytes:
    try:
        if path_or_dash != "-":
            with open(os.path.expanduser(path_or_dash), "rb") as stream:  # noqa: PTH111, PTH123
                return stream.read(_LARGEST_BYTES + 1)
        if sys.stdin is None or sys.stdin.isatty():
            raise InputError("nothing is piped to standard input")
        return sys.stdin.buffer.read(_LARGEST_BYTES + 1)
    except OSError as error:
        raise InputError(f"can't be read: {error.strerror or error}") from None
    except ValueError:  # a NUL in a path that came out of a file
        raise InputError("is not a file name") from None


def _decode(text: str) -> Any:
    if not text.strip():
        raise InputError("is empty")
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"is not one JSON document ({error})") from None


def _check_command(fields: Any, commands: tuple[str, ...]) -> None:
    found = fields.get("command") if isinstance(fields, dict) else None
    if not isinstance(found, str):
        raise InputError("is not a kvtune document: it has no `command` key")
    if found not in commands:
        raise InputError(f"is the output of {found!r}")


def _check_versions(fields: dict[str, Any]) -> None:
    for key, newest in _NEWEST_VERSIONS.items():
        version = fields.get(key)
        if isinstance(version, int) and version > newest:
            raise InputError(
                f"has {key} {version}, and this kvtune reads up to {newest}, so the file "
                "needs a later kvtune"
            )
