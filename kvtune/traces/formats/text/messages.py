"""Messages of the OpenAI, Anthropic and OpenTelemetry kinds, as vLLM gives them to a template."""

from typing import Any

from kvtune.traces.formats.text.calls import IS_DEVELOPER, PARTS, Message
from kvtune.traces.formats.text.damage import CUT_BY_LITELLM
from kvtune.traces.formats.text.parts import (
    Part,
    is_billing_header,
    is_list_of_parts,
    is_media,
    is_part,
    media_part,
    message_of,
    text_part,
)
from kvtune.traces.formats.text.tools import rebuilt_call
from kvtune.traces.formats.text.values import NO_FIELDS, as_json, first_key, section, unpacked
from kvtune.traces.io.fields import BadRecordError, Fields, as_number, show

_SPELLINGS = {
    "system": ("developer",),
    "user": ("human", "prompter"),
    "assistant": ("gpt", "chatgpt", "bing", "bard", "model", "ai", "bot", "function_call"),
    "tool": ("function", "observation", "ipython", "function_response"),
}
_ROLES = {name: role for role, others in _SPELLINGS.items() for name in (role, *others)}
_TEXTS = ("text", "input_text", "output_text", "summary_text", "reasoning_text", "refusal")
_THOUGHTS = ("thinking", "reasoning", "redacted_thinking")
_CALLS = ("tool_use", "tool_call", "function_call", "custom_tool_call")
_RESULTS = ("tool_result", "tool_call_response", "function_call_output", "custom_tool_call_output")


