"""Readers of whole conversations, where each reply stands for a request."""

from dataclasses import replace

from kvtune.traces.fields import Fields
from kvtune.traces.text.bodies import cache_salt_of, turns_of
from kvtune.traces.text.calls import Chat
from kvtune.traces.text.reader import TextReader
from kvtune.traces.text.values import first_label


def add_conversation(reader: TextReader, chat: Chat, fields: Fields) -> None:
    model, cache_salt = fields.label("model"), cache_salt_of(fields)
    tenant = first_label(fields, "user", "user_id")
    reader.add_calls(
        replace(call, model=model, cache_salt=cache_salt, tenant=tenant)
        for call in turns_of(chat, conversation=len(reader.builder))
    )
    roles = [message["role"] for message in chat.messages]
    if roles[:1] == ["assistant"]:
        reader.leave_out("replies_without_prompt")
    if roles[-1:] != ["assistant"]:
        reader.leave_out("unanswered_messages")
