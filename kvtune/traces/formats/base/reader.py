"""What the readers of all formats share: places in errors, skipping, settings and warnings."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from kvtune.errors import InputError
from kvtune.records.common import Notice, Settings
from kvtune.traces.builder import TraceBuilder
from kvtune.traces.formats.base.doubts import doubts_about
from kvtune.traces.io.fields import AmbiguityError, BadRecordError, Fields
from kvtune.traces.io.json_records import Record
from kvtune.traces.io.sources import Source
from kvtune.traces.io.times import Clock
from kvtune.traces.limits import MAX_BLOCK_TOKENS
from kvtune.traces.options import ReadOptions
from kvtune.traces.trace import Origin, Trace

UNSORTED = "unsorted_input", "Requests were out of time order, and have been sorted"

_SKIPPED = "Bad lines were skipped (drop --skip-bad-lines to see why)"


class Reader(ABC):
    """Reads the files of one trace. A format that isn't JSON overrides `recognizes` and `read`."""

    default_block_tokens: int
    place_unit = "line"

    def __init__(self, name: str, options: ReadOptions) -> None:
        self.name = name
        self.options = options
        self.builder = TraceBuilder(keeps_content=options.keeps_content)
        self.clock = Clock(options.time_unit, None)  # a format with a usual unit has its own
        self.settings: Settings = {}
        self.synthetic = False
        self._warnings: dict[str, str] = {}
        self._tallies: Counter[str] = Counter()
        self._first_lines: dict[str, int] = {}  # of the tallies
        self._source_name = ""
        self._line = 0
        self._first_fault = ""
        self._previous_ns: int | None = None

    @classmethod
    def recognizes(cls, source: Source) -> bool:
        try:
            return source.first_object is not None and cls.recognizes_record(source.first_object)
        except BadRecordError:
            return False

    @staticmethod
    def recognizes_record(first: Fields) -> bool:
        """Tell from a file's first JSON record whether this is the format."""
        raise NotImplementedError

    def add_record(self, fields: Fields) -> None:
        """Add a record's requests to the builder: all of them, or none and BadRecordError."""
        raise NotImplementedError

    @abstractmethod
    def describe(self) -> None:
        """After the last record, fill in `settings` and warn of what was assumed."""

    @property
    def place(self) -> str:
        return f"{self._source_name}, {self.place_unit} {self._line}"

    @property
    def entries_read(self) -> int:
        """A reader that keeps entries from the builder until later counts those too."""
        return len(self.builder)

    def read(self, source: Source) -> None:
        self.read_records(source.name, source.records())

    def read_records(self, source_name: str, records: Iterable[Record]) -> None:
        self._source_name, self._previous_ns = source_name, None
        for line, content in records:
            self._line = line
            try:
                if isinstance(content, BadRecordError):
                    raise content
                self.add_record(content)
            except BadRecordError as error:
                self.reject(error)
            except AmbiguityError as error:
                raise InputError(f"{self.place}: {error}") from None

    def reject(self, error: BadRecordError) -> None:
        """Stop at the current record, or count it if bad ones are to be skipped."""
        if not self.options.skip_bad_lines:
            raise InputError(
                f"{self.place}: {error.cause}. "
                f"{error.remedy}, or pass --skip-bad-lines to leave it out."
            ) from None
        self._first_fault = self._first_fault or f"{self.place}: {error.cause}. {error.remedy}."
        # A cause can quote the line, and warnings go into a store that is meant to be shared.
        self.tally("skipped_lines", _SKIPPED)

    def finish(self) -> Trace:
        if not len(self.builder):
            raise InputError(
                f"no line could be read. The first fault is at {self._first_fault}"
                if self._first_fault
                else f"{self._source_name}: holds no requests. Give a trace with at least one."
            )
        self.describe()
        settings = {
            "format": self.name,
            "block_tokens": self.builder.block_tokens,
            **self.settings,
            "skip_bad_lines": self.options.skip_bad_lines,
        }
        trace = self.builder.finish(Origin(settings, (), self.synthetic))
        warnings = {
            code: Notice(code, text.replace("{count}", f"{self._tallies[code]:,}", 1))
            for code, text in self._warnings.items()
        }
        warnings |= {notice.code: notice for notice in doubts_about(trace, self.clock)}
        return replace(trace, origin=replace(trace.origin, warnings=tuple(warnings.values())))

    def warn(self, code: str, message: str) -> None:
        self._warnings.setdefault(code, message)

    def tally(self, code: str, message: str, times: int = 1) -> None:
        """Count an oddity. Its one warning gives the count and the first place."""
        self._tallies[code] += times
        if code not in self._warnings:
            self._first_lines[code] = self._line
            self.warn(code, f"{message}: {{count}} in all, the first at {self.place}.")

    def note_order(self, time_ns: int) -> None:
        if self._previous_ns is not None and time_ns < self._previous_ns:
            self.tally_unsorted()
        self._previous_ns = time_ns

    def tally_unsorted(self) -> None:
        self.tally(*UNSORTED)

    def block_tokens_of(self, fields: Fields, key: str = "block_size") -> int:
        """Return a record's block size, which the whole trace and --block-size must agree on."""
        given, so_far = self.options.block_tokens, self.builder.block_tokens
        if key not in fields:
            return so_far or given or self.default_block_tokens
        stated = fields.count(key, 1, MAX_BLOCK_TOKENS)
        if given not in (None, stated):
            raise InputError(
                f"{self.place}: {key} is {stated}, but --block-size is {given}. Drop the "
                "option: it gives the tokens per id in the file, and doesn't re-block a trace."
            )
        if so_far not in (None, stated):
            raise InputError(
                f"{self.place}: {key} is {stated}, but earlier requests have blocks of "
                f"{so_far} tokens. Read each block size as a trace of its own."
            )
        return stated
