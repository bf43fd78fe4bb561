"""What holds for every format with block ids."""

import json
import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvtune.errors import InputError
from kvtune.traces.load import load_trace
from kvtune.traces.options import ReadOptions
from tests.traces.formats import id_samples as ids
from tests.traces.samples import call, prompts, row, session, warnings


def ragpulse(requests):
    rows = [ids.question(16 * len(raw), time, passages_ids=raw) for _, time, raw in requests]
    return rows + ids.length_table(dict.fromkeys(range(1, 5), 16))


# Each takes (number, arrival in seconds, raw ids) per request.
RECORDS = {
    "mooncake": lambda requests: [row(raw, 1000 * time) for _, time, raw in requests],
    "weka": lambda requests: [session(*(call(time, raw) for _, time, raw in requests))],
    "bailian": lambda requests: [ids.chat(n, raw, time, n - 1) for n, time, raw in requests],
    "dynamo": lambda requests: [
        {"timestamp": 5, "event": ids.event(n, [2**64 - k for k in raw], time, total_time_ms=2.5)}
        for n, time, raw in requests
    ],
    "lmcache": lambda requests: [ids.lookup(n, raw, time) for n, time, raw in requests],
    "freeinference": lambda requests: [
        ids.agent_session(ids.step(raw, time)) for _, time, raw in requests
    ],
    "ragpulse": ragpulse,
}
FORMATS = [*RECORDS, "lcp"]
SAMPLE = [(0, 1, [1, 2]), (1, 2, [3, 4]), (2, 4, [1, 4])]


def content(name, requests):
    if name == "lcp":
        return ids.lcp(RECORDS["bailian"](requests))
    return ids.lines(RECORDS[name](requests)).encode()


def in_a_plain_trie(requests):
    numbers, result = {}, []
    for _, _, raw in sorted(requests, key=lambda request: request[1]):
        prefixes = (tuple(raw[: depth + 1]) for depth in range(len(raw)))
        result.append([numbers.setdefault(prefix, len(numbers)) for prefix in prefixes])
    return result


@pytest.mark.parametrize("name", FORMATS)
@settings(max_examples=25)
@given(
    drawn=st.lists(
        st.tuples(st.integers(0, 9), st.lists(st.integers(1, 3), min_size=1, max_size=5)),
        min_size=1,
        max_size=12,
    )
)
def test_any_workload_is_detected_and_gives_a_plain_trie(tmp_path_factory, name, drawn):
    requests = [(number, *request) for number, request in enumerate(drawn)]
    path = tmp_path_factory.getbasetemp() / f"drawn-{name}"
    path.write_bytes(content(name, requests))
    trace = load_trace([path])
    times = sorted(time for time, _ in drawn)
    assert trace.origin.settings["format"] == name
    assert prompts(trace) == in_a_plain_trie(requests)
    assert trace.arrival_s.tolist() == [time - times[0] for time in times]


def respelled(value, key=str, number=lambda value: value):
    if isinstance(value, dict):
        return {key(name): respelled(item, key, number) for name, item in value.items()}
    if isinstance(value, list):
        return [respelled(item, key, number) for item in value]
    return number(value) if isinstance(value, int | float) else value


UNTIDY = {
    "utf-16 and crlf": lambda records: (
        ids.lines(records).replace("\n", "\r\n\r\n").encode("utf-16")
    ),
    "indented array": lambda records: json.dumps(records, indent=2, sort_keys=True),
    "upper-case keys": lambda records: respelled(records, key=str.upper),
    "camel case": lambda records: respelled(records, lambda key: key.title().replace("_", "")),
    "quoted numbers": lambda records: respelled(records, number=str),
}


@pytest.mark.parametrize("form", UNTIDY)
@pytest.mark.parametrize("name", RECORDS)
def test_untidy_files_read_like_clean_ones(load, name, form):
    records = RECORDS[name](SAMPLE)
    trace = load(UNTIDY[form](records))
    assert prompts(trace) == [[0, 1], [2, 3], [0, 4]]
    assert trace.summary() == load(records).summary()


