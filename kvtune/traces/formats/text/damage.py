"""Signs that a logger replaced or shortened a prompt."""

import re
from collections.abc import Iterator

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
    role = "user" if _has_text_of(prompt, "user") else None
    if _has_text_of(prompt, role) and all(map(_MASK.fullmatch, _texts(prompt, role))):
        raise BadRecordError(
            "the prompt is redacted, and redacted prompts would all look like cache hits",
            "Record the log again with message logging on",
        )
    if isinstance(prompt, Chat) and not (reply or prompt.has_media or any(_texts(prompt))):
        raise BadRecordError(
            "the messages have no text, as in a redacted log",
            "Record the log again with message logging on",
        )


def damage_in(prompt: Prompt, in_previous_call: list[str]) -> list[str]:
    """Return a warning code for each kind of damage. Repeated messages keep what they had."""
    is_cut, known = False, []
    if isinstance(prompt, Chat):
        is_cut, known = prompt.is_cut, in_previous_call if prompt.repeated_messages else []
        prompt = Chat(prompt.messages[prompt.repeated_messages :])
    found = {
        "truncated_prompts": is_cut or any(map(_is_truncated, _texts(prompt))),
        "partly_redacted": any(map(_MASK.fullmatch, _texts(prompt))),
    }
    return [code for code in found if found[code] or code in known]


def _is_truncated(text: str) -> bool:
    return CUT_BY_LITELLM in text or text.endswith(_CUT_ENDINGS)


def _has_text_of(prompt: Prompt, role: str | None) -> bool:
    return next(_texts(prompt, role), None) is not None


def _texts(prompt: Prompt, role: str | None = None) -> Iterator[str]:
    if isinstance(prompt, Chat):
        return (m["content"] for m in prompt.messages if role in (None, m["role"]))
    return iter([prompt] if isinstance(prompt, str) else [])
