"""A result as one JSON document."""

from typing import Any

import msgspec

from kvtune.records.common import Document


def to_json(document: Document) -> bytes:
    """The keys that every document has come first. msgspec writes NaN as null."""
    fields = _encodable(msgspec.to_builtins(document))
    common = {key: fields[key] for key in Document.__struct_fields__}
    return msgspec.json.format(msgspec.json.encode(common | fields), indent=2) + b"\n"


def _encodable(value: Any) -> Any:
    """Spell out the bytes of a file name that isn't UTF-8, which JSON can't hold."""
    match value:
        case str():
            return value.encode(errors="backslashreplace").decode()
        case list() | tuple():
            return [_encodable(each) for each in value]
        case dict():
            return {_encodable(key): _encodable(each) for key, each in value.items()}
        case _:
            return value
