"""Any CSV, JSONL or Parquet table with one request per row."""

from collections.abc import Mapping
from dataclasses import replace
from types import NoneType
from typing import ClassVar

import numpy as np

from kvtune.errors import InputError
from kvtune.records.choices import IdScope
from kvtune.traces.builder import Requests
from kvtune.traces.columns import ABSENT, IdLists, Keys
from kvtune.traces.formats.base.batch_reader import BatchReader
from kvtune.traces.formats.base.salts import salt_column
from kvtune.traces.formats.base.session_rows import SessionPrompts
from kvtune.traces.formats.tables.columns import (
    REQUIRED,
    ColumnChoice,
    find_columns,
    parse_columns,
    split_unit,
    usual_field,
)
from kvtune.traces.formats.tables.id_lists import id_list, with_plain_lists_read
from kvtune.traces.formats.tables.opening import (
    STORE_ONLY_COLUMN,
    column_names,
    is_parquet,
    open_table,
)
from kvtune.traces.formats.tables.records import table_rows
from kvtune.traces.formats.tables.table import Table
from kvtune.traces.io.fields import AmbiguityError, plain
from kvtune.traces.io.id_columns import id_column
from kvtune.traces.io.rows import Rows
from kvtune.traces.io.sources import Source
from kvtune.traces.io.time_columns import elapsed_column_s, time_column_ns
from kvtune.traces.io.times import Clock
from kvtune.traces.lengths_only import LENGTHS_ONLY_BLOCK_TOKENS
from kvtune.traces.options import ReadOptions
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Int64s

_MOONCAKE_COLUMNS = {"timestamp", "inputlength", "outputlength", "hashids"}
_OTHER_DIALECTS = {"chatid", "delay", "delayms", "waitfor"}  # Mooncake's names, other meanings


