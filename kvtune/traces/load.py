"""Read files, folders or pipes as one Trace."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kvtune.errors import InputError
from kvtune.records.common import Notice
from kvtune.traces.formats.base.reader import Reader
from kvtune.traces.formats.detection import check_format_allows_columns, is_bystander, reader_for
from kvtune.traces.formats.tables.opening import is_store
from kvtune.traces.io.progress import OnProgress, Progress
from kvtune.traces.io.sources import Location, locate, open_source, printable
from kvtune.traces.lengths_only import LENGTHS_ONLY
from kvtune.traces.limits import MAX_REQUEST_BLOCKS
from kvtune.traces.options import FLAGS, ReadOptions, no_effect_notice
from kvtune.traces.store import read_store
from kvtune.traces.trace import Trace

_DEFAULTS = ReadOptions()
_NAMES_SHOWN = 8


def load_trace(
    sources: Sequence[str | Path],
    options: ReadOptions = _DEFAULTS,
    on_progress: OnProgress | None = None,
) -> Trace:
    """Read a trace. `on_progress` gets the bytes read and their total, which a pipe lacks."""
    check_format_allows_columns(options)
    locations, passed_over = locate(sources)
    progress = Progress(locations, on_progress)
    reader: Reader | None = None
    stored: Trace | None = None
    for location in locations:
        progress.start(location)
        with open_source(location, progress.advance) as source:
            ingested = is_store(source, bool(options.columns))
            if location.in_folder and is_bystander(source, options):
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
                reader = reader_for(source, options, reader)
                reader.read(source)
        progress.finish(location)
    trace = reader.finish() if reader else stored
    if trace is None:
        named = ", ".join(map(printable, sources)) or "the command"
        others = f" (only {_first_few(passed_over)})" if passed_over else ""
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


def _source_notices(locations: list[Location], passed_over: list[str]) -> list[Notice]:
    notices = []
    if passed_over:
        message = f"These are not trace files, and were passed over: {_first_few(passed_over)}."
        notices.append(Notice("files_passed_over", message))
    paths = Counter(location.path.resolve() for location in locations if location.path)
    if repeated := [printable(path.name) for path, times in paths.items() if times > 1]:
        message = f"These were given more than once, and read each time: {_first_few(repeated)}."
        notices.append(Notice("repeated_files", message))
    return notices


def _idle_options(options: ReadOptions, trace: Trace, was_read_raw: bool) -> list[Notice]:
    # Settings hold the columns as one text, with those found by name. Raw files always obey them.
    used = trace.origin.settings | {"columns": options.columns if was_read_raw else None}
    return [
        no_effect_notice(flag)
        for name, flag in FLAGS.items()
        if (given := getattr(options, name)) is not getattr(_DEFAULTS, name)
        and given != used.get(name)
    ]


def _first_few(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
