import pytest

from kvtune.errors import InputError
from kvtune.records.choices import SessionRows
from tests.traces.formats.text.samples import EPOCH_S, TOOL, chat_row, sharegpt, turns
from tests.traces.samples import prompts, row, warnings

# Without a tokenizer, a lone user's message has 24 bytes of markup, and a token is 4 bytes.
QUESTION = "q" * 104  # 32 tokens


def batch(body, url="/v1/chat/completions"):
    return {"custom_id": "a", "method": "POST", "url": url, "body": body}


def test_batch_input_is_paced_by_the_session_gap(load):
    body = {"model": "m", "messages": turns(QUESTION)}
    rows = [batch(body), batch({"input": "x"}, "/v1/embeddings"), batch(body)]
    trace = load(rows, session_gap_s=2.5)
    assert (trace.arrival_s.tolist(), prompts(trace)) == ([0, 2.5], [[0, 1]] * 2)
    assert trace.origin.settings["session_gap_s"] == 2.5
    found = warnings(trace)
    assert set(found) == {"other_calls", "unknown_output", "invented_times", "approximate_tokens"}
    assert "2 requests have no time" in found["invented_times"]


@pytest.mark.parametrize("change", [{"model": "n"}, {"cache_salt": "s"}, {"tools": [TOOL]}])
def test_what_keeps_prompts_apart(load, change):
    first, second, third = prompts(
        load([chat_row(turns(QUESTION)), *[chat_row(turns(QUESTION), **change)] * 2])
    )
    assert second == third
    assert not set(first) & set(second)


@pytest.mark.parametrize(
    "record",
    [
        {"messages": turns(QUESTION, "a" * 400, "more", "done")},
        sharegpt(QUESTION, "a" * 400, "more", "done"),
    ],
    ids=["fine-tuning", "sharegpt"],
)
def test_a_conversation_gives_a_request_per_reply(load, record):
    trace = load([record, record])
    assert trace.arrival_s.tolist() == [0, 22, 30, 52]  # 100 tokens at 50 a second, then 20 s
    assert trace.input_tokens.tolist() == [32, 140] * 2  # 128 + 401 + 14 + 14 bytes
    assert trace.output_tokens.tolist() == [100, 1] * 2
    assert (trace.conversation.tolist(), trace.turn.tolist()) == ([0, 0, 1, 1], [0, 1] * 2)
    assert trace.unique_blocks == 8


def test_a_logged_call_that_ends_with_a_reply_is_one_request(load):
    assert len(load([chat_row(turns(QUESTION, "a", "q", "The answer is"))])) == 1


def test_sharegpt_entries_that_give_no_request_are_counted(load):
    split = sharegpt("q", "opening", QUESTION, "reply", "unanswered")
    del split["conversations"][0]
    trace = load([split, sharegpt()])
    assert len(trace) == 1
    expected = {"replies_without_prompt", "unanswered_messages", "empty_conversations"}
    assert expected <= set(warnings(trace))


def test_an_empty_question_with_a_reply_is_not_a_redaction(load):
    assert load([sharegpt("", "Hello?")], block_tokens=1).input_tokens.tolist() == [6]


def test_completions_with_several_prompts_share_the_output(load):
    ids = list(range(16))
    record = {"prompt": [ids, [*ids, *ids]], "usage": {"completion_tokens": 7}}
    trace = load([record, {"prompt": [str(n) for n in ids], "output_token_ids": [1, 2]}])
    assert (prompts(trace), trace.output_tokens.tolist()) == ([[0], [0, 1], [0]], [3, 4, 2])
    assert "approximate_tokens" not in warnings(trace)


def test_a_request_with_its_response(load):
    response = {
        "choices": [{"finish_reason": "tool_calls"}],
        "usage": {"prompt_tokens": 40, "completion_tokens": 5},
    }
    call = {"request": {"messages": turns(QUESTION), "user": "u"}, "response": response}
    trace = load([{"created": EPOCH_S, **call}, {"created": EPOCH_S, **call, "error": "busy"}])
    assert (trace.output_tokens.tolist(), trace.stop_reason.names) == ([5], ("tool_calls",))
    assert trace.tenant_ids == ("u",)
    assert "at 40 tokens came to 32 (-20%)" in warnings(trace)["token_counts_differ"]
    assert "1 in all" in warnings(trace)["failed_calls"]


def test_flat_agent_rows_in_epoch_microseconds(load):
    def step(second, text):
        time_us = (EPOCH_S + second) * 10**6
        return {"timestamp": time_us, "input": text, "output": "x" * 9, "session_id": "d"}

    trace = load([step(3, "a" * 128), step(0, "a" * 64)])
    assert (trace.arrival_s.tolist(), prompts(trace)) == ([0, 3], [[0], [0, 1]])
    assert trace.output_tokens.tolist() == [3, 3]
    assert {"flat_prompts", "unsorted_input"} <= set(warnings(trace))


def test_aiperf_turns_add_to_their_session(load):
    turn = {"session_id": "s", "text_input": QUESTION, "output_length": 100}
    rows = [turn | {"timestamp": 0}, turn | {"delay": 1500}]
    trace = load(rows)
    assert trace.arrival_s.tolist() == [0, 3.5]
    assert trace.input_tokens.tolist() == [32, 164]  # 128 + 398 + 128 bytes
    assert {"stand_in_replies", "time_unit_assumed"} <= set(warnings(trace))
    whole = load(rows, session_rows=SessionRows.WHOLE, time_unit="ms")
    assert whole.input_tokens.tolist() == [32, 32]
    assert set(warnings(whole)) == {"invented_times", "approximate_tokens"}


def test_unlike_images_share_no_blocks(load):
    def showing(url):
        return chat_row(turns([{"type": "image_url", "image_url": {"url": url}}, QUESTION]))

    trace = load([showing("a.png"), showing("b.png"), showing("a.png")])
    assert prompts(trace) == [[0, 1], [2, 3], [0, 1]]
    assert "3 in all" in warnings(trace)["media_parts"]


def test_rows_with_block_ids_stay_mooncake(load):
    assert load([row([1], prompt="a note")]).origin.settings["format"] == "mooncake"


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"custom_id": "a", "response": {"body": {}}}], "line 1: is the output of a batch"),
        ([{"model": "m", "input": "q", "previous_response_id": "r"}], "earlier turns"),
        ([chat_row(turns(QUESTION)), {"messages": turns("q")}], "line 2: .* has no timestamp"),
        ([{"messages": [{"role": "narrator", "content": "q"}]}], "role is 'narrator'"),
        ([{"prompt_token_ids": [1, -1]}], "a token id is -1"),
        ([{"prompt_token_ids": [1, True]}], "a token id is true"),
        ([{"instruction": "Translate.", "input": "the mill", "output": "x"}], "no known format"),
    ],
)
def test_refusals(load, rows, message):
    with pytest.raises(InputError, match=message):
        load(rows)
