import gzip
import io
import json
import os
import random
import struct
import subprocess
import sys

import pytest
import zstandard

from kvtune.errors import InputError
from kvtune.traces.io import json_records
from kvtune.traces.load import load_trace
from kvtune.traces.options import ReadOptions
from tests.traces.samples import call, prompts, row, session, subagent, warnings

ROWS = [row([1, 2], 1000), row([1, 3], 2500), row([1, 2, 4], 4000)]


def lines(rows):
    return "".join(json.dumps(record) + "\n" for record in rows)


def respelled(key=str, number=int):
    def spell(value):
        return [number(item) for item in value] if isinstance(value, list) else number(value)

    return lines({key(name): spell(value) for name, value in record.items()} for record in ROWS)


def long_window_zstd(data):
    parameters = zstandard.ZstdCompressionParameters(window_log=30)
    stream = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    return stream.compress(data) + stream.flush()


TEXT = lines(ROWS)
DATA = TEXT.encode()
FORMS = {
    "bom": TEXT.encode("utf-8-sig"),
    "joined files with boms": "".join("\ufeff" + line for line in TEXT.splitlines(True)),
    "utf-16": TEXT.encode("utf-16"),
    "utf-16 without a mark": TEXT.encode("utf-16-be"),
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "blank lines": "\n" + TEXT.replace("\n", "\n \n"),
    "array": json.dumps(ROWS),
    "indented array": json.dumps(ROWS, indent=2),
    "indented objects": "\n".join(json.dumps(record, indent=2) for record in ROWS),
    "upper-case keys": respelled(key=str.upper),
    "camel-case keys": respelled(key=lambda name: name.title().replace("_", "")),
    "quoted numbers": respelled(number=str),
    "floats": respelled(number=float),
    "gzip members": gzip.compress(DATA[:50]) + gzip.compress(DATA[50:]) + bytes(9),
    "zstd frames": zstandard.compress(DATA[:50]) + zstandard.compress(DATA[50:]),
    "zstd skippable frame": struct.pack("<III", 0x184D2A50, 4, 0) + zstandard.compress(DATA),
    "zstd long window": long_window_zstd(DATA),
    "gzip of utf-16": gzip.compress(TEXT.encode("utf-16")),
}


def assert_is_the_sample(trace):
    assert prompts(trace) == [[0, 1], [0, 2], [0, 1, 3]]
    assert trace.arrival_s.tolist() == [0, 1.5, 3]


@pytest.mark.parametrize("form", FORMS)
def test_untidy_input_reads_like_clean_input(load, form):
    trace = load(FORMS[form])
    assert_is_the_sample(trace)
    assert not warnings(trace)


@pytest.mark.parametrize("read_bytes", [1, 7])
def test_an_array_may_be_cut_anywhere_between_reads(load, monkeypatch, read_bytes):
    monkeypatch.setattr(json_records, "_READ_BYTES", read_bytes)
    assert_is_the_sample(load(json.dumps([record | {"note": '"}\\'} for record in ROWS], indent=1)))


