"""The Azure LLM inference traces: a date and two token counts per request, and no ids."""

from kvtune.traces.formats.table import TableReader, has_only_lengths_in
from kvtune.traces.io.sources import Source


class AzureReader(TableReader):
    @staticmethod
    def recognizes(source: Source) -> bool:
        return has_only_lengths_in(source, "TIMESTAMP", "ContextTokens", "GeneratedTokens")


READER = AzureReader
