"""What keeps equal prompts apart in an engine's cache: a salt, an extra key or an adapter."""

import json

from kvtune.traces.columns import Keys
from kvtune.traces.io.fields import Fields
from kvtune.traces.io.rows import Rows

SPELLINGS = {
    "cache_salt": ("cache_salt",),
    "extra_key": ("extra_key",),
    "adapter": (
        *("lora_path", "lora_name", "lora_id", "lora_request", "lora_adapter", "lora"),
        *("adapter", "adapter_name", "adapter_id"),
    ),
}
_KEYS = frozenset(key for keys in SPELLINGS.values() for key in keys)
_NESTED = ("extra_body", "extra")  # where OpenAI's client and aiperf keep a server's own keys
_SIGNS = _KEYS.union(_NESTED)

Salt = tuple[str | None, ...]


def salt_column(rows: Rows) -> Keys:
    return rows.by_value([key for key in rows.names() if key in _SIGNS], salt_of)


def salt_of(*records: Fields, prompt_number: int = 0) -> Salt | None:
    """Take each kind from the first record that has it. A batch may list one for each prompt."""
    places = []
    for record in records:
        if not _SIGNS.isdisjoint(record.names()):
            nested = (key for key in _NESTED if isinstance(record.get(key), dict))
            places += [record, *(Fields(record.get(key), key) for key in nested)]
    if not places:
        return None
    salt = tuple(_first(places, keys, prompt_number) for keys in SPELLINGS.values())
    return salt if any(salt) else None


def _first(places: list[Fields], keys: tuple[str, ...], prompt_number: int) -> str | None:
    for key in keys:
        for place in places:
            value = place.get(key)
            if isinstance(value, list) and prompt_number < len(value):
                value = value[prompt_number]
            if value and isinstance(value, list | dict | bool):
                return json.dumps(value, sort_keys=True, default=str)
            if not isinstance(value, list | dict | bool | None):
                return Fields({key: value}, key).label(key)
    return None
