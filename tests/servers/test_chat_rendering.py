"""kvtune's tokens for a logged request, beside those of vLLM's own request models and renderer."""

import json
import re
import subprocess
from itertools import product

from tokenizers import Tokenizer

from kvtune.traces.formats.text.bodies import prompts_of
from kvtune.traces.formats.text.prompts import ModelTokenizer
from kvtune.traces.io.fields import Fields
from tests.support.chat_requests import REQUESTS, TEMPLATES
from tests.support.servers import PYTHON, vllm_environment, write_model

SPECIAL = ["<unk>", "<image>", "<|turn|>", "<|end|>"]
PIECES = [*SPECIAL, "\n", "é", *map(chr, range(32, 127))]


def write_character_model(folder):
    """No weights, and a token for each character."""
    write_model(folder, "llama-3.1-8b")
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    spec = {
        "version": "1.0",
        "added_tokens": [
            {"id": n, "content": token, "special": True, **flags} for n, token in enumerate(SPECIAL)
        ],
        "model": {"type": "BPE", "vocab": {p: n for n, p in enumerate(PIECES)}, "merges": []},
    }
    (folder / "tokenizer.json").write_text(Tokenizer.from_str(json.dumps(spec)).to_str())
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|end|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def spelled(ids):
    return "".join(PIECES[token] for token in ids)


def test_requests_give_the_tokens_that_vllm_gives(tmp_path):
    write_character_model(tmp_path)
    names = list(product(TEMPLATES, REQUESTS))
    cases, answers = tmp_path / "cases", tmp_path / "answers"
    cases.write_text(json.dumps([(TEMPLATES[t], *REQUESTS[r]) for t, r in names]))
    done = subprocess.run(
        [PYTHON, "-m", "render_chats", tmp_path, cases, answers],
        env=vllm_environment(tmp_path, 0, {}),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    served = dict(zip(names, map(spelled, json.loads(answers.read_text())), strict=True))

    read = {}
    for template, source in TEMPLATES.items():
        (tmp_path / "chat_template.jinja").write_text(source)
        tokenizer = ModelTokenizer(str(tmp_path))
        for request, (_, body) in REQUESTS.items():
            (prompt,) = prompts_of(Fields(body, request))
            text = spelled(tokenizer.encode(prompt, 0).tolist())
            # A digest stands where the image's placeholder is.
            read[template, request] = re.sub(r"\[[0-9a-f]{16}\]", "<image>", text)
    assert [(name, read[name], served[name]) for name in names if read[name] != served[name]] == []
