import csv
import gzip
import io
import json
import random
import tracemalloc
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kvtune.errors import InputError
from kvtune.traces.formats.tables import parquet_table
from kvtune.traces.load import load_trace
from kvtune.traces.options import ReadOptions
from kvtune.traces.store import write_store
from tests.traces.samples import prompts, row, warnings

ROWS = [row([1, 2], 1000), row([1, 3], 2500), row([1, 2, 4], 4000)]
HEADER = "time_s,input_tokens,output_tokens\n"
LENGTHS = HEADER + "0,4808,10\n1.5,3000,8\n3,110,27\n"


def as_csv(rows, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def as_parquet(table, **options):
    sink = io.BytesIO()
    pq.write_table(
        pa.Table.from_pylist(table) if isinstance(table, list) else table, sink, **options
    )
    return sink.getvalue()


def with_ids(spell):
    return [record | {"hash_ids": spell(record["hash_ids"])} for record in ROWS]


def joined(separator, word=str, around="%s"):
    return as_csv(with_ids(lambda ids: around % separator.join(map(word, ids))))


EXPORTS = {
    "json lists": as_csv(ROWS),
    "spaces": joined(" "),
    "bars": joined("|"),
    "semicolons": joined("; "),
    "numpy": joined("\n  ", around="[ %s]"),
    "postgres": joined(",", around="{%s}"),
    "python text": as_csv(with_ids(lambda ids: [f"b{each}" for each in ids])),
    "floats": as_csv(with_ids(lambda ids: [float(each) for each in ids])),
    "hex like an exponent": joined(" ", lambda each: f"12e{each}0"),
    "wider than 64 bits": joined(" ", lambda each: str(each << 64)),
    "a column of json": as_csv([{"note": json.dumps({"a": 1}, indent=1), **r} for r in ROWS]),
    "parquet": as_parquet(ROWS, row_group_size=2),
    "parquet in gzip": gzip.compress(as_parquet(ROWS)),
    "parquet with text": as_parquet(with_ids(json.dumps)),
    "parquet with digests": as_parquet(with_ids(lambda ids: [bytes([255, i]) for i in ids])),
}


@pytest.mark.parametrize("form", EXPORTS)
def test_an_export_of_mooncake_rows_needs_no_option(load, form):
    trace = load(EXPORTS[form])
    assert prompts(trace) == [[0, 1], [0, 2], [0, 1, 3]]
    assert (trace.arrival_s.tolist(), trace.block_tokens) == ([0, 1.5, 3], 512)
    assert not warnings(trace)


def dated(*times):
    counts = ("4808;10", "3000;8", "110;27")
    rows = (f"{time};{count}\n" for time, count in zip(times, counts, strict=True))
    return "time;input_tokens;output_tokens\n" + "".join(rows)


SEMICOLONS = LENGTHS.replace(",", ";")
UNTIDY = {
    "bom": LENGTHS.encode("utf-8-sig"),
    "utf-16 with tabs": LENGTHS.replace(",", "\t").encode("utf-16"),
    "crlf": LENGTHS.replace("\n", "\r\n"),
    "cr": LENGTHS.replace("\n", "\r"),
    "blank rows": "\n" + LENGTHS.replace("\n", "\n \n,,\n"),
    "trailing separator": LENGTHS.replace("\n", ",\n"),
    "spaces": LENGTHS.replace(",", " , "),
    "quoted": '"' + LENGTHS.replace(",", '","').replace("\n", '"\n"')[:-1],
    "header words": LENGTHS.replace(HEADER, "Time (s),Input Tokens,OUTPUTTOKENS\n"),
    "excel's separator line": "sep=;\n" + SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("4808", "4.808"),
    "whole thousands": SEMICOLONS.replace("1.5", "1,500").replace("4808;", "4.808;"),
    "thousands commas": LENGTHS.replace("4808", '"4,808"').replace("3000", '"3,000"'),
    "thousands spaces": SEMICOLONS.replace("3000", "3\u00a0000"),
    "counts as floats": LENGTHS.replace(",8", ",8.000"),
    "joined files": LENGTHS.replace("3,110", "\ufeff" + HEADER + "3,110"),
    "a legacy code page": LENGTHS.replace("\n", ",caf\xe9\n").encode("cp1252"),
    "iso": dated("2024-01-31T23:59:59Z", "2024-02-01 00:00:00.5", "2024-02-01T01:00:02+01:00"),
    "day first": dated("31/01/2024 23:59:59", "01/02/2024 0:00:00,5", "01/02/2024 0:00:02"),
    "month first": dated("1/31/2024 11:59:59 PM", "2/1/2024 12:00:00.5 AM", "2/1/2024 12:00:02 AM"),
    "other dates": dated("31.01.2024 23:59:59", "2024/02/01 00:00:00.5", "1 Feb 2024 00:00:02"),
}


def assert_is_the_lengths(trace):
    assert trace.arrival_s.tolist() == [0, 1.5, 3]
    assert trace.input_tokens.tolist() == [4808, 3000, 110]
    assert trace.output_tokens.tolist() == [10, 8, 27]
    assert not trace.origin.has_ids


@pytest.mark.parametrize("form", UNTIDY)
def test_an_untidy_csv_reads_like_a_clean_one(load, form):
    trace = load(UNTIDY[form])
    assert_is_the_lengths(trace)
    assert set(warnings(trace)) == {"lengths_only"}


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("Requests, week 5\nModel,m\n\n" + LENGTHS, "title_rows"),
        (HEADER + "3,110,27\n0,4808,10\n1.5,3000,8\n", "unsorted_input"),
        (dated(1700000000000, 1700000001500, 1700000003000), "time_unit_guessed"),
    ],
)
def test_what_was_assumed_is_reported(load, text, code):
    trace = load(text)
    assert_is_the_lengths(trace)
    assert code in warnings(trace)


