import json
import subprocess
import sys
from pathlib import Path

import pytest

from kvtune.errors import InputError, MissingResourceError
from kvtune.traces.formats.text.calls import Chat
from kvtune.traces.formats.text.prompts import ModelTokenizer
from kvtune.traces.formats.text.template import ChatTemplate
from kvtune.traces.formats.text.tokenizer_files import find_tokenizer
from tests.traces.formats.text.samples import (
    TOOL,
    chat_row,
    save_tokenizer,
    tokenizer_spec,
    turns,
    whole_text_encoder,
)
from tests.traces.samples import prompts, warnings

BARE = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"
TOOL_JSON = (
    '[{"type": "function", "function": {"name": "depth", "description": null, '
    '"parameters": {"type": "object", "minimum": 0.5}}}]'
)
CALL = {"id": "1", "type": "function", "function": {"name": "depth", "arguments": '{"at":1.50}'}}
TOOL_USE = [
    {"role": "user", "content": [{"type": "text", "text": "how"}, {"type": "text", "text": "low"}]},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "1", "content": "nine"},
]
ANTHROPIC_TOOL_USE = [
    {"role": "user", "content": "how\nlow"},
    {"role": "assistant", "content": [{"type": "tool_use", "name": "depth", "input": {"at": 1.5}}]},
    {"role": "user", "content": [{"type": "tool_result", "content": "nine"}]},
]
RESPONSES_TOOL_USE = [
    {"role": "user", "content": [{"type": "input_text", "text": "how\nlow"}]},
    {"type": "function_call", "call_id": "1", "name": "depth", "arguments": '{"at": 1.5}'},
    {"type": "function_call_output", "call_id": "1", "output": "nine"},
]


def render(source, messages, time_ns=0, **chat):
    return ChatTemplate(source, {}).render(Chat(messages, **chat), time_ns)


@pytest.mark.parametrize(
    "body",
    [
        {"messages": TOOL_USE, "tools": [TOOL]},
        {
            "messages": ANTHROPIC_TOOL_USE,
            "tools": [{"name": "depth", "input_schema": TOOL["function"]["parameters"]}],
        },
        {"input": RESPONSES_TOOL_USE, "tools": [{"type": "function", **TOOL["function"]}]},
    ],
    ids=["chat", "messages", "responses"],
)
def test_each_api_gives_the_tokens_of_the_rendered_text(load, tiny, body):
    expected = whole_text_encoder(tokenizer_spec())(
        f"<s><|turn|>tools\n{TOOL_JSON}<|end|><|turn|>user\nhow\nlow<|end|>"
        '<|turn|>assistant\ndepth{"at": 1.5}<|end|><|turn|>tool\nnine<|end|><|turn|>assistant\n'
    )
    trace = load([body, {"prompt_token_ids": expected}], tokenizer=tiny, block_tokens=1)
    assert prompts(trace) == [list(range(len(expected)))] * 2
    assert not {"template_filled_in", "option_without_effect"} & set(warnings(trace))


def test_a_bare_prompt_gets_its_start_token_and_no_template(load, tiny):
    expected = [0, *whole_text_encoder(tokenizer_spec())("the mill")]
    trace = load([{"prompt": "the mill"}, {"prompt": expected}], tokenizer=tiny, block_tokens=1)
    assert prompts(trace) == [list(range(len(expected)))] * 2


def test_what_a_template_drops_still_enters_the_prefix(load, tmp_path):
    expected = whole_text_encoder(tokenizer_spec())(
        f'{TOOL_JSON}\n[user]how\nlow[assistant]{{"name": "depth", "arguments": {{"at": 1.5}}}}'
        "[tool]nine"
    )
    rows = [{"messages": TOOL_USE, "tools": [TOOL]}, {"prompt_token_ids": expected}]
    trace = load(rows, tokenizer=save_tokenizer(tmp_path / "t", BARE), block_tokens=1)
    assert prompts(trace) == [list(range(len(expected)))] * 2
    assert "leaves out tool calls, tools." in warnings(trace)["template_filled_in"]


def test_roles_that_a_template_refuses_go_to_the_user():
    strict = (
        "{% for m in messages if m.role in ('system', 'tool') %}{{ raise_exception('no') }}"
        "{% endfor %}" + BARE
    )
    messages = [{"role": "system", "content": "s"}, *turns("q", "a")]
    messages += [{"role": "tool", "content": "1"}, {"role": "tool", "content": "2"}]
    assert render(strict, messages) == "[user]s\n\nq[assistant]a[user]1\n\n2"


