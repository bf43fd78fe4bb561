"""Stream the records of JSON Lines, of a JSON array, or of indented JSON objects."""

import codecs
import io
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from itertools import chain, islice, starmap
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from kvtune.errors import InputError
from kvtune.traces.columns import Indexes
from kvtune.traces.io.fields import BadRecordError, Fields, show
from kvtune.traces.io.streams import BATCH_BYTES, in_batches
from kvtune.traces.limits import MAX_JSON_DEPTH, MAX_RECORD_BYTES
from kvtune.units import format_bytes

# A CSV that holds such an object in a cell would double its quotes.
INDENTED_OBJECT = re.compile(rb'^[ \t\[]*\{[ \t]*\r?\n[ \t]*"[^"\n]+"[ \t]*:', re.MULTILINE)

_ARRAY_START = re.compile(rb"\s*\[\s*(?:[{\]]|$)")
_BRACE_OR_QUOTE = re.compile(rb'[{}"]')
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"', re.DOTALL)
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_ESCAPE = re.compile(rb"\\(?:\\|ud[89ab]..\\ud[c-f]..|ud([89a-f]))", re.IGNORECASE)
_FAULT = re.compile(r"(.*) at line (\d+) column (\d+)", re.DOTALL)
_TOO_DEEP = f"the JSON is nested too deeply, past the limit of {MAX_JSON_DEPTH} levels"
_CAUSES = {
    "recursion limit exceeded": _TOO_DEEP,  # the parser's limit is MAX_JSON_DEPTH
    "invalid unicode code point": "the text is not UTF-8",
    "number out of range": "a number is too large to read",
}
_READ_BYTES = 2**20


class Record(NamedTuple):
    """An object, or the reason why the text at this line isn't one."""

    line: int
    content: Fields | BadRecordError


class TextBatch(NamedTuple):
    """The texts of some records, and the line on which each starts. A text may be blank."""

    lines: Indexes
    texts: list[bytes]


class JsonRecords:
    """The records of a stream, one by one or in batches. A sample consumes none of them."""

    def __init__(self, stream: BinaryIO, head: bytes, name: str) -> None:
        self._stream, self._name = stream, name
        self._is_lines = _is_json_lines(head)
        self._texts = _lines(stream, name) if self._is_lines else _objects(stream, name)
        self._sampled_texts: list[tuple[int, bytes]] = []
        self._sampled: list[Record] = []

    def __iter__(self) -> Iterator[Record]:
        return chain(self._sampled, starmap(decode, self._texts))

    def sample(self, count: int) -> list[Record]:
        for line, text in islice(self._texts, max(count - len(self._sampled), 0)):
            self._sampled_texts.append((line, text))
            self._sampled.append(decode(line, text))
        return self._sampled[:count]

    def batches(self) -> Iterator[TextBatch]:
        if not self._is_lines:
            yield from _batches(chain(self._sampled_texts, self._texts))
            return
        yield from _batches(self._sampled_texts)
        line = self._sampled_texts[-1][0] + 1 if self._sampled_texts else 1
        while chunk := self._stream.read(min(BATCH_BYTES, MAX_RECORD_BYTES)):
            texts = io.BytesIO(chunk).readlines()
            if not chunk.endswith(b"\n"):
                texts[-1] += self._stream.readline(MAX_RECORD_BYTES + 1)
            if len(texts[-1]) > MAX_RECORD_BYTES:
                raise too_long(self._name, line + len(texts) - 1)
            yield TextBatch(np.arange(line, line + len(texts)), texts)
            line += len(texts)


def _batches(texts: Iterable[tuple[int, bytes]]) -> Iterator[TextBatch]:
    for batch in in_batches(texts, lambda entry: len(entry[1])):
        yield TextBatch(np.array([line for line, _ in batch]), [text for _, text in batch])


def logged_records(stream: BinaryIO, name: str, mark: re.Pattern[bytes]) -> Iterator[Record]:
    """Yield the object that ends each line with `mark`, whatever a logger put in front of it."""
    lines = ((number, line) for number, line in _lines(stream, name) if mark.search(line))
    return (decode(number, line[max(line.find(b'{"'), 0) :]) for number, line in lines)


def parse_json(text: bytes) -> Any:
    """Parse JSON as Python writes it, NaN included, or raise ValueError."""
    if b"\\" in text and _SURROGATE.search(text):
        # Half of a cut emoji is no character, so it gets a private-use one of its own.
        text = _ESCAPE.sub(lambda found: rb"\ue" + found[1] if found[1] else found[0], text)
    return _parser()(text, float_mode="decimal", cache_mode="keys")  # floats round an epoch time


