"""Logs whose reuse depends on what the engine makes of a request."""

import json
from pathlib import Path

import pytest

from kvtune.commands.shaping import ShapingOptions
from kvtune.traces.load import load_trace
from kvtune.traces.prefixes import prefixes_of
from tests.support.chat_requests import REQUESTS
from tests.traces.formats.text.samples import (
    EPOCH_S,
    TOOL,
    chat_row,
    payload,
    sharegpt,
    span,
    turns,
)
from tests.traces.samples import call, prompts, row, session, warnings

LOGS = Path(__file__).with_name("logs")
ASK = turns("q" * 104)


def read(name):
    return load_trace([LOGS / name])


def reusable_tokens(trace):
    return int(prefixes_of(trace).blocks.sum()) * trace.block_tokens


def reusable_share(trace):
    return reusable_tokens(trace) / trace.input_tokens.sum()


def counting_generated(trace, **shaping):
    return ShapingOptions(count_generated=True, **shaping).shaper()(trace)


def observation(logged_input, second=0, **changes):
    start = f"2026-05-01 10:00:{second:02}.000000"
    keys = {"type": "GENERATION", "start_time": start, "provided_model_name": "m"}
    return keys | {"input": json.dumps(logged_input), "usage_details": {"output": 7}} | changes


def test_the_billing_header_is_dropped_and_its_cost_in_sglang_is_told():
    trace, removed = read("billing-header.jsonl.gz"), read("billing-header-removed.jsonl.gz")
    assert trace.fingerprint == removed.fingerprint
    assert round(reusable_share(trace), 3) == 0.896
    assert "10 prompts with a new one, 100% of" in warnings(trace)["billing_header_dropped"]
    assert "billing_header_dropped" not in warnings(removed)


def test_the_order_of_a_tools_keys_counts_only_inside_its_parameters(load):
    assert reusable_share(read("tool-key-order.jsonl.gz")) == pytest.approx(0.5, abs=0.005)
    schemas = ({"a": 1, "b": 2}, {"b": 2, "a": 1})
    tools = [[{"function": {"name": "f", "parameters": schema}}] for schema in schemas]
    first, second = prompts(load([chat_row(ASK, tools=listed) for listed in tools]))
    assert first[-1] != second[-1]


@pytest.mark.parametrize("name", REQUESTS)
def test_every_log_of_a_request_gives_as_many_tokens(load, tiny, name):
    _, body = REQUESTS[name]
    records = [
        {"timestamp": EPOCH_S, "body": body},
        {"timestamp": 0, "payload": body},
        payload(None, proxy_server_request=json.dumps(body)),
        observation(body),
    ]
    lengths = {int(load([r], tokenizer=tiny, block_tokens=1).input_tokens[0]) for r in records}
    assert len(lengths) == 1


def test_an_image_is_the_same_in_each_api_and_at_each_detail(load):
    url = "data:image/png;base64,AAAA"
    images = [
        {"type": "image_url", "image_url": {"url": url, "detail": "low"}},
        {"type": "input_image", "image_url": url},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}},
    ]
    assert prompts(load([chat_row(turns(["q" * 104, image])) for image in images])) == [[0, 1]] * 3


@pytest.mark.parametrize("name", ["lora-path.jsonl", "sglang-salts.log"])
def test_adapters_share_nothing(name):
    trace = read(name)
    assert (len(trace), reusable_tokens(trace)) == (4, 0)


def _dynamo(keys):
    replay = {"trace_block_size": 16, "input_length": 16, "input_sequence_hashes": [1]}
    request = {"request_received_ms": 0, "replay": replay, **keys}
    return {"schema": "dynamo.request.trace.v1", "event_type": "request_end", "request": request}


def _lookup(keys):
    return {"timestamp": 0, "seq_len": 256, "chunk_hashes": [1], **keys}


def _table(keys):
    lengths = {"prompt_tokens": 16, "completion_tokens": 1, "block_size": 16}
    return {"time_ms": 0, "block_ids": [1], **lengths, **keys}


RECORD_WITH = {
    "openai": lambda keys: chat_row(ASK, **keys),
    "openai extra_body": lambda keys: {"body": {"messages": ASK, "extra_body": keys}},
    "openai beside the body": lambda keys: {"body": {"messages": ASK}, **keys},
    "litellm": lambda keys: payload(ASK, model_parameters={"extra_body": keys}),
    "langfuse": lambda keys: observation(ASK, model_parameters=json.dumps(keys)),
    "sharegpt": lambda keys: sharegpt("q" * 104, "a", **keys),
    "mooncake": lambda keys: row([1], **keys),
    "mooncake extra": lambda keys: row([1], extra=keys),
    "bailian": lambda keys: row([1], chat_id=1, parent_chat_id=-1, input_length=16, **keys),
    "dynamo": _dynamo,
    "lmcache": _lookup,
    "table": _table,
}


@pytest.mark.parametrize("key", ["cache_salt", "extra_key", "lora_path", "lora_name"])
@pytest.mark.parametrize("name", [*RECORD_WITH, "otel", "weka"])
def test_a_salt_an_extra_key_or_an_adapter_is_a_namespace(load, name, key):
    values = list(enumerate(["a", "b", "a", None]))
    if name == "otel":
        records = [span(ASK, n, {f"gen_ai.request.{key}": value}) for n, value in values]
    elif name == "weka":
        records = [session(*(call(n, [1], **{key: value}) for n, value in values))]
    else:
        records = [RECORD_WITH[name]({key: value}) for _, value in values]
    trace = load(records)
    assert trace.origin.settings["format"] == name.split()[0]
    assert (prefixes_of(trace).blocks > 0).tolist() == [False, False, True, False]