def test_a_template_that_takes_only_parts():
    source = "{% for m in messages %}{% for p in m.content %}{{ p.text }}{% endfor %}{% endfor %}"
    assert render(source, turns("mill", "sea")) == "millsea"


def test_what_templates_expect_of_their_environment():
    source = (
        "  {% for m in messages %}\n{% generation %}{{ m | tojson }}{% endgeneration %}\n"
        "{% break %}{% endfor %}{{ strftime_now('%d %b %Y') }}{{ thinking }}"
    )
    day_ns = 86_400 * 10**9
    text = render(source, turns("<é>", "b"), day_ns, template_arguments={"thinking": False})
    assert text == '{"role": "user", "content": "<é>"}02 Jan 1970False'


def test_a_template_that_fails_on_a_row_names_it(load, tmp_path):
    source = "{% if messages | length > 2 %}{{ raise_exception('too long') }}{% endif %}" + BARE
    rows = [chat_row(turns("q")), chat_row(turns("q", "a", "q"))]
    with pytest.raises(InputError, match=r"line 2: the chat template fails.*too long.*--tokenizer"):
        load(rows, tokenizer=save_tokenizer(tmp_path / "t", source))


def test_where_a_template_is_found(tmp_path):
    named = [{"name": "default", "template": "a"}, {"name": "tool_use", "template": "b"}]
    folder = Path(save_tokenizer(tmp_path / "t", named))
    assert find_tokenizer(str(folder)).templates == {"default": "a", "tool_use": "b"}
    (folder / "chat_template.jinja").write_text("c", "utf-8-sig")
    assert find_tokenizer(str(folder / "tokenizer.json")).templates == {"default": "c"}


def test_a_tokenizer_without_a_template_is_reported(load, tmp_path):
    trace = load([chat_row(turns("q"))], tokenizer=save_tokenizer(tmp_path / "t", None))
    expected = whole_text_encoder(tokenizer_spec())("<s><|user|>\nq\n<|assistant|>\n")
    assert "no_chat_template" in warnings(trace)
    assert trace.input_tokens.tolist() == [len(expected) + 1]  # a text's start gets a space


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("tokenizer.json", "", "is not a JSON object"),
        ("tokenizer.json", "{}", "is not a tokenizer"),
        ("tokenizer.json", '{"model": {"type": "?"}}', "can't be loaded"),
        ("tokenizer.json", "version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ("chat_template.jinja", "{% for %}", "template can't be used"),
        ("chat_template.jinja", "always the same", "doesn't write out"),
        ("chat_template.jinja", "{{ messages.pop() }}", "doesn't write out"),
    ],
)
def test_broken_tokenizers(tmp_path, file, content, cause):
    folder = save_tokenizer(tmp_path / "t")
    Path(folder, file).write_text(content)
    with pytest.raises(InputError, match=f"--tokenizer .*{cause}"):
        ModelTokenizer(folder)


@pytest.mark.parametrize("given", ["", "qwen", "a/b/c", "models/tokenizer.json"])
def test_a_missing_path_is_not_taken_for_an_id(given):
    with pytest.raises(InputError, match="no such file or folder"):
        ModelTokenizer(given)


def test_a_real_tokenizer_by_its_id(load):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        whole = whole_text_encoder(find_tokenizer(name).spec)
    except MissingResourceError as error:
        pytest.skip(str(error))
    question = "Is the Oder 854 km long?\n\n  Or isn't it? 河 " * 300
    expected = whole(
        f"{TOOL_JSON}\n<|im_start|>system\nBe brief.<|im_end|>\n"
        f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
    )
    messages = [{"role": "system", "content": "Be brief."}, *turns(question)]
    rows = [{"messages": messages, "tools": [TOOL]}, {"prompt_token_ids": expected}]
    trace = load(rows, tokenizer=name, block_tokens=1)
    assert prompts(trace) == [list(range(len(expected)))] * 2
    assert "leaves out tools." in warnings(trace)["template_filled_in"]


def test_token_ids_and_detection_need_no_text_library(tmp_path):
    path = tmp_path / "ids.jsonl"
    path.write_text(json.dumps({"prompt_token_ids": list(range(16))}))
    script = (
        "import sys; from kvtune.traces.load import load_trace; load_trace(sys.argv[1:]);"
        "print({'tokenizers', 'jinja2', 'huggingface_hub'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True) == "set()\n"
