"""Read files, folders or pipes as one Trace."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kvtune.errors import InputError
from kvtune.records.common import Notice
from kvtune.traces.formats import FORMATS
from kvtune.traces.formats.base.reader import Reader
from kvtune.traces.formats.detection import check_format_allows_columns, format_of, is_bystander
from kvtune.traces.formats.tables.opening import is_store
from kvtune.traces.io.locations import Location, locate, printable
from kvtune.traces.io.progress import OnProgress, Progress
from kvtune.traces.io.sources import open_source
from kvtune.traces.lengths_only import LENGTHS_ONLY
from kvtune.traces.limits import MAX_REQUEST_BLOCKS
from kvtune.traces.options import FLAGS, ReadOptions, no_effect_notice
from kvtune.traces.shaping.mixing import mixed
from kvtune.traces.store import read_store
from kvtune.traces.trace import Trace

_DEFAULTS = ReadOptions()
_NAMES_SHOWN = 8
_STORE = "stored"


def load_trace(
    sources: Sequence[str | Path],
    options: ReadOptions = _DEFAULTS,
    on_progress: OnProgress | None = None,
) -> Trace:
    """Files of one format are one trace, and traces are mixed.

    `on_progress` gets the bytes read and their total, which a pipe lacks.
    """
    check_format_allows_columns(options)
    locations, passed_over = locate(sources)
    progress = Progress(locations, on_progress)
    readers: dict[str, Reader] = {}
    stores: list[Trace] = []
    kind_in: dict[Path, str] = {}  # of each folder's files
    empty: list[str] = []
    latest_format = None
    for location in locations:
        progress.start(location)
        with open_source(location, progress.advance) as source:
            if location.in_folder and is_bystander(source, options):
                passed_over.append(source.name)
            elif source.is_empty():
                empty.append(source.name)
            elif is_store(source, bool(options.columns)):
                _check_one_kind(location, _STORE, kind_in)
                source.random_access.seek(0)
                stores.append(read_store(source.random_access.read(), source.name))
            else:
                name = format_of(source, options, latest_format)
                _check_one_kind(location, name, kind_in)
                if name not in readers:
                    readers[name] = FORMATS[name].reader()(name, options)
                entries_before = readers[name].entries_read
                readers[name].read(source)
                if readers[name].entries_read == entries_before:
                    empty.append(source.name)
                latest_format = name
        progress.finish(location)
    parts = [*(readers[name].finish() for name in sorted(readers)), *stores]
    if empty and not parts:
        raise InputError(
            f"{empty[0]}: is empty, so it holds no requests. Give a trace with at least one."
        )
    if not parts:
        named = ", ".join(map(printable, sources)) or "the command"
        others = f" (only {_first_few(passed_over)})" if passed_over else ""
        raise InputError(
            f"{named}: holds no trace files{others}. Name the files, or the folder they are in."
        )
    trace = parts[0] if len(parts) == 1 else mixed(parts)
    if trace.origin.has_ids and trace.longest_blocks > MAX_REQUEST_BLOCKS:
        raise InputError(
            f"{locations[0].name}: a request has {trace.longest_blocks:,} blocks, above the limit "
            f"of {MAX_REQUEST_BLOCKS:,}. Check --block-size."
        )
    notices = _source_notices(locations, passed_over, empty)
    notices += _idle_options(options, parts, was_read_raw=bool(readers))
    if not trace.origin.has_ids and LENGTHS_ONLY not in trace.origin.warnings:
        notices.append(LENGTHS_ONLY)
    origin = replace(trace.origin, warnings=(*trace.origin.warnings, *notices))
    return replace(trace, origin=origin)


def _source_notices(
    locations: list[Location], passed_over: list[str], empty: list[str]
) -> list[Notice]:
    notices = []
    if empty:
        notices.append(Notice("empty_files", f"These files gave no requests: {_first_few(empty)}."))
    if passed_over:
        message = f"These are not trace files, and were passed over: {_first_few(passed_over)}."
        notices.append(Notice("files_passed_over", message))
    paths = Counter(location.path.resolve() for location in locations if location.path)
    if repeated := [printable(path.name) for path, times in paths.items() if times > 1]:
        message = f"These were given more than once, and read each time: {_first_few(repeated)}."
        notices.append(Notice("repeated_files", message))
    return notices


def _check_one_kind(location: Location, kind: str, kind_in: dict[Path, str]) -> None:
    """A store beside its raw files would double the load, so only named traces are mixed."""
    if location.in_folder and location.path:
        first = kind_in.setdefault(location.path.parent, kind)
        if kind != first:
            raise InputError(
                f"{location.name}: is a {kind} trace, but the files before it in its folder are "
                f"{first} traces. To mix them into one load, name each trace."
            )


def _idle_options(options: ReadOptions, parts: list[Trace], was_read_raw: bool) -> list[Notice]:
    # Settings hold the columns as one text, with those found by name. Raw files always obey them.
    columns = {"columns": options.columns if was_read_raw else None}
    return [
        no_effect_notice(flag)
        for name, flag in FLAGS.items()
        if (given := getattr(options, name)) is not getattr(_DEFAULTS, name)
        and all(given != (part.origin.settings | columns).get(name) for part in parts)
    ]


def _first_few(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
