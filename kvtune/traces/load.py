"""Read files, folders or pipes as one Trace."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from kvtune.errors import InputError
from kvtune.records.common import Notice
from kvtune.traces.fields import BadRecordError
from kvtune.traces.formats import FORMATS
from kvtune.traces.lengths_only import LENGTHS_ONLY
from kvtune.traces.limits import MAX_REQUEST_BLOCKS
from kvtune.traces.options import FLAGS, ReadOptions
from kvtune.traces.reader import Reader
from kvtune.traces.sources import Location, Source, locate, open_source, printable
from kvtune.traces.store import read_store
from kvtune.traces.tables.columns import listed
from kvtune.traces.tables.csv_table import find_header
from kvtune.traces.tables.opening import column_names, has_any_of, is_parquet, is_store
from kvtune.traces.trace import Trace

OnProgress = Callable[[int, int | None], None]

_DEFAULTS = ReadOptions()
_JSON_FILE = re.compile(r"\.json$", re.IGNORECASE)
_DATA_FILE = re.compile(r"\.(jsonl|ndjson|csv|tsv|parquet|lcp|gz|zstd?)(\.\d+)?$", re.IGNORECASE)
_JSON_START = re.compile(rb'[\s\[]*\{\s*"')
_NAMES_SHOWN = 8
_COLUMN_REMEDY = (
    "To read it as a table, pass --column time=NAME --column input_tokens=NAME "
    "--column output_tokens=NAME, and --column block_ids=NAME if it has ids"
)
_TABLE = "table"
_BINARY_FORMATS = ("lcp",)


def load_trace(
    sources: Sequence[str | Path],
    options: ReadOptions = _DEFAULTS,
    on_progress: OnProgress | None = None,
) -> Trace:
    """Read a trace. `on_progress` gets the bytes read and their total, which a pipe lacks."""
    if options.columns and options.format not in (None, _TABLE):
        raise InputError(
            f"--column reads a table, but --format is {options.format}. Drop one of them."
        )
    locations, passed_over = locate(sources)
    progress = _Progress(locations, on_progress)
    reader: Reader | None = None
    stored: Trace | None = None
    for location in locations:
        progress.start(location)
        with open_source(location, progress.advance) as source:
            ingested = is_store(source, bool(options.columns))
            if location.in_folder and _is_bystander(source, options):
                passed_over.append(source.name)
            elif stored is not None or (ingested and reader):
                raise InputError(
                    f"{source.name}: an ingested trace keeps no raw ids, so it can't be read "
                    "along with other files. Give it alone, or ingest the raw files together."
                )
            elif ingested:
                source.random_access.seek(0)
                stored = read_store(source.random_access.read(), source.name)
            else:
                reader = _reader_for(source, options, reader)
                reader.read(source)
        progress.finish(location)
    trace = reader.finish() if reader else stored
    if trace is None:
        named = ", ".join(map(printable, sources)) or "the command"
        others = f" (only {_listed(passed_over)})" if passed_over else ""
        raise InputError(
            f"{named}: holds no trace files{others}. Name the files, or the folder they are in."
        )
    if trace.origin.has_ids and trace.longest_blocks > MAX_REQUEST_BLOCKS:
        raise InputError(
            f"{locations[0].name}: a request has {trace.longest_blocks:,} blocks, above the limit "
            f"of {MAX_REQUEST_BLOCKS:,}. Check --block-size."
        )
    notices = _source_notices(locations, passed_over)
    notices += _idle_options(options, trace, was_read_raw=reader is not None)
    if not trace.origin.has_ids and LENGTHS_ONLY not in trace.origin.warnings:
        notices.append(LENGTHS_ONLY)
    origin = replace(trace.origin, warnings=(*trace.origin.warnings, *notices))
    return replace(trace, origin=origin)


def _detect(source: Source) -> str | None:
    return next((name for name in FORMATS if FORMATS[name].reader().recognizes(source)), None)


def _is_bystander(source: Source, options: ReadOptions) -> bool:
    """Tell a README or a manifest from a damaged trace, which must stay an error."""
    if is_parquet(source) or _DATA_FILE.search(source.name):
        return False
    if _JSON_FILE.search(source.name):
        return not _is_trace(source, options) and source.is_one_object()
    if source.is_json:
        return not _JSON_START.match(source.head) or not _is_trace(source, options)
    header = find_header(source.head, (options.columns or {}).values())
    if header and header.line == 1 and _is_trace(source, options):  # a README may quote a table
        return False
    return _detect(source) not in _BINARY_FORMATS


def _is_trace(source: Source, options: ReadOptions) -> bool:
    return bool(_detect(source)) or has_any_of(source, options.columns or {})


def _reader_for(source: Source, options: ReadOptions, current: Reader | None) -> Reader:
    source.check_readable()
    wants_table = bool(options.columns) or options.format == _TABLE
    detected = _TABLE if wants_table else _detect(source)
    if detected == _TABLE and not wants_table and options.format and source.is_json:
        detected = None  # a table's usual names say less than the user does
    if options.format and detected and detected != options.format:
        raise InputError(
            f"{source.name}: is a {detected} trace, but --format is {options.format}. "
            "Drop the option, or name the right format."
        )
    name = options.format or detected or (current.name if current else None)
    if name is None:
        raise _unrecognized(source)
    if current and current.name != name:
        raise InputError(
            f"{source.name}: is a {name} trace, but the files before it are {current.name}. "
            "Read each format as a trace of its own."
        )
    return current or FORMATS[name].reader()(name, options)


def _unrecognized(source: Source) -> InputError:
    if not source.is_json and find_header(source.head, ()):
        return InputError(
            f"{source.name}: no known format has these columns: {listed(column_names(source))}. "
            f"{_COLUMN_REMEDY}."
        )
    remedy = f"kvtune reads {', '.join(FORMATS)} and its own Parquet store"
    if source.first_object is not None:
        keys = listed(column_names(source))
        return InputError(
            f"{source.name}: no known format has these keys: {keys}. {remedy}; "
            f"name its format with --format, or convert it. {_COLUMN_REMEDY}."
        )
    record = next(source.records(), None)
    if record and isinstance(record.content, BadRecordError):
        return InputError(
            f"{source.name}, line {record.line}: {record.content.cause}. "
            f"{remedy}; fix or convert the file."
        )
    return InputError(f"{source.name}: holds no requests. Give a trace with at least one.")


def _source_notices(locations: list[Location], passed_over: list[str]) -> list[Notice]:
    notices = []
    if passed_over:
        message = f"These are not trace files, and were passed over: {_listed(passed_over)}."
        notices.append(Notice("files_passed_over", message))
    paths = Counter(location.path.resolve() for location in locations if location.path)
    if repeated := [printable(path.name) for path, times in paths.items() if times > 1]:
        message = f"These were given more than once, and read each time: {_listed(repeated)}."
        notices.append(Notice("repeated_files", message))
    return notices


def _idle_options(options: ReadOptions, trace: Trace, was_read_raw: bool) -> list[Notice]:
    # Settings hold the columns as one text, with those found by name. Raw files always obey them.
    used = trace.origin.settings | {"columns": options.columns if was_read_raw else None}
    return [
        Notice("option_without_effect", f"{flag} has no effect on this input.")
        for name, flag in FLAGS.items()
        if (given := getattr(options, name)) is not getattr(_DEFAULTS, name)
        and given != used.get(name)
    ]


def _listed(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


class _Progress:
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
