"""Tell the kinds of table apart, and tell them from kvtune's own store."""

from collections.abc import Collection, Mapping

from kvtune.traces.formats.tables.columns import parse_columns, usual_field
from kvtune.traces.formats.tables.csv_table import CsvTable, find_header
from kvtune.traces.formats.tables.json_table import JsonTable, names_in
from kvtune.traces.formats.tables.table import Table
from kvtune.traces.io.fields import plain
from kvtune.traces.io.sources import Source
from kvtune.traces.store import PARQUET_MAGIC

STORE_ONLY_COLUMN = "prefix_request"


def open_table(source: Source, wanted: Collection[str] = ()) -> Table | None:
    """`wanted` has the names that the user gave, which help to find a CSV's header."""
    if is_parquet(source):
        from kvtune.traces.formats.tables.parquet_table import ParquetTable

        return ParquetTable(source)
    if source.is_json:
        return JsonTable(source) if source.first_object is not None else None
    header = find_header(source.head, wanted)
    return CsvTable(source, header) if header else None


def column_names(source: Source, wanted: Collection[str] = ()) -> list[str]:
    """Return the columns of any table, looking no further than the first JSON record."""
    if source.first_object is not None:
        return names_in(source.first_object)
    table = open_table(source, wanted)
    return table.columns if table else []


def has_any_of(source: Source, given: Mapping[str, str]) -> bool:
    """Tell whether a file has one of the columns that --column names."""
    wanted = {plain(column.name) for column in parse_columns(given).values()}
    return bool(wanted) and not wanted.isdisjoint(map(plain, column_names(source, wanted)))


def is_parquet(source: Source) -> bool:
    return source.head.startswith(PARQUET_MAGIC)


def is_store(source: Source, columns_given: bool) -> bool:
    """A store that another tool saved again has lost its metadata, and maybe its tree too."""
    if not is_parquet(source):
        return False
    from kvtune.traces.formats.tables.parquet_table import ParquetTable

    table = ParquetTable(source)
    if any(key.startswith(b"kvtune.") for key in table.metadata_keys):
        return True
    has_ids = "block_ids" in map(usual_field, table.columns)
    looks_stored = "arrival_s" in table.columns and not has_ids and not columns_given
    return looks_stored or STORE_ONLY_COLUMN in table.columns
