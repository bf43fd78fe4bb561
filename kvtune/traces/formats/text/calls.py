"""A call to a model, as any log with text describes it."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

Tokens = NDArray[np.uint32]
Message = dict[str, Any]  # as chat templates take it: `role`, `content` as text, `tool_calls`, ...


@dataclass(frozen=True)
class Chat:
    messages: list[Message]
    tools: list[Any] | None = None
    template_arguments: dict[str, Any] = field(default_factory=dict)
    has_media: bool = False


Prompt = Chat | str | Tokens


@dataclass(frozen=True)
class Outcome:
    """What a log says of the answer. Without `output_tokens`, the `reply` is counted."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    reply: str | None = None
    stop_reason: str | None = None
    served_hit_tokens: int | None = None

    def served_tokens_of(self, counted_tokens: int) -> int | None:
        """The same share of the prompt, where kvtune counts its tokens unlike the server."""
        if not (self.served_hit_tokens and self.input_tokens):
            return self.served_hit_tokens
        return round(self.served_hit_tokens * counted_tokens / self.input_tokens)


@dataclass(frozen=True)
class Call:
    prompt: Prompt
    outcome: Outcome
    arrival_ns: int | None = None  # None leaves it to invented pacing
    delay_ns: int | None = None  # since the end of the conversation's previous call
    duration_s: float = math.nan
    model: str | None = None
    cache_salt: str | None = None
    conversation: Hashable | None = None
    tenant: str | None = None


def with_more_prompts(call: Call, others: list[Prompt]) -> list[Call]:
    """Split a completions call with several prompts. Its counts are totals, so they are shared."""
    if not others:
        return [call]
    total = call.outcome.output_tokens
    prompts = [call.prompt, *others]
    shares = (None if total is None else (total + n) // len(prompts) for n in range(len(prompts)))
    return [
        replace(call, prompt=prompt, outcome=Outcome(output_tokens=share))
        for prompt, share in zip(prompts, shares, strict=True)
    ]
