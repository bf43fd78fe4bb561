"""Checked access to the keys of a Hugging Face config.json."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from kvtune.errors import InputError

MOST_LAYERS_OR_HEADS = 4096
_LARGEST_FILE_BYTES = 2**24
_LARGEST_COUNT = 2**31
_REMEDY = "Give the config.json that ships with the model's weights, or a preset."

_ITEM_WORDS: dict[type, str] = {str: "names", int: "numbers", dict: "objects"}

_T = TypeVar("_T")


@dataclass(frozen=True)
class ConfigKeys:
    """One JSON object of a config. A key set to null counts as absent."""

    values: dict[str, Any]
    source: str

    def has(self, key: str) -> bool:
        return self.values.get(key) is not None

    def count(
        self, *keys: str, default: int | None = None, least: int = 1, most: int = _LARGEST_COUNT
    ) -> int:
        """Return the whole number under the first of `keys`, which are spellings of one thing."""
        key = next(filter(self.has, keys), None)
        if key is None:
            if default is None:
                raise self.error(f"the key {keys[0]!r} is missing")
            return default
        value = self.values[key]
        if type(value) not in (int, float) or not least <= value <= most or value != int(value):
            raise self._wrong(key, f"a whole number from {least} to {most:,}")
        return int(value)

    def flag(self, key: str, default: bool = False) -> bool:
        return self._typed(key, default, "true or false")

    def text(self, key: str) -> str:
        return self._typed(key, "", "text")

    def items(self, key: str, kind: type[_T]) -> list[_T]:
        expected = f"a list of {_ITEM_WORDS[kind]}"
        found: list[_T] = self._typed(key, [], expected)
        if not all(isinstance(item, kind) for item in found):
            raise self._wrong(key, expected)
        return found

    def factor(self, key: str) -> float:
        value = self.values[key]
        if type(value) not in (int, float) or not 0 < value < 1000:
            raise self._wrong(key, "a number between 0 and 1,000")
        return float(value)

    def by_layer(self, key: str, kind: type[_T], layers: int) -> list[_T]:
        """Return a list's item for each layer. Any further ones are for draft layers."""
        found = self.items(key, kind)
        if len(found) < layers:
            raise self.error(f"{key!r} lists {len(found)} layers, but there are {layers}")
        return found[:layers]

    def block(self, layer: int) -> "ConfigKeys":
        """Return what `block_configs`, if there are any, say of one layer."""
        if not self.has("block_configs"):
            return ConfigKeys({}, self.source)
        return ConfigKeys(self.by_layer("block_configs", dict, layer + 1)[layer], self.source)

    def overlaid(self, values: dict[str, Any]) -> "ConfigKeys":
        given = {key: value for key, value in values.items() if value is not None}
        return ConfigKeys(self.values | given, self.source)

    def section(self, key: str) -> "ConfigKeys":
        return ConfigKeys(self._typed(key, {}, "an object"), self.source)

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.source}: {cause}. {_REMEDY}")

    def _typed(self, key: str, default: _T, expected: str) -> _T:
        value = self.values[key] if self.has(key) else default
        if not isinstance(value, type(default)):
            raise self._wrong(key, expected)
        return value

    def _wrong(self, key: str, expected: str) -> InputError:
        return self.error(f"{key!r} is {json.dumps(self.values[key]):.60}, but must be {expected}")


def read_small_file(path: Path, source: str) -> bytes:
    try:
        with path.open("rb") as stream:
            data = stream.read(_LARGEST_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{source}: can't be read: {error.strerror}. {_REMEDY}") from error
    if len(data) > _LARGEST_FILE_BYTES:
        raise InputError(f"{source}: is too large to be a model config. {_REMEDY}")
    return data


def read_config(path: Path, source: str) -> ConfigKeys:
    """Read the config at `path`. Errors call it `source`."""
    data = read_small_file(path, source)
    try:
        values = json.loads(data)  # from bytes, it handles a BOM and UTF-16
    except json.JSONDecodeError as error:
        raise InputError(f"{source}:{error.lineno}: is not JSON: {error.msg}. {_REMEDY}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source}: is not JSON text. {_REMEDY}") from error
    if not isinstance(values, dict):
        raise InputError(f"{source}: is not a JSON object. {_REMEDY}")
    return ConfigKeys(values, source)
