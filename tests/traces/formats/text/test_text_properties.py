"""What holds for every reader of text: the same prefixes, no tracebacks and no leaks."""

import copy
import json
import random
import struct

import pyarrow.parquet as pq
import pytest

from kvtune.errors import InputError
from kvtune.traces.store import write_store
from tests.traces.formats.text.samples import (
    TOOL,
    WORDS,
    chat_row,
    otlp,
    payload,
    sharegpt,
    span,
    tokenizer_spec,
    turns,
    whole_text_encoder,
)
from tests.traces.samples import prompts, warnings

WRITERS = {
    "openai": lambda texts, n, user: chat_row(
        turns(*texts), n, user=user, session_id=user, cache_salt="salt-zq", finish_reason=user
    ),
    "litellm": lambda texts, n, user: payload(turns(*texts), n, end_user=user, session_id=user),
    "otel": lambda texts, n, user: otlp(
        span(turns(*texts), n, {"user.id": user, "gen_ai.conversation.id": user})
    ),
    "sharegpt": lambda texts, n, user: sharegpt(*texts, "bye", id=user, user=user),
}
ODD_VALUES = (None, True, -1, 1e300, 2**70, 0.5, "", "x", "[{", '{"a":1}', [], [[]], [{}], {}, [7])
each_reader = pytest.mark.parametrize("name", WRITERS)


def random_chats(rng):
    phrases = [" ".join(rng.choices(WORDS, k=rng.randrange(1, 30))) for _ in range(3)]
    return [rng.choices(phrases, k=rng.choice((1, 3, 5))) for _ in range(rng.randrange(1, 8))]


def numbered_by_first_use(paths):
    numbers = {}
    return [[numbers.setdefault(block, len(numbers)) for block in path] for path in paths]


@each_reader
@pytest.mark.parametrize("seed", range(8))
def test_blocks_are_shared_exactly_where_tokens_are(load, tiny, name, seed):
    rng, whole = random.Random(seed), whole_text_encoder(tokenizer_spec())
    chats, size = random_chats(rng), rng.choice((1, 4, 16))
    records = [WRITERS[name](texts, n, "u") for n, texts in enumerate(chats)]
    if name == "sharegpt":
        chats = [texts[:end] for texts in chats for end in range(1, len(texts) + 1, 2)]
    expected = []
    for texts in chats:
        body = "".join(f"<|turn|>{m['role']}\n{m['content']}<|end|>" for m in turns(*texts))
        ids = whole(f"<s>{body}<|turn|>assistant\n")
        expected.append([tuple(ids[:end]) for end in range(size, len(ids) + 1, size)])
    trace = load(records, tokenizer=tiny, block_tokens=size, session_gap_s=1000)
    assert trace.origin.settings["format"] == name
    assert numbered_by_first_use(prompts(trace)) == numbered_by_first_use(expected)


def untidy(value):
    if isinstance(value, dict):
        return {key.title(): untidy(item) for key, item in value.items()}
    if isinstance(value, list):
        return [untidy(item) for item in value]
    return str(value) if isinstance(value, int | float) else value


@each_reader
def test_untidy_files_read_like_clean_ones(load, name):
    chats = random_chats(random.Random(5))
    records = [WRITERS[name](texts, n, "u") for n, texts in enumerate(chats)]
    saved = records if name in ("litellm", "otel") else untidy(records)
    content = json.dumps(saved, indent=2).replace("\n", "\r\n").encode("utf-16")
    assert load(content).fingerprint == load(records).fingerprint


def slots(value):
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in keys:
        yield value, key
        yield from slots(value[key])


def rich_records(name):
    call = {"id": "1", "function": {"name": "f", "arguments": "{}"}}
    parts = [{"type": "tool_result", "content": [{"type": "image"}]}, {"type": "thinking"}]
    messages = [*turns("q" * 70), {"role": "assistant", "tool_calls": [call]}, *turns(parts)]
    body = {"messages": messages, "tools": [TOOL], "chat_template_kwargs": {"a": 1}}
    response = {"choices": [{"message": {"content": "a"}}], "usage": {"input_tokens": 3}}
    inputs = {"gen_ai.input.messages": messages, "gen_ai.tool.definitions": [TOOL]}
    return [WRITERS[name](["q" * 70], 0, "u")] + {
        "openai": [
            {"timestamp": 1.78e9, "url": "/v1/responses", "body": body, "response": response},
            {"session_id": "u", "delay": 5, "text_input": "q", "output_length": 3},
            {"timestamp": 1.78e9, "prompt": [[1, 2], [3]]},
        ],
        "litellm": [payload(messages, model_parameters=body, response=response, metadata={})],
        "otel": [{"spans": [span([], 1, inputs, status={"code": 1})]}],
        "sharegpt": [{"conversations": [*messages, {"from": "gpt", "value": "a"}], **body}],
    }[name]


@each_reader
def test_mutated_input_is_read_or_refused(load, tiny, name):
    rng, outcomes = random.Random(7), set()
    for attempt in range(200):
        records = copy.deepcopy(rich_records(name))
        for holder, key in rng.sample(list(slots(records)), 2):
            holder[key] = rng.choice(ODD_VALUES)
        content = bytearray("\n".join(map(json.dumps, records)).encode())
        if attempt % 5 == 0:
            content[rng.randrange(len(content))] = rng.randrange(256)
        options = {"tokenizer": rng.choice((None, None, tiny)), "skip_bad_lines": attempt % 3 == 0}
        try:
            load(bytes(content), **options)
            outcomes.add("read")
        except InputError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


@each_reader
def test_a_store_holds_no_text_and_no_ids(load, tiny, tmp_path, name):
    good = json.dumps(WRITERS[name](["text-zq " * 20, "reply-zq", "litellm_truncated"], 0, "id-zq"))
    lines = [good, good.replace("text-zq", 'broken"-zq'), json.dumps("bare-zq")]
    trace = load("\n".join(lines), tokenizer=tiny, skip_bad_lines=True)
    assert "2 in all" in warnings(trace)["skipped_lines"]
    assert trace.tenant_ids == ("id-zq",)
    write_store(trace, path := tmp_path / "store.parquet")
    assert b"-zq" not in path.read_bytes()
    assert "-zq" not in decoded(path)


def test_a_store_holds_no_token_ids(load, tmp_path):
    ids = list(range(1_234_567, 1_234_599))
    rows = [{"prompt_token_ids": ids}, {"prompt_token_ids": [ids[0] + 0.5]}]
    write_store(load(rows, skip_bad_lines=True), path := tmp_path / "store.parquet")
    assert not any(struct.pack("<I", token) in path.read_bytes() for token in ids)
    assert not any(str(token) in decoded(path) for token in ids)


def decoded(path):
    return repr((pq.read_table(path).to_pydict(), pq.read_metadata(path).metadata))