def parse_cell(text: bytes) -> Any:
    """Parse a value that was passed over when its record was."""
    try:
        return parse_json(text)
    except ValueError as error:
        detail = str(error).partition(" at line ")[0]
        raise BadRecordError(_CAUSES.get(detail, f"not valid JSON ({detail})")) from None


@cache
def _parser() -> Callable[..., Any]:
    from jiter import from_json

    return from_json


def _is_json_lines(head: bytes) -> bool:
    if _ARRAY_START.match(head) or (b"\r" in head.strip() and b"\n" not in head):
        return False
    first, _, rest = head.strip().partition(b"\n")
    first, rest = first.rstrip(), rest.lstrip()
    if not first.startswith(b"{"):
        return not INDENTED_OBJECT.search(head)
    if not rest:
        return True
    if first.endswith(b"}"):
        return not rest.startswith((b",", b"]", b"}"))
    # An unfinished first line is a broken row if another row follows it.
    return rest.startswith(b"{") and not first.endswith((b"{", b"["))


def _lines(stream: BinaryIO, name: str) -> Iterator[tuple[int, bytes]]:
    lines = iter(partial(stream.readline, MAX_RECORD_BYTES + 1), b"")
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_RECORD_BYTES:
            raise too_long(name, number)
        if text := unmarked(line):
            yield number, text


def unmarked(line: bytes) -> bytes:
    """Drop the byte-order mark that joined files keep, and all of a blank line."""
    line = line.removeprefix(codecs.BOM_UTF8)
    return b"" if line.isspace() else line


def _objects(stream: BinaryIO, name: str) -> Iterator[tuple[int, bytes]]:
    """Cut out each outermost object, so that a large array is never in memory whole."""
    pending = bytearray()
    line, scanned, depth, start = 1, 0, 0, 0
    in_array = False
    # An open string is scanned again after each read, so reads grow with it.
    while chunk := stream.read(max(_READ_BYTES, len(pending) - scanned)):
        pending += chunk
        while found := _BRACE_OR_QUOTE.search(pending, scanned):
            at = found.start()
            if depth == 0:
                in_array = _check_gap(pending[:at], found[0], in_array, name, line)
                line += pending.count(b"\n", 0, at)
                start = at
            if found[0] == b'"':
                string = _STRING.match(pending, at)
                if not string:
                    scanned = at
                    break
                scanned = string.end()
                continue
            scanned = at + 1
            depth += 1 if found[0] == b"{" else -1
            if depth > MAX_JSON_DEPTH:
                raise InputError(f"{name}, line {line}: {_TOO_DEEP}. Fix or remove the record.")
            if depth == 0:
                if scanned - start > MAX_RECORD_BYTES:
                    raise too_long(name, line)
                yield line, bytes(pending[start:scanned])
                line += pending.count(b"\n", start, scanned)
                del pending[:scanned]
                scanned = 0
        else:
            scanned = len(pending)
        if len(pending) > MAX_RECORD_BYTES:
            raise too_long(name, line)
    if depth or _check_gap(pending, b"{", in_array, name, line):
        raise InputError(
            f"{name}, line {line}: the file ends before its JSON is closed, so it is truncated "
            "or lacks a bracket. Copy or export it again."
        )


def _check_gap(gap: bytearray, following: bytes, in_array: bool, name: str, line: int) -> bool:
    """Check the text between two objects, and return whether an array is open after it."""
    for number, text in enumerate((gap + following).split(b"\n"), line):
        for mark in b"".join(text.replace(codecs.BOM_UTF8, b"").split()):
            if mark == ord("]" if in_array else "["):
                in_array = not in_array
            elif mark not in b",{":
                raise InputError(
                    f"{name}, line {number}: found {show(text.decode(errors='replace').strip())} "
                    "where a JSON object should start. Fix or remove it."
                )
    return in_array


def decode(line: int, text: bytes) -> Record:
    try:
        return Record(line, Fields(parse_json(text), "the record"))
    except BadRecordError as error:
        return Record(line, error)
    except ValueError as error:
        fault = _FAULT.fullmatch(str(error))
        detail, row, column = fault.groups() if fault else (str(error), "1", "1")
    rows = text.rstrip().split(b"\n", int(row))
    index, at = min(int(row), len(rows)) - 1, int(column)
    near = rows[index][max(at - 15, 0) : at + 15].decode(errors="replace").strip()
    cause = _CAUSES.get(detail, f"not valid JSON ({detail}) near {show(near)}")
    return Record(line + index, BadRecordError(cause))


def too_long(name: str, line: int) -> InputError:
    return InputError(
        f"{name}, line {line}: the record is longer than the limit of "
        f"{format_bytes(MAX_RECORD_BYTES)}. Write one request or session per line."
    )