SHARES_BY_DEFAULT = {
    "mooncake": False,
    "bailian": False,
    "lcp": False,
    "dynamo": True,
    "lmcache": True,
    "freeinference": True,
}


@pytest.mark.parametrize("scope", [None, "file", "shared"])
@pytest.mark.parametrize("name", SHARES_BY_DEFAULT)
def test_files_share_ids_by_format_or_by_option(tmp_path, name, scope):
    for number in range(2):
        (tmp_path / f"part{number}").write_bytes(content(name, [(number, number, [1, 2])]))
    trace = load_trace(sorted(tmp_path.iterdir()), ReadOptions(id_scope=scope))
    shares = scope == "shared" if scope else SHARES_BY_DEFAULT[name]
    assert prompts(trace) == [[0, 1], [0, 1] if shares else [2, 3]]
    assert ("separate_id_spaces" in warnings(trace)) == (not shares and scope is None)
    assert "option_without_effect" not in warnings(trace)


def test_a_skipped_line_is_not_quoted_in_its_warning(load):
    trace = load(ids.lines([ids.chat(1, [1])]) + '{"user_id": "u-77" x}', skip_bad_lines=True)
    assert "line 2" in warnings(trace)["skipped_lines"]
    assert "u-77" not in repr(trace.origin)


SCRIPT = [
    {"session_id": "a", "input_length": 600, "output_length": 9, "hash_ids": [1, 2]},
    {"session_id": "a", "delay": 20, "input_length": 30, "output_length": 9, "hash_ids": [3]},
]
TO_MUTATE = {name: content(name, SAMPLE) for name in RECORDS} | {
    "script": ids.lines(SCRIPT).encode(),
    "gmi": ids.lines(
        [row([1, 2], "1750000000123456789", input_length=n) for n in (70, 99)]
    ).encode(),
    "arrivals": ids.lines([ids.chat(1, [1, 2], 5, timestamp_arrival=2, user_id="u")]).encode(),
}
ODD_VALUES = [
    *(b"null", b"true", b"0", b"-1", b"0.5", b"1e30", b"1e-999", b"9" * 19, b"9" * 70),
    *(b'""', b'" "', b'"x"', b'"2025-01-02"', b"[]", b"[[]]", b"[null]", b"{}", b'{"a": 1}'),
]


def read_or_refused(load, data, **options):
    try:
        trace = load(data, **options)
    except InputError:
        return "refused"
    assert [len(prompt) for prompt in prompts(trace)] == trace.blocks.tolist()
    assert trace.arrival_s.tolist() == sorted(trace.arrival_s)
    return "read"


@pytest.mark.parametrize("name", TO_MUTATE)
def test_mutated_json_is_read_or_refused(load, name):
    rng, data, outcomes = random.Random(0), TO_MUTATE[name], set()
    values = rb'"[^"]*"|-?[\d.]+|null', rb"\[[^][]*\]", rb"\{[^{}]*\}"
    spans = [found.span() for value in values for found in re.finditer(value, data)]
    for _ in range(200):
        start, end = rng.choice(spans)
        mutated = data[:start] + rng.choice(ODD_VALUES) + data[end:]
        outcomes.add(read_or_refused(load, mutated, skip_bad_lines=rng.random() < 0.3))
    assert outcomes == {"read", "refused"}


def test_mutated_lcp_is_read_or_refused(load):
    rng, data, outcomes = random.Random(0), content("lcp", SAMPLE), set()
    for _ in range(400):
        mutated = bytearray(data)
        mutated[rng.choice([*range(140), *range(8184, len(data))])] = rng.choice([0, 1, 127, 255])
        outcomes.add(read_or_refused(load, bytes(mutated), skip_bad_lines=rng.random() < 0.3))
    assert outcomes == {"read", "refused"}
