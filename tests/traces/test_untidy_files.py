"""Files as logs, exports and failed copies leave them."""

import gzip
import json
import math
from pathlib import Path

import pytest

from kvtune.errors import InputError
from kvtune.traces.load import load_trace
from tests.traces.samples import call, prompts, row, session, warnings

FILES = Path(__file__).parent / "untidy_files"
EPOCH_MS = 1_709_542_800_000
HEADER = "timestamp,input_length,output_length,hash_ids\n"


def chat(timestamp, text="Name a river. " * 9, **changes):
    return {"timestamp": timestamp, "messages": [{"role": "user", "content": text}], **changes}


def bailian(timestamp, chat_id):
    return row([1], timestamp, input_length=16, chat_id=chat_id, parent_chat_id=-1)


def as_mooncake(times):
    return [row([1], time) for time in times]


def as_table(times):
    return HEADER + "".join(f'"{time}",512,1,1\n' for time in times)


def as_openai(times):
    return [chat(time) for time in times]


def as_bailian(times):
    return [bailian(time, number) for number, time in enumerate(times)]


WRITERS = [as_mooncake, as_table, as_openai]


def test_an_empty_file_in_a_data_set():
    trace = load_trace([FILES / "empty-file"])
    assert len(trace) == 2
    assert "b.jsonl" in warnings(trace)["empty_files"]