SLASHES = dated("01/02/2024 00:00:00", "02/02/2024 00:00:00", "02/02/2024 00:00:00")
GROUPED = dated(0, "1,250", "2,500").replace("time", "time_s")
TIMED = as_csv([record | {"took": 250} for record in ROWS])
BAILIAN = as_csv([record | {"chat_id": 1} for record in ROWS])
UNNAMED_IDS = as_csv(ROWS).replace("timestamp", "time_ms")


@pytest.mark.parametrize(
    ("text", "remedy", "options", "second_s"),
    [
        (dated(0, 2, 3), "line 2: .*--time-unit", {"time_unit": "ms"}, 0.002),
        (BAILIAN, "--time-unit", {"time_unit": "s", "block_tokens": 512}, 1500),
        (UNNAMED_IDS, "line 2: .*Pass --block-size", {"block_tokens": 512}, 1.5),
        (SLASHES, "time=time:day-first", {"columns": {"time": "time:day-first"}}, 86_400),
        (SLASHES, ":month-first", {"columns": {"time": "time:month-first"}}, 31 * 86_400),
        (GROUPED, "line 3: .*:decimal-comma", {"columns": {"time": "time_s:decimal-comma"}}, 1.25),
        (GROUPED, ":decimal-point", {"columns": {"time": "time_s:decimal-point"}}, 1250),
        ("ts," + HEADER + "0,0,16,1\n9,2,16,1\n", "time=NAME", {"columns": {"time": "time_s"}}, 2),
    ],
)
def test_what_is_ambiguous_is_never_skipped_and_its_option_settles_it(
    load, text, remedy, options, second_s
):
    unsettled = {"block_tokens": 512} if text is BAILIAN else {}
    with pytest.raises(InputError, match=remedy):
        load(text, skip_bad_lines=True, **unsettled)
    trace = load(text, **options)
    assert trace.arrival_s[1] == second_s
    assert "option_without_effect" not in warnings(trace)


def test_a_duration_needs_a_unit(load):
    with pytest.raises(InputError, match="--column 'duration=took:ms'"):
        load(TIMED, columns={"duration": "took"})
    assert load(TIMED, columns={"duration": "took:ms"}).duration_s.tolist() == [0.25] * 3
    assert load(TIMED.replace("took", "latencyUs")).duration_s.tolist() == [0.00025] * 3
    unitless = load(TIMED.replace("took", "latency"))
    assert unitless.duration_s is None
    assert "duration_not_read" in warnings(unitless)


