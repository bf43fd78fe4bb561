"""BurstGPT: seconds, a model and token counts per request, and no ids."""

from collections.abc import Mapping
from typing import ClassVar

from kvtune.traces.builder import Requests
from kvtune.traces.formats.table import TableReader, has_only_lengths_in
from kvtune.traces.io.rows import Rows
from kvtune.traces.io.sources import Source


class BurstGptReader(TableReader):
    format_units: ClassVar[Mapping[str, str]] = {"time": "s", "duration": "s"}

    @staticmethod
    def recognizes(source: Source) -> bool:
        return has_only_lengths_in(
            source, "Timestamp", "Model", "Request tokens", "Response tokens"
        )

    def note_oddities(self, rows: Rows, requests: Requests) -> None:
        message = "Requests with no response, which failed, were kept"
        self.tally_rows(rows, requests.output_tokens == 0, "failed_requests", message)


READER = BurstGptReader
