"""Signs that a logger replaced or shortened a prompt."""

import re

from kvtune.traces.formats.text.calls import Chat, Prompt
from kvtune.traces.io.fields import BadRecordError

_ONE_MASK = (
    r"[\[<(][\w -]{0,30}redacted[\w -]{0,30}[\]>)]"
    r"|[^\w\n]{0,4}_{0,2}(?:redacted(?:[- _]by[- _]litellm)?|masked)_{0,2}[^\w\n]{0,4}|\*{3,16}"
)
# Each text part of a message has its own mask, and parts are joined by newlines.
_MASK = re.compile(rf"(?:\n*+(?>{_ONE_MASK})(?:\n++|\Z))++", re.IGNORECASE)
CUT_BY_LITELLM = "litellm_truncated"
_CUT_ENDINGS = ("[truncated]", "<truncated>", "(truncated)", "[TRUNCATED]")


def refuse_if_redacted(prompt: Prompt, reply: str | None) -> None:
    texts = _texts(prompt, "user") or _texts(prompt)
    if texts and all(map(_MASK.fullmatch, texts)):
        raise BadRecordError(
            "the prompt is redacted, and redacted prompts would all look like cache hits",
            "Record the log again with message logging on",
        )
    if isinstance(prompt, Chat) and not (reply or prompt.has_media or any(_texts(prompt))):
        raise BadRecordError(
            "the messages have no text, as in a redacted log",
            "Record the log again with message logging on",
        )


def is_partly_redacted(prompt: Prompt) -> bool:
    return any(map(_MASK.fullmatch, _texts(prompt)))


def is_truncated(prompt: Prompt) -> bool:
    if isinstance(prompt, Chat) and prompt.is_cut:
        return True
    return any(CUT_BY_LITELLM in text or text.endswith(_CUT_ENDINGS) for text in _texts(prompt))


def _texts(prompt: Prompt, role: str | None = None) -> list[str]:
    if isinstance(prompt, Chat):
        return [m["content"] for m in prompt.messages if role in (None, m["role"])]
    return [prompt] if isinstance(prompt, str) else []
