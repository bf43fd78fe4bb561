"""Input that is close to a known format, where the nearest reading gives wrong numbers."""

import json

import pytest

from kvtune.errors import InputError
from tests.traces.samples import prompts, row, warnings

EPOCH_S = 1_780_000_000
SYSTEM = {"role": "system", "content": "s" * 200}


def chat(content="private, words, " * 8, **changes):
    return {"messages": [SYSTEM, {"role": "user", "content": content}], **changes}


@pytest.mark.parametrize("key", ["model_name", "cache_salt"])
@pytest.mark.parametrize("format_name", ["mooncake", "table"])
def test_models_and_salts_keep_equal_ids_apart(load, key, format_name):
    rows = [row([1, 2], **{key: name}) for name in "aba"]
    assert prompts(load(rows, format=format_name)) == [[0, 1], [2, 3], [0, 1]]


def test_model_name_keeps_equal_texts_apart(load):
    first, second, third = prompts(load([chat(model_name=name) for name in "aba"]))
    assert first == third
    assert not set(first) & set(second)


@pytest.mark.parametrize(
    ("changes", "options", "blocks"),
    [
        ({}, {}, [18, 0, 43]),
        ({"block_size": 64}, {}, [4, 0, 10]),
        ({}, {"block_tokens": 512}, [0, 0, 1]),
    ],
)
def test_mooncake_rows_without_ids_get_small_blocks(load, changes, options, blocks):
    rows = [{"timestamp": 0, "input_length": tokens, **changes} for tokens in (300, 5, 700)]
    found = prompts(load(rows, **options))
    assert list(map(len, found)) == blocks
    assert len({block for prompt in found for block in prompt}) == sum(blocks)


def test_tiny_lengths_are_not_blamed_on_the_block_size(load):
    with pytest.raises(InputError, match="longest has 9 tokens") as caught:
        load("time_s,input_tokens,output_tokens\n0,7,5\n1,9,5\n")
    assert "--block-size" not in str(caught.value)


def test_seconds_read_as_milliseconds_are_doubted(load):
    seconds = [row([1], time) for time in (0, 1.25, 2.5)]
    assert "1,200 requests a second" in warnings(load(seconds))["time_unit_assumed"]
    assert not warnings(load(seconds, time_unit="ms"))
    assert not warnings(load([row([1], time) for time in (0, 1250.5, 2500)]))


def test_a_first_time_of_zero_does_not_settle_the_unit_of_epoch_times(load):
    rows = [row([1], time) for time in (0, EPOCH_S, EPOCH_S + 1)]
    with pytest.raises(InputError, match=r"line 2: .* epoch time.*--time-unit"):
        load(rows, skip_bad_lines=True)
    assert load(rows, time_unit="ms").arrival_s[1] == 1_780_000
    assert load([row([1], time) for time in (0, 5, EPOCH_S)]).arrival_s[2] == 1_780_000


@pytest.mark.parametrize("key", ["started_at", "arrived_at", "datetime", "@timestamp"])
def test_usual_names_of_time_are_read_in_text_logs(load, key):
    assert load([chat(**{key: EPOCH_S + n}) for n in (0, 7)]).arrival_s.tolist() == [0, 7]


@pytest.mark.parametrize("time", [{"request_time": EPOCH_S}, {"response": {"created": EPOCH_S}}])
def test_a_time_that_is_not_read_is_reported(load, time):
    assert "times_not_read" in warnings(load([chat(**time)]))


@pytest.mark.parametrize("failure", [{"status": 429}, {"response": {"status_code": "500"}}])
def test_calls_with_a_failing_status_are_left_out(load, failure):
    trace = load([chat(status=200), chat(**failure), chat(status="completed")])
    assert len(trace) == 2
    assert "failed_calls" in warnings(trace)


@pytest.mark.parametrize(
    "content", ["<content redacted>", [{"type": "text", "text": "[REDACTED]"}] * 2]
)
def test_worded_and_repeated_masks_are_refused(load, content):
    with pytest.raises(InputError, match="prompt is redacted"):
        load([chat(content)])


def test_a_prompt_about_redaction_is_no_mask(load):
    assert "partly_redacted" not in warnings(load([chat("[REDACTED]\nWhat does that mean?")]))


def test_input_tokens_beside_cache_reads_are_doubted(load):
    usage = {"input_tokens": 20, "cache_read_input_tokens": 9000, "total": 9020}
    rows = [{"time_s": 0, "output_tokens": 1, **usage}]
    assert "cached_tokens_apart" in warnings(load(rows))
    assert "cached_tokens_apart" not in warnings(load(rows, columns={"input_tokens": "total"}))


@pytest.mark.parametrize("skip", [False, True])
def test_a_comment_above_indented_json_is_named(load, skip):
    with pytest.raises(InputError, match="line 1: found '// export'") as caught:
        load("// export\n" + json.dumps([chat()], indent=2), skip_bad_lines=skip)
    assert "private" not in str(caught.value)


def test_a_title_in_brackets_is_not_json(load):
    trace = load("[Gateway export]\ntime_s,input_tokens,output_tokens\n0,700,5\n")
    assert trace.input_tokens.tolist() == [700]


def test_bailian_is_recognized_when_its_first_row_is_bad(load):
    rows = [row([1], n, chat_id=n, input_length=16) for n in (0, 2, 4)]
    rows[0]["hash_ids"] = None
    assert load(rows, skip_bad_lines=True).arrival_s.tolist() == [0, 2]


def test_ids_win_over_text_in_the_same_row(load):
    assert prompts(load([row([1, 2], **chat()), row([1, 3], **chat())])) == [[0, 1], [0, 2]]
