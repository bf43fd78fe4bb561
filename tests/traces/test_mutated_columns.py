"""Mutated files are read as a plain reference reads them, or refused at the line that it refuses.

The reference follows docs/formats.md, with the standard library and one row at a time.
"""

import csv
import io
import json
import random
import re
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kvtune.errors import InputError
from kvtune.traces.formats.tables import csv_table
from kvtune.traces.io import json_records, uniform_json
from tests.traces.samples import prompts

BLOCK_TOKENS = 16
KEYS = ("timestamp", "input_length", "output_length", "hash_ids", "model")
CLEAN_ROWS = 4  # at the start, which settle the format, the time unit and the columns' types
ODD_VALUES = (
    *("true", "false", "null", "NaN", "1.5", "2.0", "2e0", "-1", "-0", "0", "07", "+1", "1 2", ""),
    *('"7"', '"x"', '""', '"1,2"', '"]"', "[]", "[ ]", "[7]", "[[1]]", "[1,]", "[null]", "{}"),
    *(str(n) for n in (2**53 + 1, 2**63, 2**64 - 1, 2**64, 2**64 + 1, -(2**63), -(2**63) - 1)),
    *("9007199254740993.0", '3, "output_length": 4', '3} {"input_length": 0', "\n", "\n\n3"),
)


class RefusedError(Exception):
    pass


def records(first_id):
    """Ids are neighbours, so a float or a wrapped integer would merge or part prompts."""
    rng = random.Random(0)
    for at in range(14):
        ids = [first_id + rng.randrange(2) for _ in range(rng.randint(1, 3))]
        cells = (1000 * at + 500, BLOCK_TOKENS * len(ids) + 1, at, ids, rng.choice("aab"))
        yield dict(zip(KEYS, cells, strict=True))


def number(value, highest=10**8, is_whole=True):
    if isinstance(value, str) and re.fullmatch(r" *[-+]?\d+(\.\d+)?(e\d)? *", value):
        value = Decimal(value)
    is_number = type(value) in (int, Decimal) and abs(value) <= highest
    if not is_number or (is_whole and not 0 <= value == int(value)):
        raise RefusedError
    return value


def block_id(value):
    if type(value) is Decimal and abs(value) < 2**53 and value == int(value):
        value = int(value)
    if type(value) not in (int, str) or value == "":
        raise RefusedError
    return str(value)