@pytest.mark.parametrize(
    "content",
    [b"", b"\xef\xbb\xbf\r\n", b"[ ]\n", gzip.compress(b"")],
    ids=["nothing", "byte order mark", "array", "gzip"],  # gzip's bytes hold the time
)
@pytest.mark.parametrize("name", ["a.json", "a.csv", "z.parquet"])
def test_an_empty_file_wherever_it_stands(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    (tmp_path / "m.csv").write_text(as_table([0, 1000]))
    (tmp_path / "n.csv").write_text(HEADER)
    for sources in ([tmp_path], sorted(tmp_path.iterdir())):
        trace = load_trace(sources)
        (message,) = [each.message for each in trace.origin.warnings if each.code == "empty_files"]
        assert len(trace) == 2
        assert (name in message, "n.csv" in message, "m.csv" in message) == (True, True, False)
    with pytest.raises(InputError, match=f"{name}: is empty"):
        load_trace([tmp_path / name])


def test_a_binary_file_that_starts_like_utf_16_is_passed_over(tmp_path):
    (tmp_path / "a.csv").write_text(as_table([0, 1000]))
    (tmp_path / "icon.ico").write_bytes(b"\0\0\1\0" + bytes(range(255)))
    assert "icon.ico" in warnings(load_trace([tmp_path]))["files_passed_over"]


def test_similar_model_names_in_mooncake_rows():
    trace = load_trace([FILES / "model-case.jsonl"])
    assert (trace.unique_blocks, set(warnings(trace))) == (4, {"similar_model_names"})


@pytest.mark.parametrize(
    "write",
    [lambda model: chat(EPOCH_MS, model=model), lambda model: session(call(0, [1], model=model))],
)
def test_similar_model_names_in_other_formats(load, write):
    assert "similar_model_names" in warnings(load([write("gpt-4"), write("GPT_4")]))
    assert "similar_model_names" not in warnings(load([write("gpt-4"), write("gpt-5")]))


def test_a_csv_that_is_cut_in_its_last_cell(load):
    text = (FILES / "cut-in-csv.csv").read_text()
    assert "line 3: the last row has no line end" in warnings(load(text))["no_line_end"]
    assert not warnings(load(text + "2\n"))
    assert not warnings(load(text.removesuffix("11 2") + '"11 22"'))


def test_relative_nanoseconds(load):
    text = (FILES / "rel-ns.jsonl").read_text()
    message = warnings(load(text))["time_unit_assumed"]
    assert "891.20 days" in message  # 77e9 ms
    assert "--time-unit" in message
    settled = load(text, time_unit="ns")
    assert (settled.arrival_s[-1], warnings(settled)) == (77, {})


@pytest.mark.parametrize(
    ("write", "step", "rate"),
    [
        *((write, 7_000_000, "one request every 117 min") for write in WRITERS),
        *((write, 7, "156 requests a second") for write in WRITERS),
        (as_bailian, 7000, "one request every 117 min"),
    ],
)
def test_an_implausible_rate_in_any_format(load, write, step, rate):
    content = write(range(0, 12 * step, step))
    assert rate in warnings(load(content))["time_unit_assumed"]
    assert "time_unit_assumed" not in warnings(load(content, time_unit="ms"))


@pytest.mark.parametrize("write", [as_mooncake, as_table])
@pytest.mark.parametrize("times", [range(0, 84_000, 7000), [EPOCH_MS, EPOCH_MS + 10**9]])
def test_a_plausible_rate_or_an_epoch_time_is_not_doubted(load, write, times):
    assert not warnings(load(write(times)))


def test_nan_in_a_key_that_is_not_read():
    assert load_trace([FILES / "nan-unused-key.jsonl"]).arrival_s.tolist() == [0, 60]


def test_nan_is_a_gap_and_never_a_name_or_a_number(load):
    trace = load([row([1], 0, session_id=math.nan, model=math.nan, cost=-math.inf)] * 2)
    assert (trace.conversation, trace.model, trace.unique_blocks) == (None, None, 1)
    for record, cause in [
        (row([math.nan]), "a block id is NaN"),
        (row([math.inf]), "a block id is Infinity"),
        (row([1], math.inf), "timestamp is Infinity"),
        (row([1], output_length=math.inf), "output_length is Infinity"),
    ]:
        with pytest.raises(InputError, match=f"line 1: {cause}"):
            load([record])


def test_half_of_an_emoji():
    assert load_trace([FILES / "cut-emoji.jsonl"]).arrival_s.tolist() == [0, 60]


def test_only_lone_halves_are_replaced_and_they_stay_distinct(load):
    names = ["a\ud83d", "b\ude00\ud83d\U0001f600", "c\\ud83d", "d\\\ud83e"]
    trace = load([row([1], model=name) for name in names])
    assert trace.model.names == ("a\ue83d", "b\uee00\ue83d\U0001f600", "c\\ud83d", "d\\\ue83e")


def test_json_inside_text_may_hold_them_too(load):
    record = chat(EPOCH_MS, "Name a river. " * 9 + "\ud83d")
    packed = record | {"messages": json.dumps([record["messages"][0] | {"score": math.nan}])}
    first, second = prompts(load([record, packed]))
    assert first == second != []


@pytest.mark.parametrize("source", ["kibana", "nginx", "rfc2822"])
def test_dates_of_common_tools(source):
    trace = load_trace([FILES / f"date-{source}.csv"])
    assert (trace.arrival_s.tolist(), warnings(trace)) == (list(range(0, 78, 7)), {})


@pytest.mark.parametrize("write", WRITERS)
def test_any_spelling_of_a_date_in_any_format(load, write):
    spellings = [
        "2024-03-14T21:05:07Z",
        "2024-03-14t22:35:07+01:30",
        "20240314T210507Z",
        "2024-03-14 21:05:07 UTC",
        "2024-03-14 22:05:07 +0100 CET m=+0.01",
        "2024/03/14 21:05:07,000",
        "Mar 14, 2024 @ 21:05:07.000",
        "14/Mar/2024:14:05:07 -0700",
        "Thu, 14 Mar 2024 21:05:07 GMT",
        "Thu Mar 14 21:05:07 2024",
        "Thu Mar 14 21:05:07 +0000 2024",
        "Thu Mar 14 2024 23:05:07 GMT+0200 (Eastern European Standard Time)",
        "March 14th, 2024 at 9:05:07\u202fpm",
        "14.03.2024 21:05:07",
        "3/14/2024, 9:05:07 PM",
    ]
    trace = load(write(["2024-03-14", *spellings]))
    assert trace.arrival_s.tolist() == [0] + [21 * 3600 + 5 * 60 + 7] * len(spellings)


@pytest.mark.parametrize("write", [as_mooncake, as_table])
def test_a_year_first_or_dots_settle_the_order(load, write):
    trace = load(write(["2024-02-01 00:00", "2024/02/02 00:00", "03.02.2024 00:00"]))
    assert trace.arrival_s.tolist() == [0, 86_400, 2 * 86_400]


@pytest.mark.parametrize("write", [as_mooncake, as_table])
@pytest.mark.parametrize(
    "text",
    [
        "Mar 14 09:00:00",
        "March 2024 09:00",
        "09:00:00",
        "24/03/14 09:00",
        "2024-03-14 09:00:00 CST",
        "2024-03-14 09:75:00",
        "2024-03-14 09:00:61",
        "2024-02-30 09:00",
        "2024-13-01 09:00",
        "2024-03-14 09:00 +9900",
        "9999-12-31 23:00 -0500",
    ],
)
def test_a_date_is_never_completed_or_repaired(load, write, text):
    with pytest.raises(InputError, match=r"line \d: time\w* is .*not a number or a date"):
        load(write([text]))


@pytest.mark.parametrize("write", WRITERS)
def test_an_ambiguous_date_is_never_skipped(load, write):
    with pytest.raises(InputError, match="day-first"):
        load(write(["Thu 01/02/2024 09:00"]), skip_bad_lines=True)


def test_a_zero_among_epoch_times(load):
    text = (FILES / "epoch0.jsonl").read_text()
    with pytest.raises(InputError, match=r"line 2: timestamp is 0.*--skip-bad-lines"):
        load(text)
    assert load(text, skip_bad_lines=True).arrival_s.tolist() == [0, 9]


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize(
    "times",
    [
        (EPOCH_MS, EPOCH_MS + 9000, -1),
        (1000, 10_000, EPOCH_MS),
        ("2024-03-14T09:00:00Z", "1970-01-01T00:00:00Z", "2024-03-14T09:00:09Z"),
    ],
)
def test_a_stray_time_in_any_format(load, write, times):
    trace = load(write(times), skip_bad_lines=True)
    assert trace.arrival_s.tolist() == [0, 9]
    assert "1 in all" in warnings(trace)["skipped_lines"]


@pytest.mark.parametrize(
    "times", [("1970-01-01T00:00:00Z", "2024-03-14T09:00:00Z"), (0, 2 * 10**11, 4 * 10**11)]
)
def test_good_rows_are_not_skipped_for_a_bad_first_time_or_a_wrong_unit(load, times):
    with pytest.raises(InputError, match=rf"line {len(times)}: .*ten years.*--time-unit"):
        load(as_mooncake(times), skip_bad_lines=True)


def test_ids_as_numpy_2_prints_them():
    printed, plain = (load_trace([FILES / name]) for name in ("np2-ids.csv", "date-nginx.csv"))
    assert (printed.fingerprint, warnings(printed)) == (plain.fingerprint, {})


@pytest.mark.parametrize(
    "cell",
    [
        "(np.uint64(1), np.uint64(2))",
        "[np.str_('1'), np.float64(2.0)]",
        "array([1, 2], dtype=uint64)",
        "tensor([1, 2], device='cuda:0')",
        "[tensor(1), tensor(2)]",
    ],
)
def test_ids_with_their_type(load, cell):
    assert prompts(load(f'{HEADER}0,1024,1,1 2\n900,1024,1,"{cell}"\n')) == [[0, 1], [0, 1]]