def test_a_salt_is_not_an_adapter_of_the_same_name_and_a_batch_lists_its_adapters(load):
    ids = list(range(16))
    batch = {"input_ids": [ids] * 3, "lora_path": ["a", None, "a"]}
    assert prompts(load([batch, {"input_ids": ids, "cache_salt": "a"}])) == [[0], [1], [0], [2]]


def test_logged_output_ids_decide_what_comes_back():
    assert reusable_tokens(counting_generated(read("dropped-reasoning.jsonl.gz"))) == 160


@pytest.mark.parametrize(("fed_back", "hit_tokens"), [(0, 32), (20, 48), (49, 80)])
def test_an_output_is_hit_as_far_as_it_comes_back(load, fed_back, hit_tokens):
    prompt, output = list(range(32)), list(range(100, 149))
    first = {"timestamp": 0, "input_ids": prompt, "output_ids": output}
    later = {"timestamp": 1, "input_ids": prompt + output[:fed_back] + [7] * 99, "output_ids": [1]}
    trace = load([later, first])
    assert reusable_tokens(trace) == 32
    assert reusable_tokens(counting_generated(trace)) == hit_tokens
    assert reusable_tokens(counting_generated(trace, until="1h", reblock=32)) == hit_tokens & -32


def test_a_repeated_answer_is_no_hit_and_lengths_decide_where_ids_are_missing(load):
    record = {"input_ids": list(range(32)), "output_ids": [5] * 33}
    assert reusable_tokens(counting_generated(load([record] * 2))) == 32
    unlogged = {"input_ids": list(range(80)), "output_length": 9}
    trace = counting_generated(load([record, unlogged]))
    assert "judged by prefix and length" in warnings(trace)["generated_counted"]


def test_input_ids_beside_lengths():
    trace = read("input-ids.jsonl")
    assert (reusable_tokens(trace), trace.input_tokens.sum()) == (192, 280)


def test_aiperf_payloads():
    trace = read("aiperf-payload.jsonl")
    assert trace.arrival_s.tolist() == [0, 1, 2]


def test_langfuse_export():
    trace = read("langfuse.jsonl.gz")
    assert (trace.arrival_s[-1], trace.output_tokens.sum()) == (15, 12)
    assert trace.duration_s.tolist() == [2] * 4
    assert not {"flat_prompts", "invented_times"} & set(warnings(trace))


def test_langfuse_counts_each_generation_once_with_all_of_its_usage(load):
    usage = {"input": 8, "input_cached_tokens": 24, "output": 2, "output_reasoning_tokens": 3}
    counted = observation(ASK, 1, id="a", type=" Generation ", usage_details=usage | {"total": 37})
    uncounted = observation({"messages": ASK}, 2, usage_details={}, output='{"content": "12345"}')
    others = [observation("x", type="SPAN"), observation(ASK, level="ERROR")]
    trace = load([*others, counted, counted, uncounted])
    assert (prompts(trace), trace.output_tokens.tolist()) == ([[0, 1]] * 2, [5, 2])
    assert trace.served_hit_tokens[0] == 24
    left_out = {"other_spans", "failed_calls", "duplicate_spans"}
    assert set(warnings(trace)) == left_out | {"approximate_tokens"}


def test_litellm_names_its_spans_by_call_type(load):
    assert len(read("litellm-spans.jsonl")) == 3
    names = ("anthropic_messages", "aresponses", "atext_completion", "aembedding", "aget_messages")
    spans = [span(ASK, n, {"gen_ai.operation.name": name}) for n, name in enumerate(names)]
    assert load(spans).arrival_s.tolist() == [0, 1, 2]


CUT = "... (litellm_truncated skipped 9 chars) ..."


@pytest.mark.parametrize(
    "body",
    [
        {"messages": turns("q" * 104 + CUT)},
        {"messages": ASK, "tools": [{"function": TOOL["function"] | {"description": CUT}}]},
        {"messages": [*ASK, {"role": "ai", "tool_calls": [{"name": "f", "arguments": CUT}]}]},
    ],
)
def test_cut_spend_logs_name_the_setting(load, body):
    trace = load([payload("{}", proxy_server_request=body)])
    assert "MAX_STRING_LENGTH_PROMPT_IN_DB" in warnings(trace)["truncated_prompts"]


def test_logs_say_what_their_producer_leaves_out(load):
    assert "cache_salt" in warnings(load([_lookup({})]))["salts_unlogged"]
    assert "multimodal" in warnings(load([_dynamo({})]))["requests_untraced"]


def test_litellm_logs_anthropics_system_blocks_as_a_message(load):
    blocks = [{"type": "text", "text": text} for text in ("Be ", "brief.")]
    logged = payload([{"role": "system", "content": blocks}, *ASK], call_type="anthropic_messages")
    first, second = prompts(
        load([logged, payload([{"role": "system", "content": "Be brief."}, *ASK])], block_tokens=1)
    )
    assert first == second
