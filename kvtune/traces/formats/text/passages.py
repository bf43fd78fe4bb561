"""A prompt as the passages by which `explain` names a place in it."""

import re

from kvtune.traces.formats.text.calls import Chat, Message, Prompt
from kvtune.traces.formats.text.messages import text_with_calls
from kvtune.traces.formats.text.values import as_json
from kvtune.traces.texts import TOOL, Passage

_INLINE_REASONING = re.compile(r"\s*<(think(?:ing)?)>.*?</\1>\s*", re.DOTALL)


def passages_of(prompt: Prompt) -> list[Passage]:
    if not isinstance(prompt, Chat):
        return [Passage("prompt", "", prompt)] if isinstance(prompt, str) else []
    tools = [Passage(TOOL, _name_of(tool), as_json(tool)) for tool in prompt.tools or ()]
    return tools + [_passage(message) for message in prompt.messages]


def _name_of(tool: object) -> str:
    function = tool.get("function", tool) if isinstance(tool, dict) else None
    return str(function.get("name", "")) if isinstance(function, dict) else ""


def _passage(message: Message) -> Passage:
    text, reasoning = text_with_calls(message), message.get("reasoning_content", "")
    if inline := _INLINE_REASONING.match(text):
        text, reasoning = text[inline.end() :], reasoning + inline[0]
    return Passage(message["role"], "", text, reasoning)
