"""Chat templates, rendered as the transformers library renders them."""

import json
import re
from dataclasses import replace
from datetime import timedelta
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from kvtune.traces.formats.text.calls import IS_DEVELOPER, PARTS, Chat, Message
from kvtune.traces.formats.text.messages import text_with_calls
from kvtune.traces.formats.text.parts import parts_of, text_part
from kvtune.traces.formats.text.values import as_json
from kvtune.traces.io.dates import EPOCH
from kvtune.traces.io.fields import BadRecordError, show

# `generation` only marks the assistant's text for training.
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")

_MARK = "zqmarkzq"
_END_MARK = f"{_MARK} "  # its space shows whether a template trims the text before it
_QUESTION: Message = {"role": "user", "content": "Hello"}


class ChatTemplate:
    """A model's template. What it would drop or refuse is written into the prompt as text."""

    def __init__(self, source: str, named_tokens: dict[str, str]) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = _to_json
        environment.globals["raise_exception"] = _raise_exception
        source = _GENERATION_TAG.sub(lambda m: m[1] + ("endif" if m[2] else "if 1") + m[3], source)
        self._template = environment.from_string(source)
        self._named_tokens = named_tokens
        self._knows_developer = bool(re.search("[\"']developer[\"']", source))
        self._takes_parts = True  # so that the probe is rendered with its parts
        self._takes_parts = self._loops_over_parts()
        if not self._shows_mark(Chat([{"role": "user", "content": _MARK}])):
            raise TemplateError("it doesn't write out a user's message")
        system = {"role": "system", "content": "Hello"}
        late_system = Chat([system, _QUESTION, system, {"role": "user", "content": _MARK}])
        self._takes_late_system = self._shows_mark(late_system)
        self._lacks = {part for part, probe in _probes().items() if not self._shows_mark(probe)}
        self.filled_in: set[str] = set()  # what it lacks and some prompt had

    def render(self, chat: Chat, time_ns: int) -> str:
        messages, tools, opening = self._with_system_placed(chat.messages), chat.tools, ""
        if tools and self._fills_in("tools"):
            tools, opening = None, as_json(tools) + "\n"
        if any("tool_calls" in m for m in messages) and self._fills_in("tool calls"):
            messages = [{"role": m["role"], "content": text_with_calls(m)} for m in messages]
        for role, part in (("tool", "tool results"), ("system", "system messages")):
            if any(m["role"] == role for m in messages) and self._fills_in(part):
                messages = _as_user(messages, role)
        chat = Chat(messages, tools, chat.template_arguments)
        if chat.template_arguments.get("continue_final_message"):
            return opening + self._render_unfinished(chat, time_ns)
        return opening + self._render(chat, time_ns)

    def _with_system_placed(self, messages: list[Message]) -> list[Message]:
        """vLLM moves system text to the front for a template that can't take it as it was sent."""
        if not any(m["role"] == "system" for m in messages[1:]) or "system messages" in self._lacks:
            return messages
        if not self._knows_developer and any(IS_DEVELOPER in m for m in messages):
            return _with_one_system_message(messages, "\n\n")
        return messages if self._takes_late_system else _with_one_system_message(messages, "")

    def _render_unfinished(self, chat: Chat, time_ns: int) -> str:
        """Stop where the last message's text ends."""
        *earlier, last = chat.messages
        last = last | {"content": last["content"] + _END_MARK}
        if parts := last.pop(PARTS, None):
            last[PARTS] = [*parts[:-1], text_part(parts[-1]["text"] + _END_MARK)]
        text = self._render(replace(chat, messages=[*earlier, last]), time_ns)
        before, found, after = text.rpartition(_MARK)
        if not found:
            raise BadRecordError("the chat template leaves out the message that is to be continued")
        return before if after.startswith(" ") else before.rstrip()

    def _loops_over_parts(self) -> bool:
        probe = {"role": "user", "content": "", PARTS: [text_part(_MARK)] * 2}
        try:
            text = self._render(Chat([probe]), 0)
        except BadRecordError:
            return False
        return text.count(_MARK) > 1 and not re.search(f"text[\"']: *[\"']{_MARK}", text)

    def _shown(self, message: Message) -> Message:
        shown = {key: value for key, value in message.items() if key not in (PARTS, IS_DEVELOPER)}
        if self._takes_parts:
            shown["content"] = parts_of(message)
        if self._knows_developer and IS_DEVELOPER in message:
            shown["role"] = "developer"
        return shown

    def _fills_in(self, part: str) -> bool:
        if part in self._lacks:
            self.filled_in.add(part)
        return part in self._lacks

    def _shows_mark(self, probe: Chat) -> bool:
        try:
            return _MARK in self._render(probe, 0)
        except BadRecordError:
            return False

    def _render(self, chat: Chat, time_ns: int) -> str:
        variables = {
            **self._named_tokens,
            "add_generation_prompt": True,
            "documents": None,
            **chat.template_arguments,
            "messages": list(map(self._shown, chat.messages)),
            "tools": chat.tools,
            # The date that the server would have written, not today's.
            "strftime_now": (EPOCH + timedelta(microseconds=time_ns // 1000)).strftime,
        }
        try:
            return self._template.render(variables)
        except Exception as error:  # a template is a program, and can raise anything
            raise BadRecordError(
                f"the chat template fails on these messages ({show(str(error))})",
                "Give the --tokenizer of the model that served them",
            ) from None


def _probes() -> dict[str, Chat]:
    def tool(name: str) -> dict[str, Any]:
        parameters = {"type": "object", "properties": {}, "required": []}
        function = {"name": name, "description": "A tool", "parameters": parameters}
        return {"type": "function", "function": function}

    def use(name: str, result: str) -> list[Message]:
        call = {"id": "call00001", "type": "function", "function": {"name": name, "arguments": {}}}
        return [
            _QUESTION,
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "content": result, "tool_call_id": call["id"]},
        ]

    return {
        "tools": Chat([_QUESTION], [tool(_MARK)]),
        "tool calls": Chat(use(_MARK, "Done"), [tool("look")]),
        "tool results": Chat(use("look", _MARK), [tool("look")]),
        "system messages": Chat([{"role": "system", "content": _MARK}, _QUESTION]),
    }


def _with_one_system_message(messages: list[Message], separator: str) -> list[Message]:
    texts = [m["content"] for m in messages if m["role"] == "system" and m["content"]]
    others = [m for m in messages if m["role"] != "system"]
    return [{"role": "system", "content": separator.join(texts)}, *others]


def _as_user(messages: list[Message], role: str) -> list[Message]:
    """Give a role's messages to the user, joined so that the roles still alternate."""
    result: list[Message] = []
    for message in messages:
        if message["role"] not in (role, "user"):
            result.append(message)
        elif result and result[-1]["role"] == "user":
            result[-1]["content"] += "\n\n" + message["content"]
        else:
            result.append({"role": "user", "content": message["content"]})
    return result


def _to_json(value: Any, ensure_ascii: bool = False, **layout: Any) -> str:
    """Unlike Jinja's filter, keep the order of keys and leave HTML alone."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)
