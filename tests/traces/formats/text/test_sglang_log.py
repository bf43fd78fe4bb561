"""Invented lines of SGLang's request log. tests/servers/test_sglang.py reads a real one."""

import json

import pytest

from kvtune.errors import InputError
from kvtune.traces.load import load_trace
from kvtune.traces.options import ReadOptions
from tests.traces.samples import prompts, warnings

IDS = list(range(32))
STAMP = "[2026-05-01 10:00:00]"
START = f"{STAMP} server_args={{'model_path': 'm'}}"
OTHER = f'{STAMP} INFO:     127.0.0.1:51282 - "POST /generate HTTP/1.1" 200 OK'


def event(name, rid="r", second=9, **parts):
    head = {"timestamp": f"2026-05-01T10:00:{second:02}.250000", "event": f"request.{name}"}
    return f"{STAMP} {json.dumps(head | {'rid': rid} | parts)}"


def finished(rid="r", second=9, meta=(), out=(), **request):
    meta_info = {"e2e_latency": 0.5, "completion_tokens": 3} | dict(meta)
    obj, out = {"input_ids": IDS} | request, {"meta_info": meta_info} | dict(out)
    return event("finished", rid, second, obj=obj, out=out)


@pytest.fixture
def read(tmp_path):
    def write_and_load(*lines, **options):
        (tmp_path / "server.log").write_text("".join(line + "\n" for line in lines))
        return load_trace([tmp_path / "server.log"], ReadOptions(**options))

    return write_and_load


@pytest.mark.parametrize("key", ["cache_salt", "extra_key", "lora_path"])
def test_each_key_is_a_namespace(read, key):
    values = [None, "", "a", "a", "b"]
    trace = read(*(finished(second=n, **{key: value}) for n, value in enumerate(values)))
    assert prompts(trace) == [[0, 1], [0, 1], [2, 3], [2, 3], [4, 5]]


def test_a_request_arrived_its_latency_before_it_was_logged(read):
    slow = {"e2e_latency": 8, "cached_tokens": 0, "completion_tokens": 70}
    trace = read(finished("a", 5, {"cached_tokens": 31}), finished("b", 9, slow))
    assert (trace.arrival_s.tolist(), trace.duration_s.tolist()) == ([0, 3.5], [8, 0.5])
    assert (trace.output_tokens.tolist(), trace.served_hit_tokens.tolist()) == ([70, 3], [0, 31])
    assert not warnings(trace)


@pytest.mark.parametrize("prefix", ["", "2026-05-01T10:00:00.1Z stdout F ", "sglang-1  | "])
def test_requests_are_found_after_a_long_start_and_among_other_lines(read, prefix):
    status = f'{STAMP} {{"timestamp": "2026-05-01T10:00:00", "event": "scheduler.status"}}'
    lines = [START, *[OTHER] * 1000, event("received"), status, finished(), OTHER]
    lines += [event("received.openai"), finished("HEALTH_CHECK_1")]
    trace = read(*(prefix + line for line in lines))
    assert (len(trace), warnings(trace)) == (1, {})


def test_naming_the_format_loses_no_line_of_a_log_that_is_not_detected(read):
    lines = [f"{STAMP} {{{'x' * 2**16}}}", finished("a"), finished("b")]
    assert len(read(*lines, format="sglang")) == 2


def test_rotated_files_in_a_folder_are_one_trace(tmp_path):
    (tmp_path / "host_0.log").write_text(finished("b", 9))
    (tmp_path / "host_0.log.2026-05-01_09").write_text(
        f"{finished('a', 1)}\n{event('received', 'b')}"
    )
    trace = load_trace([tmp_path])
    assert (prompts(trace), warnings(trace)) == ([[0, 1], [0, 1]], {})


def test_what_is_left_out_is_counted(read):
    aborted = {"finish_reason": {"type": "abort"}}
    trace = read(
        finished("cut short", meta=aborted),
        finished("never ran", meta=aborted | {"completion_tokens": 0}),
        finished("embedding", out={"embedding": [0.5]}),
        event("received", "refused"),
    )
    assert len(trace) == 1
    assert set(warnings(trace)) == {"failed_calls", "other_calls", "unfinished_requests"}
    assert all("1 in all" in message for message in warnings(trace).values())


def test_a_prompt_that_came_as_text_is_tokenized(read):
    trace = read(finished(input_ids=None, text="four" * 40))
    assert trace.input_tokens.tolist() == [40]
    assert "approximate_tokens" in warnings(trace)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (finished(input_ids=[1] * 1024 + ["..."] + [1] * 1024), "line 2: the middle .* is cut"),
        (finished(input_ids=None, text="a" * 1024 + "..." + "a" * 1024), "line 2: the middle"),
        (finished(input_ids=None), "line 2: the request has no input_ids or text"),
        (f"{STAMP} Finish: obj=GenerateReqInput(rid='r')", "no finished request in JSON"),
    ],
    ids=["cut ids", "cut text", "level 1", "text format"],
)
def test_another_level_or_format_is_refused_with_the_flags_to_use(read, line, cause):
    with pytest.raises(InputError, match=f"{cause}.*-level 3 --log-requests-format json"):
        read(START, line)


@pytest.mark.parametrize("length", [40, 200])
def test_a_line_that_is_cut_off_is_a_bad_line(read, length):
    lines = finished(), finished()[:length]
    with pytest.raises(InputError, match="line 2: not valid JSON"):
        read(*lines)
    assert "1 in all" in warnings(read(*lines, skip_bad_lines=True))["skipped_lines"]


def test_a_prompt_that_quotes_the_log_is_not_one(read):
    row = json.dumps({"prompt": f"{START}\n{finished()}", "rid": 1})
    assert read(row).origin.settings["format"] == "openai"