NESTED = [
    {
        "at": at,
        "use": {"in.n": 8, "Out": 1},
        "kv": {"ids": [1, 2]},
        "m": m,
        "c": c,
        "u": u,
        "k": "x",
    }
    for at, m, c, u in [(0, "a", "s", "ann"), (2, "b", None, "bo"), (5, "a", "s", "ann")]
]
MAPPING = {
    "time": "at:s",
    "input_tokens": "use.in.n",
    "output_tokens": "use.out",
    "block_ids": "kv.ids",
    "model": "m",
    "conversation": "c",
    "tenant": "u",
    "type": "k",
}


def test_every_field_by_a_dotted_name(load):
    undotted = [record | {"use": {"in_n": 8, "Out": 1}} for record in NESTED]
    for content in (NESTED, as_parquet(undotted)):
        trace = load(content, columns=MAPPING, block_tokens=4)
        assert prompts(trace) == [[0, 1], [2, 3], [0, 1]]
        assert trace.arrival_s.tolist() == [0, 2, 5]
        assert (trace.conversation.tolist(), trace.tenant.tolist()) == ([0, -1, 0], [0, 1, 0])
        assert (trace.model.names, trace.request_type.names) == (("a", "b"), ("x",))
        assert not warnings(trace)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": {"tme": "at"}}, "Did you mean 'time'.*input_tokens, .*duration"),
        ({"columns": MAPPING | {"model": "mm"}}, "no column 'mm'.*'at', 'use.in.n', "),
        ({"columns": {"time": "at"}}, "--column input_tokens=NAME --column output_tokens=NAME"),
        ({"columns": {"time": "at:s:ms"}}, "give one of s, ms"),
        ({"columns": MAPPING, "format": "weka"}, "--column reads a table"),
    ],
)
def test_a_wrong_mapping(load, options, message):
    with pytest.raises(InputError, match=message):
        load(NESTED, **options)


def test_column_turns_a_known_format_into_a_table(load):
    trace = load([record | {"m": i} for i, record in enumerate(ROWS)], columns={"model": "m"})
    assert (trace.origin.settings["format"], trace.unique_blocks) == ("table", 7)


def test_a_json_key_that_appears_late_is_not_lost(load):
    rows = [{"time_s": 0, "input_tokens": 16, "output_tokens": 1}] * 120
    late = [*rows, rows[0] | {"model": "m"}]
    with pytest.raises(InputError, match=r"line 121: .*--column model=model"):
        load(late)
    assert load(late, columns={"model": "model"}).model.codes[-2:].tolist() == [-1, 0]
    with pytest.raises(InputError, match="no column 'model'"):
        load(rows, columns={"model": "model"})


def test_models_that_are_spelled_almost_alike(load):
    text = "model," + HEADER + "gpt-4,0,16,1\n%s,1,16,1\n"
    assert "similar_model_names" in warnings(load(text % "GPT-4."))
    assert "similar_model_names" not in warnings(load(text % "gpt-5"))


def test_a_null_word_is_no_conversation(load):
    text = "session_id," + HEADER + "NULL,0,16,1\nNULL,1,16,1\ns,2,16,1\n"
    assert load(text).conversation.tolist() == [-1, -1, 0]


FAULTS = {
    "line 5: the header has 3 columns, but the row has 2": LENGTHS + "4,16",
    "line 5: the header has 3 columns, but the row has 4": LENGTHS + "4,1,600,1\n",
    "line 5: input_tokens is 'n/a'": LENGTHS + "4,n/a,1\n",
    "line 5: input_tokens is '1.250'": HEADER + "0.5,16,1\n" * 3 + "4,1.250,1\n",
    "line 5: time is 'Total'": LENGTHS + "Total,7918,45\n",
    "line 5: a quote is not closed": LENGTHS + '4,"16,1\n5,16,1\n',
    "line 1: a row of numbers is above the header": "0,16,1\n" + LENGTHS,
    "line 2: time is '1.70016E.12', which a spreadsheet has rounded": dated("1.70016E+12", 1, 2),
    "line 2: block_ids holds '...'": joined(" ", around="[%s ...]"),
    "line 2: the prompt has 1,024 tokens and 0 block ids": joined(" ", lambda _: ""),
    "line 2: .* may have lost digits": joined(" ", lambda each: f"{each}.2e+18"),
    "row 2: output_tokens is missing": as_parquet([ROWS[0], ROWS[1] | {"output_length": None}]),
    "row 1: time is 'nan'": as_parquet([row([1], float("nan"))]),
    "32-bit floats": as_parquet(
        pa.Table.from_pylist(ROWS).set_column(0, "ts", pa.array([1.7e9] * 3, pa.float32()))
    ),
    "truncated or corrupt": as_parquet(ROWS)[:-9],
    "holds no requests": HEADER,
    "no column is known to hold output_tokens": "time_s,input_tokens\n0,16\n",
}


