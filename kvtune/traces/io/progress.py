"""Count the bytes that have been read of a trace's files."""

from collections.abc import Callable

from kvtune.traces.io.locations import Location

OnProgress = Callable[[int, int | None], None]


class Progress:
    def __init__(self, locations: list[Location], report: OnProgress | None) -> None:
        sizes = [location.size_bytes for location in locations]
        self._total_bytes = None if None in sizes else sum(filter(None, sizes))
        self._report = report
        self._finished_bytes = 0
        self._current_bytes = 0
        self._file_bytes: int | None = None

    def advance(self, size_bytes: int) -> None:
        self._current_bytes += size_bytes
        if self._report:
            self._report(self._finished_bytes + self._counted_bytes(), self._total_bytes)

    def start(self, location: Location) -> None:
        self._file_bytes = location.size_bytes

    def _counted_bytes(self) -> int:
        """Parts of a Parquet file are read more than once."""
        return min(self._current_bytes, self._file_bytes or self._current_bytes)

    def finish(self, location: Location) -> None:
        """Count a file in full, even if it was passed over."""
        self._finished_bytes += location.size_bytes or self._current_bytes
        self._current_bytes = 0
        self.advance(0)
