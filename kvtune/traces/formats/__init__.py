"""The registry of trace formats. A new format is one module here and one line below."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kvtune.traces.reader import Reader


@dataclass(frozen=True)
class Format:
    """A format, whose module of the same name is imported only to read a trace."""

    name: str
    summary: str

    def reader(self) -> "type[Reader]":
        reader: type[Reader] = import_module(f"{__name__}.{self.name}").READER
        return reader


# Detection takes the first that recognizes a file, so a dialect goes above its parent format.
_REGISTERED = (
    Format("weka", "WEKA (kv-cache-tester) agent sessions, one per file or per line"),
    Format("mooncake", "Mooncake JSONL: timestamp, input_length, output_length and hash_ids"),
)
FORMATS: dict[str, Format] = {entry.name: entry for entry in _REGISTERED}