@pytest.mark.parametrize("cause", FAULTS)
def test_bad_input_gets_its_place_and_cause(load, cause):
    with pytest.raises(InputError, match=rf"trace\.jsonl\b.*{cause}"):
        load(FAULTS[cause])


def test_a_stray_quote_costs_only_its_own_line(load):
    text = HEADER + '0,"9,9\n' + LENGTHS.removeprefix(HEADER) + "4,x,1\n"
    trace = load(text, skip_bad_lines=True)
    assert_is_the_lengths(trace)
    assert "2 in all" in warnings(trace)["skipped_lines"]
    assert "line 2" in warnings(trace)["skipped_lines"]


def test_parquet_types_state_their_unit(load):
    start = datetime(2024, 1, 1, tzinfo=UTC)
    columns = {
        "time": pa.array([start + timedelta(seconds=s) for s in (0, 1.5, 3)]),
        "input_tokens": [4808.0, 3000.0, 110.0],
        "output_tokens": ["10", "8", "27"],
        "duration": pa.array([250, None, 0], pa.duration("ms")),
        "model": pa.array(["a", "b", "a"]).dictionary_encode(),
    }
    trace = load(as_parquet(pa.table(columns)))
    assert_is_the_lengths(trace)
    assert (trace.duration_s[0], trace.model.names) == (0.25, ("a", "b"))


def test_parquet_is_read_in_batches(load, monkeypatch):
    monkeypatch.setattr(parquet_table, "_BATCH_VALUES", 5000)
    ids = list(range(1000, 2000))
    content = as_parquet([row(ids, at) for at in range(300)])
    load(as_parquet(ROWS))
    tracemalloc.start()
    trace = load(content, session_rows="whole")
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (len(trace), trace.unique_blocks) == (300, 1000)
    assert peak_bytes < 300 * 1000 * 40 / 3  # a listed integer takes 40 bytes


RESAVED = {
    "without metadata": lambda table: as_parquet(table.replace_schema_metadata()),
    "without its tree": lambda table: as_parquet(
        table.replace_schema_metadata().drop_columns(["prefix_blocks", "prefix_request"])
    ),
    "as csv": lambda table: as_csv(table.to_pylist()),
    "as jsonl": lambda table: table.to_pylist(),
}


@pytest.mark.parametrize("form", RESAVED)
def test_a_store_that_was_saved_again_is_no_table(load, tmp_path, form):
    write_store(load(ROWS), tmp_path / "store")
    with pytest.raises(InputError, match="saved again by another tool"):
        load(RESAVED[form](pq.read_table(tmp_path / "store")))


def test_columns_have_no_effect_on_a_store(load, tmp_path):
    write_store(load(as_csv(ROWS)), tmp_path / "store")
    trace = load((tmp_path / "store").read_bytes(), columns={"time": "arrival_s"})
    assert trace.unique_blocks == 4
    assert "--column" in warnings(trace)["option_without_effect"]