def request(record, is_table):
    if not isinstance(record, dict):
        raise RefusedError
    record = {re.sub(r"[ -]+", "_", key.strip()): value for key, value in record.items()}
    time_ms, tokens, output, ids, model = (
        None if record.get(k) == "" else record.get(k) for k in KEYS
    )
    tokens = number(tokens)
    if is_table and not isinstance(ids, list):
        ids = [] if ids is None else [ids]
    if isinstance(model, bool | list | dict) or not isinstance(ids, list | None):
        raise RefusedError
    if ids is not None and len(ids) not in (
        tokens // BLOCK_TOKENS,
        -(-int(tokens) // BLOCK_TOKENS),
    ):
        raise RefusedError
    model = None if model is None else str(model).strip()
    own_ids = [object()] * int(tokens // BLOCK_TOKENS)
    path = (own_ids if ids is None else list(map(block_id, ids)))[: len(own_ids)]
    output = number(0 if output is None and not is_table else output)
    return number(time_ms, 10**11, is_whole=False), tokens, output, path, model


def expected(numbered_records, is_table=False):
    """Return the line of the first bad record, or each request with its blocks in a trie."""
    requests, nodes = [], {}
    for line, record in numbered_records:
        try:
            requests.append(request(record, is_table))
        except RefusedError:
            return line
    requests.sort(key=lambda cells: cells[0])
    return [
        (
            float((time_ms - requests[0][0]) / 1000),
            tokens,
            output,
            [nodes.setdefault((model, *path[: n + 1]), len(nodes)) for n in range(len(path))],
        )
        for time_ms, tokens, output, path, model in requests
    ]


def actual(load, content):
    try:
        trace = load(content, block_tokens=BLOCK_TOKENS, time_unit="ms")
    except InputError as error:
        return int(re.search(r", (?:line|row) (\d+): ", str(error))[1])
    columns = (trace.arrival_s, trace.input_tokens, trace.output_tokens)
    return list(zip(*(column.tolist() for column in columns), prompts(trace), strict=True))


def parsed(text):
    try:
        return json.loads(text, parse_float=Decimal, parse_constant=lambda _: None)
    except ValueError:
        return RefusedError


def mutated(rng, line):
    if rng.random() < 0.1:
        return rng.choice([line + line, line + "\0x", "\n" + line, line.replace(", ", ",\n", 1)])
    if rng.random() < 0.3:
        at = rng.randrange(len(line))
        return line[:at] + rng.choice(["", *'019-.,[]{}" \t\n\0']) + line[at + rng.randint(0, 1) :]
    start, end = rng.choice([m.span() for m in re.finditer(r'-?\d+|(?=\[)|"[ab]"', line)])
    end = end if end > start else line.index("]") + 1
    return line[:start] + rng.choice(ODD_VALUES) + line[end:]


@pytest.mark.parametrize("first_id", [1, -2, 2**53, 2**64 - 2])
@pytest.mark.parametrize("longest_for_arrow", [0, 512])
def test_json_lines(load, monkeypatch, first_id, longest_for_arrow):
    monkeypatch.setattr(json_records, "BATCH_BYTES", 350)
    monkeypatch.setattr(uniform_json, "_LONGEST_MEAN_RECORD_BYTES", longest_for_arrow)
    rng, outcomes = random.Random(first_id + longest_for_arrow), set()
    for _ in range(60):
        lines = list(map(json.dumps, records(first_id)))
        for at in rng.sample(range(CLEAN_ROWS, len(lines)), rng.randint(1, 2)):
            lines[at] = mutated(rng, lines[at])
        text = "\n".join(lines) + "\n"
        numbered = enumerate(text.split("\n"), 1)
        reference = expected((n, parsed(line)) for n, line in numbered if line.strip())
        assert actual(load, text) == reference, text
        outcomes.add(type(reference))
    assert outcomes == {int, list}


@pytest.mark.parametrize("first_id", [1, -2, 2**64 - 2])
def test_csv_cells(load, monkeypatch, first_id):
    monkeypatch.setattr(csv_table, "_BATCH_CHARACTERS", 150)
    counts = ("true", "1.5", "2.0", "-1", "", "07", "x", "17", str(2**64 + 17))
    ids = (0, -1, 2**53 + 1, 2**63, 2**64 - 1, 2**64 + 1, -(2**63), None, 1.5, [1])
    rng, outcomes = random.Random(first_id), set()
    for _ in range(50):
        rows = list(records(first_id))
        row = rng.choice(rows[CLEAN_ROWS:])
        if rng.random() < 0.5:
            row[rng.choice(KEYS[:3])] = rng.choice(counts)
        else:
            row["hash_ids"][rng.randrange(len(row["hash_ids"]))] = rng.choice(ids)
        text = io.StringIO()
        csv.writer(text).writerows([KEYS, *(row.values() for row in rows)])
        reference = expected(enumerate(rows, 2), is_table=True)
        assert actual(load, text.getvalue()) == reference, text.getvalue()
        outcomes.add(type(reference))
    assert outcomes == {int, list}


@pytest.mark.parametrize(("first_id", "id_type"), [(-2, pa.int32()), (2**64 - 2, pa.uint64())])
def test_parquet_cells(load, first_id, id_type):
    types = (pa.int64(), pa.int32(), pa.int64(), pa.list_(id_type), pa.string())
    rng, outcomes = random.Random(first_id), set()
    for _ in range(40):
        rows = list(records(first_id))
        key = rng.choice(KEYS)
        odd = {"hash_ids": (None, [], [None], [0], [0, None]), "model": (None, "", "c")}
        rng.choice(rows[CLEAN_ROWS:])[key] = rng.choice(odd.get(key, (None, -1, 0, 17, 2**31 - 1)))
        content = io.BytesIO()
        table = pa.Table.from_pylist(rows, pa.schema(zip(KEYS, types, strict=True)))
        pq.write_table(table, content, row_group_size=5)
        reference = expected(enumerate(rows, 1), is_table=True)
        assert actual(load, content.getvalue()) == reference, rows
        outcomes.add(type(reference))
    assert outcomes == {int, list}


@pytest.mark.parametrize("extra", ["null", "5", "[]", "{}", '"a"', "\0x", ",", "[" * 50])
def test_nothing_may_follow_a_record_on_its_line(load, monkeypatch, extra):
    monkeypatch.setattr(json_records, "BATCH_BYTES", 1)
    lines = list(map(json.dumps, records(1)))
    lines[9] += extra
    assert actual(load, "\n".join(lines)) == 10
