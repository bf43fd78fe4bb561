"""Invented requests to the three chat APIs, and templates that show all that they are given."""

_FRAME = (
    "{% if tools %}<|turn|>tools {{ tools | tojson }}{% endif %}"
    "{% if documents %}<|turn|>documents {{ documents | tojson }}{% endif %}"
    "{% for m in messages %}CHECK<|turn|>{{ m.role }} {{ m.name }} {{ m.tool_call_id }}\n"
    "{% if m.reasoning_content %}({{ m.reasoning_content }}|{{ m.reasoning }}){% endif %}CONTENT"
    "{% for c in m.tool_calls %}{{ c.id }}{{ c.function.name }}{{ c.function.arguments | tojson }}"
    "{% endfor %}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>{{ reasoning_effort }} {{ enable_thinking }}{% endif %}"
)
_PARTS = (
    "{% if m.content is string %}={{ m.content }}{% else %}{% for p in m.content %}"
    "{{ '<image>' if p.type == 'image' else p.text ~ p.name }};{% endfor %}{% endif %}"
)
_SYSTEM_FIRST = (
    "{% if m.role == 'system' and not loop.first %}{{ raise_exception('late') }}{% endif %}"
)
_DEVELOPER = "{% if m.role == 'developer' %}!{% endif %}"
TEMPLATES = {
    name: _FRAME.replace("CHECK", check).replace("CONTENT", content)
    for name, check, content in [
        ("text", "", "{{ m.content }}"),
        ("parts", _DEVELOPER, _PARTS),
        ("system first", _SYSTEM_FIRST, "{{ m.content | trim }}"),
    ]
}

_PNG = "bm90IGRlY29kZWQ="
_URL = f"data:image/png;base64,{_PNG}"
_IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": _PNG}}
_HEADER = "x-anthropic-billing-header: cch=0a1b2;"
_SCHEMA = {"properties": {"to": {"maximum": 1.5}, "at": {"description": "<é>"}}}


def _text(text, kind="text", **others):
    return {"type": kind, "text": text, **others}


def _said(role, content, **others):
    return {"role": role, "content": content, **others}


def _call(number, arguments):
    function = {"arguments": arguments, "name": "depth"}
    return {"id": f"c{number}", "type": "function", "function": function}


def _thinking(text):
    return {"type": "thinking", "thinking": text, "signature": "s"}


def _result(number, content):
    return {"type": "tool_result", "tool_use_id": f"c{number}", "content": content}


def _chat(*messages, **others):
    return "chat", {"messages": list(messages), **others}


def _messages(*messages, **others):
    return "messages", {"model": "m", "max_tokens": 9, "messages": list(messages), **others}


def _responses(*items, **others):
    return "responses", {"input": list(items), **others}


_ASK = _said("user", "How deep?")
REQUESTS = {
    "chat tools": _chat(
        _ASK,
        _said("assistant", None, tool_calls=[_call(1, '{"b":1.50,"a":2}'), _call(2, "{cut")]),
        _said("tool", [_text("nine"), _text("feet")], tool_call_id="c1"),
        _said("tool", "", tool_call_id="c2"),
        tools=[
            {"function": {"parameters": _SCHEMA, "x": 1, "name": "depth"}, "type": "function"},
            {"defer_loading": True, "function": {"strict": True, "name": "b", "description": "B"}},
        ],
        tool_choice="none",
    ),
    "chat system blocks": _chat(
        _said("system", [_text(_HEADER), _text(f"{_HEADER}\nBe"), _text("brief.")]),
        _said("user", [_text(_HEADER), _text(""), _text("Why?")], name="ann"),
    ),
    "chat system text": _chat(_said("system", f"{_HEADER}\nBe brief."), _ASK),
    "chat developer": _chat(_said("system", "Be brief."), _ASK, _said("developer", "Rhyme."), _ASK),
    "chat reasoning": _chat(
        _ASK,
        _said("assistant", "Nine.", reasoning_content="old name"),
        _ASK,
        _said("assistant", "Ten.", reasoning="wins", reasoning_content="loses"),
        _ASK,
        _said("assistant", None, refusal="No."),
        _ASK,
        reasoning_effort="low",
        chat_template_kwargs={"reasoning_effort": "high"},
    ),
    "chat documents": _chat(
        _ASK, documents=[{"text": "Nine."}], chat_template_kwargs={"enable_thinking": False}
    ),
    "chat continued": _chat(
        _ASK, _said("assistant", "It is "), continue_final_message=True, add_generation_prompt=False
    ),
    "chat image": _chat(
        _said("user", [_text("See"), {"type": "image_url", "image_url": {"url": _URL}}, _text("?")])
    ),
    "messages system blocks": _messages(
        _ASK,
        system=[_text(f"{_HEADER}\ngone"), _text("Be"), _text("brief.", cache_control={})],
        thinking={"type": "disabled"},
    ),
    "messages late system": _messages(
        _ASK, _said("system", [_text("Now"), _text("rhyme.")]), _ASK, system=f"{_HEADER}\nBe brief."
    ),
    "messages tools": _messages(
        _ASK,
        _said(
            "assistant",
            [
                *(_thinking("one"), {"type": "redacted_thinking", "data": "x"}, _thinking("two")),
                _text("Looking."),
                {"type": "tool_use", "id": "c1", "name": "depth", "input": {"b": 1.5, "a": 2}},
            ],
        ),
        _said("user", [_result(1, [_text("nine"), _text("feet")]), _text("And"), _text("now?")]),
        _said("user", [_result(2, [_text("see"), {"type": "tool_reference", "tool_name": "b"}])]),
        tools=[{"input_schema": _SCHEMA, "cache_control": {}, "name": "depth"}],
        tool_choice={"type": "none"},
        output_config={"effort": "high"},
    ),
    "messages images": _messages(
        _said("user", [_text("See"), _IMAGE]),
        _said("assistant", [{"type": "tool_use", "id": "c1", "name": "depth", "input": {}}]),
        _said("user", [_result(1, [_IMAGE, _text("nine")])]),
    ),
    "responses": _responses(
        _said("user", [_text("How", "input_text"), _text("deep?", "input_text")]),
        {"type": "reasoning", "id": "r", "summary": [], "content": [_text("hm", "reasoning_text")]},
        _said("assistant", "Looking."),
        {"type": "function_call", "call_id": "c1", "name": "depth", "arguments": '{"b": 1.5}'},
        {"type": "custom_tool_call", "call_id": "c2", "name": "patch", "input": "+ a"},
        {"type": "function_call_output", "call_id": "c1", "output": "nine"},
        {"type": "custom_tool_call_output", "call_id": "c2", "output": "done"},
        {"type": "reasoning", "id": "s", "summary": [_text("so", "summary_text")]},
        _said("assistant", "Nine."),
        _said("assistant", "Feet."),
        _said("developer", "Rhyme."),
        _said("user", [{"type": "input_image", "image_url": _URL, "detail": "auto"}]),
        instructions="Be brief.",
        tools=[{"parameters": _SCHEMA, "type": "function", "name": "depth"}],
        tool_choice="none",
        reasoning={"effort": "low"},
    ),
}
