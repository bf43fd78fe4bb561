"""Decode batches of JSON records into columns, with no dictionary for a record."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from itertools import chain, compress, cycle, islice, repeat
from typing import Any

import msgspec

from kvtune.traces.io.fields import BadRecordError, Fields, snake_case
from kvtune.traces.io.integer_lists import parsed_lists
from kvtune.traces.io.json_records import (
    Record,
    TextBatch,
    decode,
    parse_cell,
    parse_json,
    unmarked,
)
from kvtune.traces.io.rows import Column, Fault, Rows, as_cells
from kvtune.traces.io.uniform_json import arrow_types, uniform_rows
from kvtune.traces.limits import MAX_JSON_DEPTH

_THREADS = 2  # the caller, who grows the tree, keeps up with no more
_MOST_KEYS = 128
_PLAIN_KEY = re.compile(r'[^"\\\x00-\x1f]*')  # msgspec takes no other for a field
_NO_LIST = msgspec.Raw(b"null")


def json_rows(batches: Iterable[TextBatch]) -> Iterator[Rows]:
    """Decode the next batches on other threads, while the caller works on one.

    Each thread has its own decoder and takes batches in turn, so timing changes nothing.
    """
    workers = [(ThreadPoolExecutor(max_workers=1), _Decoder()) for _ in range(_THREADS)]
    jobs = (
        thread.submit(decoder.rows, batch)
        for batch, (thread, decoder) in zip(batches, cycle(workers))
    )
    try:
        pending = deque(islice(jobs, _THREADS))
        while pending:
            rows = pending.popleft().result()
            pending.extend(islice(jobs, 1))
            if rows:
                yield rows
    finally:
        for thread, _ in workers:
            thread.shutdown(wait=False)  # after an error, that very thread may collect this


class _Decoder:
    """Knows the keys of the records so far. A list of integers stays text, to be read in bulk.

    A record that doesn't fit, such as a broken one or one with NaN, is parsed alone.
    """

    def __init__(self) -> None:
        self._spelling: dict[str, str] = {}
        self._lists: set[str] = set()
        self._types: dict[str, Any] | None = None  # of the latest batch
        self._compile()

    def rows(self, batch: TextBatch) -> Rows:
        rows = self._types and uniform_rows(batch, self._types, self._spelling)
        if not rows:
            rows = self._any_rows(batch)
            self._types = arrow_types(rows, self._spelling)
        return rows

    def _any_rows(self, batch: TextBatch) -> Rows:
        if not (batch := _without_blank(batch)).texts:
            return Rows(batch.lines, {})
        records, odd = self._decoded(batch)
        columns: dict[str, Column] = {}
        faults: dict[int, Fault] = {}
        cells = list(chain.from_iterable(map(msgspec.structs.astuple, records)))
        for number, key in enumerate(self._spelling):
            columns[key] = cells[number :: len(self._spelling)]
            if key in self._lists:
                columns[key] = _list_column(columns[key], faults)
        lines = batch.lines.copy()
        for row, (line, content) in odd.items():
            lines[row] = line
            if isinstance(content, BadRecordError):
                faults[row] = content
                continue
            for key in content.names():
                columns[key] = as_cells(columns[key]) if key in columns else [None] * len(records)
                columns[key][row] = content.get(key)
        return Rows(lines, columns, faults)

    def _decoded(self, batch: TextBatch) -> tuple[list[Any], dict[int, Record]]:
        """Return a struct for each text, and the records whose struct is only a filler."""
        records: list[Any] = []
        odd: dict[int, Record] = {}
        texts = _without_deep(batch.texts)
        rest = iter(texts)
        while len(records) < len(texts):
            try:
                records.extend(map(self._decode, rest))  # keeps those before a failure
            except (msgspec.MsgspecError, ValueError, ArithmeticError):
                row = len(records)
                text = unmarked(batch.texts[row])
                odd[row] = decode(int(batch.lines[row]), text)
                records.append(self._filler)
                if isinstance(content := odd[row].content, Fields) and self._learn(content, text):
                    records, odd, rest = [], {}, iter(texts)
        return records, odd

    def _learn(self, record: Fields, text: bytes) -> bool:
        known = len(self._spelling)
        if known >= _MOST_KEYS or all(map(self._spelling.__contains__, record.names())):
            return False
        for spelling, value in parse_json(text).items():
            key = snake_case(spelling)
            if key not in self._spelling and _PLAIN_KEY.fullmatch(spelling):
                self._spelling[key] = spelling
                if isinstance(value, list) and all(type(item) is int for item in value[:1]):
                    self._lists.add(key)
        if len(self._spelling) > known:
            self._compile()
        return len(self._spelling) > known

    def _compile(self) -> None:
        names = {f"cell{number}": key for number, key in enumerate(self._spelling)}
        fields: list[Any] = [
            (name, msgspec.Raw, _NO_LIST) if key in self._lists else (name, Any, None)
            for name, key in names.items()
        ]
        rename = {name: self._spelling[key] for name, key in names.items()}
        kind = msgspec.defstruct("Row", fields, rename=rename, forbid_unknown_fields=True, gc=False)
        self._filler = kind()
        self._decode = msgspec.json.Decoder(kind, float_hook=Decimal).decode


def _without_blank(batch: TextBatch) -> TextBatch:
    if all(map(bytes.startswith, batch.texts, repeat(b"{"))):
        return batch
    kept = list(map(bool, map(unmarked, batch.texts)))
    return TextBatch(batch.lines[kept], list(compress(batch.texts, kept)))


def _without_deep(texts: list[bytes]) -> list[bytes]:
    """Blank the texts that may be nested past the limit, which msgspec doesn't know."""
    if max(map(len, texts)) <= 2 * MAX_JSON_DEPTH:
        return texts
    return [b"" if _may_be_deep(text) else text for text in texts]


def _may_be_deep(text: bytes) -> bool:
    is_flat = text.find(b"{", 1) < 0 and text.find(b"[", text.find(b"[") + 1) < 0
    return not is_flat and text.count(b"{") + text.count(b"[") >= MAX_JSON_DEPTH


def _list_column(texts: list[Any], faults: dict[int, Fault]) -> Column:
    if (lists := parsed_lists(texts)) is not None:
        return lists
    cells: list[Any] = [None] * len(texts)
    for row, text in enumerate(texts):
        try:
            cells[row] = None if text is _NO_LIST else parse_cell(bytes(text))
        except BadRecordError as fault:
            faults[row] = fault
    return cells
