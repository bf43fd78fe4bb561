"""Tell which format a file is in, or that it is no trace."""

import re

from kvtune.errors import InputError
from kvtune.traces.formats import FORMATS
from kvtune.traces.formats.tables.columns import listed
from kvtune.traces.formats.tables.csv_table import find_header
from kvtune.traces.formats.tables.opening import column_names, has_any_of, is_parquet
from kvtune.traces.io.fields import BadRecordError
from kvtune.traces.io.sources import Source
from kvtune.traces.options import ReadOptions

_JSON_FILE = re.compile(r"\.json$", re.IGNORECASE)
_DATA_FILE = re.compile(r"\.(jsonl|ndjson|csv|tsv|parquet|lcp|gz|zstd?)(\.\d+)?$", re.IGNORECASE)
_JSON_START = re.compile(rb'[\s\[]*\{\s*"')
_COLUMN_REMEDY = (
    "To read it as a table, pass --column time=NAME --column input_tokens=NAME "
    "--column output_tokens=NAME, and --column block_ids=NAME if it has ids"
)
_TABLE = "table"
_LOG = "sglang"  # its reader takes lines from the stream, so no other may sample that first
_BINARY_FORMATS = ("lcp",)


def check_format_allows_columns(options: ReadOptions) -> None:
    if options.columns and options.format not in (None, _TABLE):
        raise InputError(
            f"--column reads a table, but --format is {options.format}. Drop one of them."
        )


def is_bystander(source: Source, options: ReadOptions) -> bool:
    """Tell a README or a manifest from a damaged trace, which must stay an error."""
    if is_parquet(source) or _DATA_FILE.search(source.name) or _is_log(source, options):
        return False
    if _JSON_FILE.search(source.name):
        return not _is_trace(source, options) and source.is_one_object()
    if source.is_json:
        return not _JSON_START.match(source.head) or not _is_trace(source, options)
    header = find_header(source.head, (options.columns or {}).values())
    if header and header.line == 1 and _is_trace(source, options):  # a README may quote a table
        return False
    return _detect(source) not in _BINARY_FORMATS


def format_of(source: Source, options: ReadOptions, previous: str | None) -> str:
    source.check_readable()
    wants_table = bool(options.columns) or options.format == _TABLE
    detected = _TABLE if wants_table else _LOG if _is_log(source, options) else _detect(source)
    if detected == _TABLE and not wants_table and options.format and source.is_json:
        detected = None  # a table's usual names say less than the user does
    if options.format and detected and detected != options.format:
        raise InputError(
            f"{source.name}: is a {detected} trace, but --format is {options.format}. "
            "Drop the option, or name the right format."
        )
    name = options.format or detected or (None if previous == _LOG else previous)
    if name is None:
        raise _unrecognized(source)
    return name


def _detect(source: Source) -> str | None:
    return next((name for name in FORMATS if FORMATS[name].reader().recognizes(source)), None)


def _is_log(source: Source, options: ReadOptions) -> bool:
    is_named = options.format == _LOG and not _JSON_START.match(source.head)
    return is_named or FORMATS[_LOG].reader().recognizes(source)


def _is_trace(source: Source, options: ReadOptions) -> bool:
    return bool(_detect(source)) or has_any_of(source, options.columns or {})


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
