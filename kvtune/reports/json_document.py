"""A result as one JSON document."""

import msgspec

from kvtune.records.common import Document


def to_json(document: Document) -> bytes:
    """The keys that every document has come first. msgspec writes NaN as null."""
    fields = msgspec.to_builtins(document)
    common = {key: fields[key] for key in Document.__struct_fields__}
    return msgspec.json.format(msgspec.json.encode(common | fields), indent=2) + b"\n"
