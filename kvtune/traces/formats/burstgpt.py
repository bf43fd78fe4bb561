"""BurstGPT: seconds, a model and token counts per request, and no ids."""

from collections.abc import Mapping
from typing import ClassVar

from kvtune.traces.formats.table import TableReader, has_only_lengths_in
from kvtune.traces.io.fields import Fields
from kvtune.traces.io.sources import Source


class BurstGptReader(TableReader):
    format_units: ClassVar[Mapping[str, str]] = {"time": "s", "duration": "s"}

    @staticmethod
    def recognizes(source: Source) -> bool:
        return has_only_lengths_in(
            source, "Timestamp", "Model", "Request tokens", "Response tokens"
        )

    def add_record(self, fields: Fields) -> None:
        super().add_record(fields)
        if not fields.count("output_tokens"):
            self.tally("failed_requests", "Requests with no response, which failed, were kept")


READER = BurstGptReader