class TableReader(BatchReader):
    default_block_tokens = 512  # this and the time unit hold for Mooncake's columns only
    default_time_unit = "ms"
    default_id_scope = IdScope.FILE
    format_units: ClassVar[Mapping[str, str]] = {}  # of the time and the duration

    def __init__(self, name: str, options: ReadOptions) -> None:
        super().__init__(name, options)
        self._given = parse_columns(options.columns or {})
        self._prompts = SessionPrompts(self, self.packer)
        self._has_ids = False
        self._is_mooncake = False
        self._time_units: tuple[str | None, str | None] | None = None  # stated, and by default
        self._duration_unit: str | None = None

    @staticmethod
    def recognizes(source: Source) -> bool:
        fields = set(map(usual_field, column_names(source)))
        if source.is_json:
            return fields.issuperset(REQUIRED)
        return is_parquet(source) or len(fields - {None}) > 1

    @property
    def entries_read(self) -> int:
        return len(self.builder) + self._prompts.held

    def read(self, source: Source) -> None:
        table = open_table(source, [column.name for column in self._given.values()])
        if table is None:
            raise InputError(
                f"{source.name}: is not a table. Give Parquet, JSON records, or text with a header "
                "row whose names are separated by commas, semicolons or tabs."
            )
        if STORE_ONLY_COLUMN in table.columns:
            raise InputError(
                f"{source.name}: is a store that was saved again by another tool, so its blocks "
                "can't be trusted. Give the file that `kvtune ingest` wrote, or the raw trace."
            )
        columns = find_columns(table, self._given, source.name)
        self._settle_columns(table, columns, source.name)
        self.place_unit = table.row_word
        self.read_rows(source.name, table_rows(table, columns))
        if table.unended_line:
            self.warn(
                "no_line_end",
                f"{source.name}, line {table.unended_line}: the last row has no line end. If the "
                "file was cut short, its last value may be too. Check it, and end the line.",
            )
        if table.title_lines:
            self.warn(
                "title_rows",
                f"{source.name}: lines of text above the header were passed over "
                f"({table.title_lines:,}).",
            )

    def add_rows(self, rows: Rows) -> None:
        input_tokens = rows.counts("input_tokens")
        block_tokens, ids = self._blocks_of(rows, input_tokens)
        conversations, is_synthetic = rows.labels("conversation"), rows.flags("synthetic")
        unit = self._duration_unit
        requests = Requests(
            input_tokens=input_tokens,
            output_tokens=rows.counts("output_tokens"),
            block_tokens=block_tokens,
            packed_ids=ids,
            model=rows.labels("model"),
            conversation=conversations.within(self.scope),
            # Held rows reach the builder after their file is closed, so they name its scope.
            namespace=Keys.all(self.scope, len(rows)),
            salt=salt_column(rows),
            duration_s=elapsed_column_s(rows, "duration", unit) if unit else None,
            tenant=rows.labels("tenant"),
            request_type=rows.labels("type"),
            arrival_ns=time_column_ns(self.clock, rows, "time", rows.sound),  # last: it keeps state
        )
        self.reject_faults(rows)
        sound = requests[rows.sound]
        if self._has_ids:
            self._prompts.add(sound, has_own_time=np.ones(len(sound), np.bool_))
        else:
            self.builder.add_batch(sound)
        self.synthetic |= bool(is_synthetic[rows.sound].any())
        self.note_times(rows, requests.arrival_ns, rows.sound)
        self.note_oddities(rows, requests)

    def note_oddities(self, rows: Rows, requests: Requests) -> None:
        """Tally what is odd in a dialect's rows."""

    def finish(self) -> Trace:
        if self._has_ids:
            self._prompts.finish()
        return super().finish()

    def describe(self) -> None:
        super().describe()
        if self._has_ids:
            self._prompts.describe()
        else:
            del self.settings["id_scope"]

    def _settle_columns(self, table: Table, columns: dict[str, ColumnChoice], file: str) -> None:
        names = set(map(plain, table.columns))
        chosen = {plain(column.name) for column in columns.values()}
        self._is_mooncake = chosen >= _MOONCAKE_COLUMNS and not names & _OTHER_DIALECTS
        has_ids, time_units = "block_ids" in columns, self._time_units_of(table, columns["time"])
        self._settle_duration(table, columns, file)
        self._doubt_input_column(names, columns["input_tokens"])
        if self._time_units is None:
            self._has_ids, self._time_units, self.clock = has_ids, time_units, Clock(*time_units)
            if not has_ids:
                self.id_scope = IdScope.SHARED  # a conversation may go on in the next file
            mapping = (f"{field}={column.name}" for field, column in columns.items())
            self.settings["columns"] = ", ".join(mapping)
        elif has_ids != self._has_ids:
            raise InputError(
                f"{file}: has {'' if has_ids else 'no '}block ids, unlike the files before it. "
                "Read each kind as a trace of its own."
            )
        elif time_units != self._time_units:
            raise InputError(
                f"{file}: its times aren't in the unit of the files before it. "
                "Export them alike, or read each as a trace of its own."
            )

    def _doubt_input_column(self, names: set[str], column: ColumnChoice) -> None:
        stem, found, rest = plain(column.name).rpartition("inputtokens")
        if found and not rest and f"{stem}cachereadinputtokens" in names:
            self.warn(
                "cached_tokens_apart",
                "The table has cache_read_input_tokens beside input_tokens. If these are "
                "Anthropic's counts, input_tokens leaves out cached tokens, and prompts are too "
                "short. Name a column with the sum in --column input_tokens=NAME.",
            )

    def _time_units_of(self, table: Table, column: ColumnChoice) -> tuple[str | None, str | None]:
        stated = table.unit_of(column.name) or column.hinted_unit or self.options.time_unit
        default = self.default_time_unit if self._is_mooncake else self.format_units.get("time")
        return stated or split_unit(column.name)[1], default

    def _settle_duration(self, table: Table, columns: dict[str, ColumnChoice], file: str) -> None:
        """Find the duration's unit. Without one, only a column that was asked for is an error."""
        if (column := columns.get("duration")) is None:
            return
        self._duration_unit = (
            table.unit_of(column.name)
            or column.hinted_unit
            or split_unit(column.name)[1]
            or self.format_units.get("duration")
        )
        if self._duration_unit:
            self.settings["duration_unit"] = self._duration_unit
            return
        remedy = f"Give it like --column 'duration={column.name}:ms', with s, ms, us or ns."
        if "duration" in self._given:
            raise InputError(f"{file}: nothing says which unit the duration is in. {remedy}")
        self.warn("duration_not_read", f"Durations were left out, for want of a unit. {remedy}")
        del columns["duration"]

    def _blocks_of(self, rows: Rows, input_tokens: Int64s) -> tuple[int, IdLists]:
        if not self._has_ids:
            no_ids = IdLists.end_to_end(np.zeros(0, np.uint64), np.full(len(rows), ABSENT))
            return LENGTHS_ONLY_BLOCK_TOKENS, no_ids
        if rows.types("block_ids") - {NoneType} == {str}:
            rows.put("block_ids", with_plain_lists_read(rows.cells("block_ids")))
        ids = id_column(rows, "block_ids", lambda fields: id_list(fields.get("block_ids")))
        ids = replace(ids, counts=np.maximum(ids.counts, 0))  # an empty cell is an empty list
        known = self.options.block_tokens or self.builder.block_tokens
        if not ("block_size" in rows or known or self._is_mooncake):
            cause = (
                f"the prompt has {input_tokens[0]:,} tokens and {ids.counts[0]:,} block ids, and "
                "nothing says how many tokens an id stands for. Pass --block-size."
            )
            rows.refuse(0, AmbiguityError(cause))
        block_tokens = self.block_tokens_in(rows)
        self.fit_to_ids(rows, ids, input_tokens, block_tokens)
        return block_tokens, ids


def has_only_lengths_in(source: Source, *names: str) -> bool:
    """Tell whether a table has these columns, and none with block ids."""
    columns = column_names(source)
    has_names = set(map(plain, columns)).issuperset(map(plain, names))
    return has_names and "block_ids" not in map(usual_field, columns)


READER = TableReader
