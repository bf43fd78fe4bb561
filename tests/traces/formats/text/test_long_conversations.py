"""A whole conversation is read incrementally, and must equal its calls logged one by one."""

import random

import pytest

from tests.traces.formats.text.samples import TOOL, WORDS, chat_row, sharegpt, turns
from tests.traces.samples import prompts, warnings


@pytest.mark.parametrize("extras", [{}, {"tools": [TOOL], "system": "Be brief. \u00e9"}])
def test_conversations_equal_their_calls(load, extras):
    rng = random.Random(0)
    talks = [[" ".join(rng.choices(WORDS, k=20)) for _ in range(size)] for size in (120, 6)]
    whole = load([sharegpt(*texts, **extras) for texts in talks], session_gap_s=10_000)
    histories = [texts[:end] for texts in talks for end in range(1, len(texts), 2)]
    calls = load([chat_row(turns(*texts), at, **extras) for at, texts in enumerate(histories)])
    assert whole.input_tokens.tolist() == calls.input_tokens.tolist()
    assert prompts(whole) == prompts(calls)


def test_damage_counts_in_every_later_call_of_its_conversation_only(load):
    text = " ".join(WORDS * 2)
    damaged = sharegpt(text, "a", "b [truncated]", "c", "[REDACTED]", "d", "e", "f")
    found = warnings(load([damaged, sharegpt(text, "a", "b", "c")]))
    assert "3 in all" in found["truncated_prompts"]
    assert "2 in all" in found["partly_redacted"]
