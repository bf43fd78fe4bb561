"""The spans of an OpenTelemetry export and their attributes, in OTLP JSON or a flat list."""

import re
from collections.abc import Iterator
from typing import Any

from kvtune.traces.formats.text.values import first_key, unpacked
from kvtune.traces.io.fields import BadRecordError, Fields, show

CONTAINERS = ("resource_spans", "batches", "scope_spans", "instrumentation_library_spans", "spans")

_INDEXED = re.compile(r"(\d{1,9})\.(.+)")


def spans_of(container: Fields) -> Iterator[Any]:
    """Yield the spans at any depth."""
    key = first_key(container, *CONTAINERS)
    for item in container.array(key) if key else ():
        if key == "spans":
            yield item
        else:
            yield from spans_of(Fields(item, f"an entry of {key}"))


def attributes_of(span: Fields) -> Fields:
    attributes = unpacked(span, "attributes") or {}
    return Fields(_pairs(attributes) if isinstance(attributes, list) else attributes, "attributes")


def indexed(values: dict[str, Any], prefix: str) -> list[dict[str, Any]]:
    """Gather keys like `PREFIX.0.role` into one object per index, in order."""
    items: dict[int, dict[str, Any]] = {}
    for key, value in values.items():
        if key.startswith(f"{prefix}.") and (found := _INDEXED.fullmatch(key, len(prefix) + 1)):
            items.setdefault(int(found[1]), {})[found[2]] = value
    return [items[index] for index in sorted(items)]


def _pairs(pairs: Any) -> dict[str, Any]:
    entries = [Fields(pair, "an attribute") for pair in _list(pairs)]
    return {str(entry.require("key")): _value(entry.get("value")) for entry in entries}


def _value(typed: Any) -> Any:
    """Unwrap OTLP's `{"stringValue": ...}` and its kin."""
    if not isinstance(typed, dict):
        return typed
    fields = Fields(typed, "a value")
    if "array_value" in fields:
        values = Fields(fields.get("array_value"), "arrayValue").get("values")
        return [_value(item) for item in _list(values)]
    if "kvlist_value" in fields:
        return _pairs(Fields(fields.get("kvlist_value"), "kvlistValue").get("values"))
    return next(iter(typed.values()), None)


def _list(value: Any) -> list[Any]:
    if value is not None and not isinstance(value, list):
        raise BadRecordError(f"an attribute's values are {show(value)}, not a list")
    return value or []
