"""Split a whole conversation into calls: each reply stands for a request."""

from collections.abc import Hashable, Iterator
from dataclasses import replace

from kvtune.traces.formats.base.salts import salt_of
from kvtune.traces.formats.text.calls import Call, Chat, Outcome
from kvtune.traces.formats.text.messages import generated_text
from kvtune.traces.formats.text.reader import TextReader
from kvtune.traces.formats.text.values import first_label
from kvtune.traces.io.fields import Fields


def add_conversation(reader: TextReader, chat: Chat, fields: Fields) -> None:
    model, salt = fields.label("model"), salt_of(fields)
    tenant = first_label(fields, "user", "user_id")
    reader.add_calls(
        replace(call, model=model, salt=salt, tenant=tenant)
        for call in _calls_behind_replies(chat, conversation=len(reader.builder))
    )
    roles = [message["role"] for message in chat.messages]
    if roles[:1] == ["assistant"]:
        reader.leave_out("replies_without_prompt")
    if roles[-1:] != ["assistant"]:
        reader.leave_out("unanswered_messages")


def _calls_behind_replies(chat: Chat, conversation: Hashable) -> Iterator[Call]:
    """Yield the call behind each of the assistant's messages that has a prompt before it."""
    repeated = 0
    for at, message in enumerate(chat.messages):
        if at and message["role"] == "assistant":
            reason = "tool_calls" if "tool_calls" in message else "stop"
            outcome = Outcome(reply=generated_text([message]), stop_reason=reason)
            prompt = replace(chat, messages=chat.messages[:at], repeated_messages=repeated)
            repeated = at
            yield Call(prompt, outcome, conversation=conversation)