def test_the_tables_of_a_folder_are_one_trace(tmp_path):
    (tmp_path / "a.CSV").write_text("Title\n" + as_csv(ROWS))
    (tmp_path / "b.log").write_text(as_csv(ROWS))
    (tmp_path / "part-0").write_bytes(as_parquet(ROWS))
    (tmp_path / "README.md").write_text("# Notes\n" + as_csv(ROWS))
    progress = []
    apart = load_trace([tmp_path], on_progress=lambda *state: progress.append(state))
    assert (len(apart), apart.unique_blocks) == (9, 12)
    assert "README.md" in warnings(apart)["files_passed_over"]
    assert "--id-scope shared" in warnings(apart)["separate_id_spaces"]
    assert progress == sorted(progress)
    assert progress[-1][0] == progress[-1][1]
    assert load_trace([tmp_path], ReadOptions(id_scope="shared")).unique_blocks == 4


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (as_csv(ROWS), "has block ids, unlike"),
        (LENGTHS.replace("time_s", "time_ms"), "aren't in the unit"),
        ("garbage\n", "is not a table"),
    ],
)
def test_files_that_disagree(tmp_path, other, cause):
    (tmp_path / "a.csv").write_text(LENGTHS)
    (tmp_path / "b.csv").write_text(other)
    with pytest.raises(InputError, match=rf"b\.csv: .*{cause}"):
        load_trace([tmp_path])


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.tuples(st.integers(0, 9999), st.lists(st.integers(-1, 2), min_size=1), st.text()),
        min_size=1,
    ),
    st.sampled_from([",", ";", "\t", "json", "parquet"]),
)
def test_blocks_are_the_distinct_prefixes(load, requests, kind):
    rows = [
        {"t": time, "in": 4 * len(ids), "note": note, "out": 0, "ids": ids}
        for time, ids, note in requests
    ]
    write = {"json": list, "parquet": as_parquet}.get(kind, lambda r: as_csv(r, delimiter=kind))
    columns = {"time": "t:s", "input_tokens": "in", "output_tokens": "out", "block_ids": "ids"}
    trace = load(write(rows), columns=columns, block_tokens=4)
    requests, numbers = sorted(requests, key=lambda request: request[0]), {}
    assert trace.arrival_s.tolist() == [time - requests[0][0] for time, _, _ in requests]
    assert prompts(trace) == [
        [numbers.setdefault(tuple(ids[: n + 1]), len(numbers)) for n in range(len(ids))]
        for _, ids, _ in requests
    ]


MUTATED = {
    "csv": as_csv(ROWS).encode(),
    "numbers": UNTIDY["thousands points"].encode(),
    "dates": UNTIDY["month first"].encode(),
    "json": b'{"ts_s": 1, "usage": {"prompt_tokens": 40, "completion_tokens": 2}}\n' * 2,
    "parquet": as_parquet([record | {"model": "m"} for record in ROWS], compression="none"),
    "azure": b"TIMESTAMP,ContextTokens,GeneratedTokens\r\n2023-11-16 19:00:01.1234560,900,31\r\n",
    "burstgpt": b"Timestamp,Model,Request tokens,Response tokens\n777,GPT-4,300,40\n778,m,20,0\n",
}


@pytest.mark.parametrize("form", MUTATED)
def test_mutated_input_loads_or_gets_an_input_error(load, form):
    rng, outcomes, content = random.Random(0), set(), MUTATED[form]
    pieces = [b"", b"e999", b"9" * 5000, *(bytes([byte]) for byte in b'"{[,;.:-1\r\n\0\xff')]
    for _ in range(200):
        at, piece = rng.randrange(len(content)), rng.choice(pieces)
        if form == "parquet":
            mutated = content[:at] + rng.randbytes(1) + content[at + 1 :]
        else:
            mutated = content[:at] + piece + content[at + rng.randrange(3) :]
        try:
            trace = load(mutated, skip_bad_lines=rng.random() < 0.3)
        except InputError:
            outcomes.add("refused")
        else:
            assert [len(prompt) for prompt in prompts(trace)] == trace.blocks.tolist()
            outcomes.add("read")
    assert outcomes == {"read", "refused"}


def test_no_byte_of_a_parquet_footer_can_abort_the_process(load):
    content, outcomes = MUTATED["parquet"], set()
    footer_bytes = int.from_bytes(content[-8:-4], "little")
    for at in range(len(content) - 8 - footer_bytes, content.index(b"ARROW:schema")):
        try:
            load(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])
            outcomes.add("read")
        except InputError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}
