"""Values that logs keep under several names, or as JSON inside a string."""

import json
import re
from typing import Any

import msgspec

from kvtune.traces.io.fields import BadRecordError, Fields
from kvtune.traces.io.json_records import parse_json

NO_FIELDS = Fields({}, "nothing")

_JSON_START = re.compile(r'\s*(?:\{\s*["}]|\[\s*(?:[\]"]|\{\s*["}]))')
_ENCODER = msgspec.json.Encoder(decimal_format="number")


def first_key(fields: Fields, *keys: str) -> str | None:
    return next((key for key in keys if key in fields), None)


def first_label(fields: Fields, *keys: str) -> str | None:
    """Return the first name or id. Objects under these keys are something else."""
    usable = (key for key in keys if not isinstance(fields.get(key), dict | list))
    return next(filter(None, map(fields.label, usable)), None)


def first_count(fields: Fields, *keys: str) -> int | None:
    key = first_key(fields, *keys)
    return None if key is None else fields.count(key)


def unpacked(fields: Fields, key: str) -> Any:
    """Return a value that is meant to be a list or an object, even if it was saved as text."""
    value = fields.get(key)
    if not isinstance(value, str) or not _JSON_START.match(value):
        return value
    try:
        return parse_json(value.encode())
    except ValueError:
        # Prompts that are cut at the same length would look like one prompt.
        raise BadRecordError(
            f"{key} holds JSON that is cut off or broken", "Raise the logger's limit on lengths"
        ) from None


def section(fields: Fields, *keys: str) -> Fields:
    """Return the first of these objects that has any keys."""
    for key in keys:
        if isinstance(value := parsed_if_json(fields.get(key)), dict) and value:
            return Fields(value, key)
    return NO_FIELDS


def parsed_if_json(value: Any) -> Any:
    if isinstance(value, str) and _JSON_START.match(value):
        try:
            return parse_json(value.encode())
        except ValueError:
            pass
    return value


def with_floats(value: Any) -> Any:
    """Return JSON as a server would have parsed it: records keep their fractions as Decimals."""
    return json.loads(_ENCODER.encode(value))


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=float)
