"""Chat templates, rendered as the transformers library renders them."""

import json
import re
from datetime import timedelta
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from kvtune.traces.formats.text.calls import Chat, Message
from kvtune.traces.formats.text.messages import text_with_calls
from kvtune.traces.formats.text.values import as_json
from kvtune.traces.io.fields import BadRecordError, show
from kvtune.traces.io.times import EPOCH

# `generation` only marks the assistant's text for training.
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")

_MARK = "zqmarkzq"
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
        question = Chat([{"role": "user", "content": _MARK}])
        self._takes_parts = False
        self._takes_parts = not self._shows_mark(question)  # as some vision models' templates do
        if not self._shows_mark(question):
            raise TemplateError("it doesn't write out a user's message")
        self._lacks = {part for part, probe in _probes().items() if not self._shows_mark(probe)}
        self.filled_in: set[str] = set()  # what it lacks and some prompt had

    def render(self, chat: Chat, time_ns: int) -> str:
        messages, tools, opening = chat.messages, chat.tools, ""
        if tools and self._fills_in("tools"):
            tools, opening = None, as_json(tools) + "\n"
        if any("tool_calls" in m for m in messages) and self._fills_in("tool calls"):
            messages = [{"role": m["role"], "content": text_with_calls(m)} for m in messages]
        for role, part in (("tool", "tool results"), ("system", "system messages")):
            if any(m["role"] == role for m in messages) and self._fills_in(part):
                messages = _as_user(messages, role)
        return opening + self._render(Chat(messages, tools, chat.template_arguments), time_ns)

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
        messages = chat.messages
        if self._takes_parts:
            messages = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in messages]
        variables = {
            **self._named_tokens,
            "add_generation_prompt": True,
            "documents": None,
            **chat.template_arguments,
            "messages": messages,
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


def plain_rendering(chat: Chat) -> str:
    """Stand in for a template: the tools, then each message after its role."""
    opening = as_json(chat.tools) + "\n" if chat.tools else ""
    turns = "".join(f"<|{m['role']}|>\n{text_with_calls(m)}\n" for m in chat.messages)
    return f"{opening}{turns}<|assistant|>\n"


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
