"""Messages of the OpenAI, Anthropic and OpenTelemetry kinds, in the form that templates take."""

import hashlib
from typing import Any

from kvtune.traces.formats.text.calls import Message
from kvtune.traces.formats.text.values import (
    as_json,
    first_key,
    parsed_if_json,
    section,
    unpacked,
    with_floats,
)
from kvtune.traces.io.fields import BadRecordError, Fields, as_number, show

_SPELLINGS = {
    "system": ("developer",),
    "user": ("human", "prompter"),
    "assistant": ("gpt", "chatgpt", "bing", "bard", "model", "ai", "bot", "function_call"),
    "tool": ("function", "observation", "ipython", "function_response"),
}
_ROLES = {name: role for role, others in _SPELLINGS.items() for name in (role, *others)}
_TEXTS = ("text", "input_text", "output_text", "summary_text", "refusal")
_THOUGHTS = ("thinking", "reasoning", "redacted_thinking")
_CALLS = ("tool_use", "tool_call", "function_call")
_RESULTS = ("tool_result", "tool_call_response", "function_call_output")


class Transcript:
    """Collects messages. Parts that aren't text become a digest, so unlike ones stay unlike."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.has_media = False

    def add_all(self, items: Any, what: str) -> None:
        if not isinstance(items, list):
            raise BadRecordError(f"{what} is {show(items)}, not a list of messages")
        for item in items:
            fields = Fields(item, "a message")
            if "role" not in fields and (kind := _kind(fields)) in _CALLS + _RESULTS + _THOUGHTS:
                self._add_loose_part(item, kind)
            else:
                content = fields.get(first_key(fields, "content", "value") or "parts")
                self.add(fields.get("role") or fields.get("from"), content, fields)

    def add(self, role: Any, content: Any, fields: Fields | None = None) -> None:
        message: Message = {"role": _role(role)}
        texts: list[str] = []
        count_before = len(self.messages)
        for part in _parts(content):
            self._add_part(part, message, texts)
        message["content"] = "\n".join(texts)
        if fields is not None:
            self._add_extras(fields, message)
        held_only_results = len(self.messages) > count_before and not texts
        if not held_only_results:
            self.messages.append(message)

    def _add_loose_part(self, item: Any, kind: str) -> None:
        """The Responses API lists calls, results and reasoning beside the messages."""
        if kind in _CALLS and self.messages and self.messages[-1]["role"] == "assistant":
            self._add_part(item, self.messages[-1], [])
        else:
            self.add("assistant", [item])

    def _add_part(self, part: Any, message: Message, texts: list[str]) -> None:
        if not isinstance(part, dict):
            texts.append(_text(part))
            return
        fields = Fields(part, "a part of a message")
        kind = _kind(fields)
        if kind in _TEXTS or (not kind and "text" in fields):
            texts.append(_text(fields.get(first_key(fields, "text", "content") or "refusal")))
        elif kind in _THOUGHTS:
            thought = fields.get(first_key(fields, "thinking", "content") or "text")
            message["reasoning_content"] = _text(thought)
        elif kind in _CALLS:
            message.setdefault("tool_calls", []).append(_tool_call(fields))
        elif kind in _RESULTS:
            result = fields.get(first_key(fields, "content", "response", "result") or "output")
            call_id = fields.label(first_key(fields, "tool_use_id", "call_id") or "id")
            content = self._result_text(result)
            self.messages.append(
                {"role": "tool", "content": content, "tool_call_id": call_id or ""}
            )
        else:
            self.has_media = True
            shown = {key: value for key, value in part.items() if key != "cache_control"}
            texts.append(f"[{hashlib.sha256(as_json(shown).encode()).hexdigest()[:16]}]")

    def _result_text(self, result: Any) -> str:
        if not isinstance(result, list) or not all(map(_is_part, result)):
            return _text(result)
        texts: list[str] = []
        for part in result:
            self._add_part(part, {}, texts)
        return "\n".join(texts)

    def _add_extras(self, fields: Fields, message: Message) -> None:
        calls = unpacked(fields, "tool_calls") or fields.get("function_call")
        for call in _parts(calls):
            message.setdefault("tool_calls", []).append(_tool_call(Fields(call, "a tool call")))
        if key := first_key(fields, "reasoning_content", "reasoning"):
            message["reasoning_content"] = _text(fields.get(key))
        for key in ("name", "tool_call_id"):
            if key in fields:
                message[key] = fields.label(key)


def text_with_calls(message: Message) -> str:
    """Spell out a message's tool calls, for a template that would drop them."""
    calls = [as_json(call["function"]) for call in message.get("tool_calls", ())]
    return "\n".join(filter(None, [message["content"], *calls]))


def generated_text(messages: list[Message]) -> str:
    return "".join(m.get("reasoning_content", "") + text_with_calls(m) for m in messages)


def _role(given: Any) -> str:
    role = _ROLES.get(given.strip().lower()) if isinstance(given, str) else None
    if role is None:
        raise BadRecordError(
            f"a message's role is {show(given)}, not system, user, assistant or tool"
        )
    return role


def _parts(content: Any) -> list[Any]:
    if content is None:
        return []
    return content if isinstance(content, list) else [content]


def _is_part(value: Any) -> bool:
    return isinstance(value, dict) and "type" in value


def _kind(fields: Fields) -> str:
    return (fields.label("type") or "").lower()


def _text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return as_json(value) if as_number(value) is None else str(value)


def _tool_call(fields: Fields) -> dict[str, Any]:
    function = section(fields, "function") if "function" in fields else fields
    arguments = function.get("arguments") or function.get("input") or {}
    return {
        "id": fields.label("call_id") or fields.label("id") or "",
        "type": "function",
        "function": {
            "name": function.label("name") or "",
            # Servers parse the arguments before the template sees them.
            "arguments": with_floats(parsed_if_json(arguments)),
        },
    }
