import csv
import json

import pytest

from kvtune.errors import InputError
from kvtune.traces.load import load_trace
from tests.traces.formats.text.samples import TOOL, chat_row, otlp, payload, span, turns
from tests.traces.samples import prompts, warnings

ASK = turns("q" * 104)


@pytest.mark.parametrize(("sample", "name"), [("litellm", "litellm"), ("otel_spans.json", "otel")])
def test_real_samples(shared, sample, name):
    with (shared / "golden/format_samples.csv").open() as file:
        expected = {row["sample"]: int(row["requests"]) for row in csv.DictReader(file)}
    trace = load_trace([shared / "traces/formats" / sample])
    assert (trace.origin.settings["format"], len(trace)) == (name, expected[sample])


def test_litellm_calls_that_no_engine_served_are_counted(load):
    others = [{"status": "failure"}, {"cache_hit": True}, {"call_type": "aembedding"}]
    trace = load([payload(ASK, end_user="u"), *(payload(None, **other) for other in others)])
    assert (trace.duration_s.tolist(), trace.tenant_ids) == ([1.5], ("u",))
    found = warnings(trace)
    for line, code in enumerate(("failed_calls", "response_cache_hits", "other_calls"), 2):
        assert "1 in all" in found[code]
        assert f"line {line}" in found[code]
    with pytest.raises(InputError, match=r"no request that reached a model\. Failed calls"):
        load([payload(ASK, status="failure")])


def test_litellm_shapes_give_the_same_prompt(load):
    body = {"messages": ASK, "tools": [TOOL]}
    standard = payload(ASK, model_parameters={"tools": [TOOL]})
    spend_log = payload("{}", proxy_server_request=json.dumps(body), cache_hit="None")
    salted = payload(ASK, model_parameters={"tools": [TOOL], "extra_body": {"cache_salt": "s"}})
    trace = load([standard, spend_log, payload(None, request=body), salted])
    assert prompts(trace) == [[0, 1, 2, 3]] * 3 + [[4, 5, 6, 7]]  # 125 + 128 bytes


@pytest.mark.parametrize("skip", [False, True])
@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (payload(turns("redacted-by-litellm")), "redacted"),
        (payload("redacted-by-litellm"), "redacted"),
        (payload(None), "no messages"),
        (chat_row([{"role": "system", "content": "Be brief."}, *turns("[REDACTED]")]), "redacted"),
        (chat_row(turns("")), "no text"),
        (otlp(span(turns("__REDACTED__"))), "redacted"),
        (otlp(span([])), "span 1, .*capture of message content"),
        (span(ASK, attributes={"gen_ai.input.messages": '[{"role": "us'}), "cut off"),
        (span(ASK, attributes={"gen_ai.input.messages": "[{'role': 'us"}), "not a JSON list"),
        (chat_row("[{'role': 'us"), "not a JSON list"),
    ],
)
def test_logs_without_their_prompts_are_refused(load, record, cause, skip):
    with pytest.raises(InputError, match=f"line 1: .*{cause}"):
        load([record] * 3, block_tokens=1, skip_bad_lines=skip)


def test_shortened_and_masked_messages_are_counted(load):
    cut = turns("q" * 104 + "... (litellm_truncated skipped 9 chars) ...")
    found = warnings(load([payload(cut), payload(cut), payload(turns("q", "[REDACTED]", "q"))]))
    assert "2 in all" in found["truncated_prompts"]
    assert "1 in all" in found["partly_redacted"]


def test_otlp_attributes(load):
    attributes = {
        "gen_ai.system_instructions": json.dumps([{"type": "text", "content": "s" * 20}]),
        "gen_ai.tool.definitions": json.dumps([TOOL]),
        "gen_ai.response.finish_reasons": ["length"],
        "gen_ai.conversation.id": "c",
    }
    trace = load([otlp(span(ASK, 0, attributes)), otlp(span(ASK, 5, attributes))])
    assert trace.input_tokens.tolist() == [72, 72]  # 125 + 32 + 128 bytes
    assert (trace.arrival_s.tolist(), trace.duration_s.tolist()) == ([0, 5], [2, 2])
    assert (trace.turn.tolist(), trace.stop_reason.names) == ([0, 1], ("length",))


def test_older_indexed_attributes(load):
    messages = turns(*(f"message {n}" for n in range(11)))
    older = span([], 1)
    older["attributes"] = {"gen_ai.request.model": "m", "gen_ai.completion.0.content": "x" * 12}
    for n in sorted(range(11), key=str):
        older["attributes"] |= {f"gen_ai.prompt.{n}.{k}": v for k, v in messages[n].items()}
    trace = load([span(messages), older], block_tokens=1)
    assert prompts(trace)[0] == prompts(trace)[1]
    assert trace.output_tokens.tolist() == [7, 3]


ANSWER = {"gen_ai.response.id": "r"}


@pytest.mark.parametrize(
    ("spans", "calls"),
    [
        ([span(ASK), span(ASK, span_id="x")], 1),
        ([span(ASK, 0, ANSWER), span(ASK, 1, ANSWER)], 1),
        ([span(ASK), span(ASK, 1, parent_span_id="s0")], 1),
        ([span(ASK, 1, parent_span_id="s0"), span(ASK)], 1),
        ([span(ASK, 0, parent_span_id="p"), span(ASK, 1, parent_span_id="p")], 2),
        ([span(ASK, 0, ANSWER), span(ASK, 0, {"gen_ai.response.id": "o"}, span_id="x")], 2),
        ([span(ASK), span(ASK, trace_id="other")], 2),
        ([span(ASK), span(turns("another question"), span_id="x")], 2),
    ],
)
def test_a_call_counts_once(load, spans, calls):
    trace = load([{"spans": spans}])
    assert (len(trace), "duplicate_spans" in warnings(trace)) == (calls, calls == 1)


def test_other_failed_and_bad_spans_leave_the_rest(load):
    spans = [
        span(ASK),
        span(ASK, 1, {"gen_ai.operation.name": "invoke_agent"}),
        span([], 2) | {"attributes": {}},
        span(ASK, 3, status={"code": 2}),
        span(ASK, 4, start_time="soon"),
        span(ASK, 5, {"gen_ai.operation.name": "converse"}),
    ]
    with pytest.raises(InputError, match="line 1: in span 5, start_time is 'soon'"):
        load([{"spans": spans}])
    trace = load([{"spans": spans}], skip_bad_lines=True)
    found = warnings(trace)
    assert len(trace) == 1
    assert "2 in all" in found["other_spans"]
    assert "1 in all" in found["unknown_operations"]
    assert "1 in all" in found["failed_calls"]
    assert "1 in all" in found["skipped_lines"]