class Transcript:
    """Collects messages. Anthropic's API and the Responses API each have a rule of their own."""

    def __init__(self, is_anthropic: bool = False, is_responses: bool = False) -> None:
        self.messages: list[Message] = []
        self.has_media = False
        self.is_cut = False
        self.billing_header: str | None = None
        self._is_anthropic, self._is_responses = is_anthropic, is_responses

    def add_all(self, items: Any, what: str) -> None:
        if not isinstance(items, list):
            raise BadRecordError(f"{what} is {show(items)}, not a list of messages")
        for item in items:
            fields = Fields(item, "a message")
            if "role" not in fields and _kind(fields) in _CALLS + _RESULTS + _THOUGHTS:
                self.add("assistant", [item])
                self._join_reply()
            else:
                content = fields.get(first_key(fields, "content", "value") or "parts")
                self.add(fields.get("role") or fields.get("from"), content, fields)
                if self._is_responses:
                    self._join_reply()

    def add(self, given_role: Any, content: Any, fields: Fields = NO_FIELDS) -> None:
        role, count_before = _role(given_role), len(self.messages)
        extras: Message = {}
        parts = self._parts(content or fields.get("refusal") or content, extras)
        if role == "system" and given_role.strip().lower() == "developer":
            extras[IS_DEVELOPER] = True
        elif role == "system":
            parts = self._system_parts(parts, is_one_text=isinstance(content, str))
            if self._is_anthropic and not parts:
                return
        elif role == "assistant" and self._is_responses:
            parts = parts[:1]
        self._add_extras(fields, extras)
        held_only_results = len(self.messages) > count_before and not parts
        if not held_only_results:
            self.messages.append(message_of(role, parts) | extras)

    def _system_parts(self, parts: list[Part], is_one_text: bool) -> list[Part]:
        """The header's line goes. Anthropic's API drops its whole block, and joins the rest."""
        kept = []
        for part in parts:
            if is_billing_header(part):
                self.billing_header, _, rest = part["text"].partition("\n")
                if rest and (is_one_text or not self._is_anthropic):
                    kept.append(text_part(rest))
            else:
                kept.append(part)
        if self._is_anthropic and kept:
            return [text_part("".join(part["text"] for part in kept))]
        return kept

    def _join_reply(self) -> None:
        """The Responses API lists a reply's reasoning, text and calls apart."""
        if [message["role"] for message in self.messages[-2:]] != ["assistant"] * 2:
            return
        earlier, later = self.messages[-2:]
        has_text = later.get(PARTS) != []
        if (has_text and earlier.get(PARTS) != []) or "reasoning" in earlier.keys() & later.keys():
            return
        self.messages.pop()
        calls = earlier.get("tool_calls", []) + later.get("tool_calls", [])
        if has_text:
            del earlier[PARTS]
        else:
            del later["content"], later[PARTS]
        earlier |= later | ({"tool_calls": calls} if calls else {})

    def _parts(self, content: Any, extras: Message) -> list[Part]:
        """Return what is shown as content. Reasoning and calls go to `extras`."""
        parts = []
        for part in _listed(content):
            if not isinstance(part, dict):
                parts.append(text_part(_text(part)))
                continue
            fields = Fields(part, "a part of a message")
            kind = _kind(fields)
            if kind in _TEXTS or (not kind and "text" in fields):
                key = first_key(fields, "text", "content") or "refusal"
                parts.append(text_part(_text(fields.get(key))))
            elif kind in _THOUGHTS:
                if kind != "redacted_thinking":
                    self._set_reasoning(extras, extras.get("reasoning", "") + _thought(fields))
            elif kind in _CALLS:
                self._add_call(extras, fields)
            elif kind in _RESULTS:
                self._add_result(fields, kind)
            elif kind == "tool_reference":
                name = fields.label("tool_name") or fields.label("name") or ""
                parts.append({"type": kind, "text": name})
            else:
                self.has_media = True
                parts.append(media_part(part))
        return parts

    def _add_result(self, fields: Fields, kind: str) -> None:
        result = fields.get(first_key(fields, "content", "response", "result") or "output")
        has_parts = is_list_of_parts(result)
        parts, images = self._parts(result, {}) if has_parts else [text_part(_text(result))], []
        if kind == "tool_result":  # Anthropic's: its images follow as a user's message
            images = list(filter(is_media, parts))
            texts = [p["text"] for p in parts if p["type"] == "text" and not is_media(p)]
            parts = [part for part in parts if part["type"] != "text"]
            parts += [text_part("\n".join(texts))] * any(texts)
        call_id = fields.label(first_key(fields, "tool_use_id", "call_id") or "id")
        self.messages.append(message_of("tool", parts) | {"tool_call_id": call_id or ""})
        if images:
            self.messages.append(message_of("user", images))

    def _add_call(self, extras: Message, call: Fields) -> None:
        arguments = (section(call, "function") if "function" in call else call).get("arguments")
        self.is_cut |= CUT_BY_LITELLM in str(arguments or call.get("input"))
        extras.setdefault("tool_calls", []).append(rebuilt_call(call))

    def _set_reasoning(self, extras: Message, reasoning: str) -> None:
        self.is_cut |= CUT_BY_LITELLM in reasoning
        extras |= dict.fromkeys(("reasoning", "reasoning_content", "thinking"), reasoning)

    def _add_extras(self, fields: Fields, extras: Message) -> None:
        for call in _listed(unpacked(fields, "tool_calls") or fields.get("function_call")):
            self._add_call(extras, Fields(call, "a tool call"))
        if key := first_key(fields, "reasoning", "reasoning_content"):
            self._set_reasoning(extras, _text(fields.get(key)))
        for key in ("name", "tool_call_id"):
            if key in fields:
                extras[key] = fields.label(key)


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


def _listed(content: Any) -> list[Any]:
    if content is None:
        return []
    return content if isinstance(content, list) else [content]


def _kind(fields: Fields) -> str:
    return (fields.label("type") or "").lower()


def _text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return as_json(value) if as_number(value) is None else str(value)


def _thought(fields: Fields) -> str:
    thought = fields.get("thinking") or fields.get("content") or fields.get("summary")
    if isinstance(thought, list) and thought and is_part(thought[0]):
        thought = thought[0].get("text")
    return _text(thought or fields.get("text"))
