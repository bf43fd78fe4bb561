"""A call to a model, as any log with text describes it."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kvtune.traces.formats.base.salts import Salt, salt_of
from kvtune.traces.io.fields import Fields

Tokens = NDArray[np.uint32]
Message = dict[str, Any]  # as chat templates take it: `role`, `content` as text, `tool_calls`, ...
# Keys of a message that no template sees.
PARTS = "_parts"  # its content, unless that is one text
IS_DEVELOPER = "_is_developer"  # a system message that was sent under this role


@dataclass(frozen=True)
class Chat:
    messages: list[Message]
    tools: list[Any] | None = None
    template_arguments: dict[str, Any] = field(default_factory=dict)
    has_media: bool = False
    billing_header: str | None = None  # which was taken out of the messages
    is_cut: bool = False  # by the logger, somewhere beside the messages' text
    repeated_messages: int = 0  # the leading ones that were the previous call's whole prompt


Prompt = Chat | str | Tokens


@dataclass(frozen=True)
class Outcome:
    """What a log says of the answer. Without `output_tokens`, the `reply` is counted."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    reply: str | None = None
    stop_reason: str | None = None
    served_hit_tokens: int | None = None
    output_ids: Tokens | None = None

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
    salt: Salt | None = None
    conversation: Hashable | None = None
    tenant: str | None = None


def with_more_prompts(call: Call, others: list[Prompt], *records: Fields) -> list[Call]:
    """Split a completions call with several prompts. Its counts are totals, so they are shared."""
    if not others:
        return [call]
    total = call.outcome.output_tokens
    prompts = [call.prompt, *others]
    shares = (None if total is None else (total + n) // len(prompts) for n in range(len(prompts)))
    return [
        replace(
            call,
            prompt=prompt,
            outcome=Outcome(output_tokens=share),
            salt=salt_of(*records, prompt_number=number),
        )
        for number, (prompt, share) in enumerate(zip(prompts, shares, strict=True))
    ]