FAULTS = {
    "is empty": b" \n",
    "holds no requests": "[]",
    "Git LFS pointer": "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "gzip data is truncated": gzip.compress(DATA)[:-6],
    "zstd data is truncated": zstandard.compress(DATA)[:-6],
    "gzip data is damaged": gzip.compress(DATA)[:-8] + bytes(8),
    "is a zip archive": b"PK\x03\x04rest",
    "line 3: not valid JSON .trailing": TEXT.encode("utf-16")[:-1],
    "ends before its JSON is closed": json.dumps(ROWS)[:-1],
    "line 1: found '.*7.*' where a JSON object should start": json.dumps([ROWS[0], 7, ROWS[1]]),
    "line 1: not valid JSON": "some words\n",
    "no known format has these columns: 'when', 'tokens'.*--column time=": "when,tokens\n1,2\n",
    "line 4: not valid JSON": TEXT + TEXT[:30],
    "line 3: not valid JSON": json.dumps(ROWS, indent=1).replace("1000", "1000 x"),
    "no known format has these keys: 'colour', 'a.b'": '{"colour": 1, "a": {"b": 2}}',
    "line 4: the record is 7, not a JSON object": TEXT + "7\n",
    "line 4: .*(utf|UTF)-8": DATA + b'{"a": "\xe9"}',
    "line 4: the JSON is nested too deeply": TEXT + "[" * 100_000,
    "line 4: timestamp is missing": lines([*ROWS, row([1], float("nan"))]),
    "line 4: input_length is -5": lines([*ROWS, row([], input_length=-5)]),
    "line 4: output_length is 1.5": lines([*ROWS, row([1], output_length=1.5)]),
    "line 4: output_length is true": lines([*ROWS, row([1], output_length=True)]),
    "line 4: output_length is 1E": lines([*ROWS, row([1], output_length=1e300)]),
    "line 4: input_length is missing": lines([*ROWS, row([1], input_length=None)]),
    "line 1: 'timestamp' is given twice": lines([row([1], Timestamp=5)]),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_bad_input_gets_its_place_and_cause(load, cause):
    with pytest.raises(InputError, match=rf"trace\.jsonl\b.*{cause}"):
        load(FAULTS[cause])


def test_a_trace_without_one_full_block(load):
    with pytest.raises(InputError, match=r"no prompt .* fills a block of 512"):
        load([row([1], input_length=20)])


@pytest.mark.parametrize("text", [TEXT, json.dumps(ROWS)])
def test_an_overlong_record(load, monkeypatch, text):
    monkeypatch.setattr(json_records, "MAX_RECORD_BYTES", 40)
    monkeypatch.setattr(json_records, "_READ_BYTES", 8)
    with pytest.raises(InputError, match="line 1: the record is longer than the limit"):
        load(text)


def test_skipped_lines_are_counted(load):
    trace = load('{"timestamp": 1, "inp\n' + TEXT + "junk\n", skip_bad_lines=True)
    assert_is_the_sample(trace)
    assert "2 in all" in warnings(trace)["skipped_lines"]
    assert "trace.jsonl, line 1" in warnings(trace)["skipped_lines"]


def test_skipping_every_line_is_an_error(load):
    with pytest.raises(InputError, match=r"no line could be read.*--block-size 512"):
        load(TEXT, block_tokens=16, skip_bad_lines=True)


@pytest.mark.parametrize(
    "text", [TEXT, json.dumps(session(call(0, [1]), subagent(2, call(0, [1, 2]))), indent=1)]
)
def test_mutated_input_loads_or_gets_an_input_error(load, text):
    rng, outcomes = random.Random(0), set()
    pieces = ["", "-", "e99", "1e9999999999999999999", "9" * 5000, "null", *'"{}[],.\n\0']
    for _ in range(600):
        at = rng.randrange(len(text))
        try:
            trace = load(text[:at] + rng.choice(pieces) + text[at + rng.randrange(3) :])
        except InputError:
            outcomes.add("refused")
        else:
            assert [len(prompt) for prompt in prompts(trace)] == trace.blocks.tolist()
            outcomes.add("read")
    assert outcomes == {"read", "refused"}


def test_a_folder_is_read_in_name_order_and_other_files_are_named(tmp_path):
    (tmp_path / "b.json").write_text(json.dumps(session(call(0, [1, 2]))))
    (tmp_path / "a").write_bytes(zstandard.compress(json.dumps(session(call(0, [1]))).encode()))
    others = {"README.md": f"# Notes\n{TEXT}", "manifest.json": '{"files": 2}', ".hidden": TEXT}
    for name, text in others.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "old").mkdir()
    progress = []
    trace = load_trace([tmp_path], on_progress=lambda *state: progress.append(state))
    assert trace.blocks.tolist() == [1, 2]
    assert all(name in warnings(trace)["files_passed_over"] for name in [*others, "old"])
    assert progress == sorted(progress)
    assert progress[-1][0] == progress[-1][1] > 0


@pytest.mark.parametrize(
    ("content", "cause"),
    [('{"block_size": 64, "requ', "not valid JSON"), (TEXT, "is a mooncake")],
)
def test_a_damaged_or_foreign_trace_in_a_folder_is_an_error(tmp_path, content, cause):
    (tmp_path / "a.json").write_text(json.dumps(session(call(0, [1]))))
    (tmp_path / "b.json").write_text(content)
    with pytest.raises(InputError, match=rf"b\.json.*{cause}"):
        load_trace([tmp_path])


def test_an_archive_in_a_folder_that_is_cut_far_from_its_start(tmp_path):
    long_session = json.dumps(session(call(0, list(range(200_000))))).encode()
    (tmp_path / "a.json").write_bytes(long_session)
    (tmp_path / "b.gz").write_bytes(gzip.compress(long_session)[:-99])
    with pytest.raises(InputError, match=r"b\.gz: the gzip data is truncated"):
        load_trace([tmp_path])


def test_missing_sources(tmp_path):
    with pytest.raises(InputError, match="gone: no such file"):
        load_trace([tmp_path / "gone"])
    with pytest.raises(InputError, match="holds no trace files"):
        load_trace([tmp_path])


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(DATA))))
    totals = set()
    assert_is_the_sample(load_trace(["-"], on_progress=lambda _, total: totals.add(total)))
    assert totals == {None}


def test_a_pipe():
    read_end, write_end = os.pipe()
    with os.fdopen(write_end, "wb") as writer:
        writer.write(DATA)
    with os.fdopen(read_end):
        assert_is_the_sample(load_trace([f"/dev/fd/{read_end}"]))


def test_an_option_without_effect_is_reported(load):
    assert "--session-gap" in warnings(load(TEXT, session_gap_s=0.0))["option_without_effect"]
    assert not warnings(load(TEXT, format="mooncake", block_tokens=512, time_unit="s"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "moncake"}, "Did you mean 'mooncake'"),
        ({"time_unit": "min"}, "s, ms, us, ns"),
        ({"session_gap_s": float("nan")}, "--session-gap"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        ReadOptions(**options)


@pytest.mark.parametrize(("module", "heavy"), [("options", "numpy"), ("load", "pyarrow")])
def test_imports_stay_light(module, heavy):
    code = f"import sys, kvtune.traces.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {heavy, "numba", "polars"} & set(loaded)
