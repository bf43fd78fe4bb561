"""Invented logs, and a tiny tokenizer that is trained on their words."""

import json
import re
from collections import Counter
from itertools import pairwise

from tokenizers import Tokenizer

WORDS = re.findall(r"\w+", "the river runs past a mill and under nine old bridges to the sea")
SPECIAL = ("<s>", "<|turn|>", "<|end|>")
TEMPLATE = (
    "{{ bos_token }}{% if tools %}<|turn|>tools\n{{ tools | tojson }}<|end|>{% endif %}"
    "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}"
    "{% for c in m.tool_calls %}{{ c.function.name }}{{ c.function.arguments | tojson }}"
    "{% endfor %}<|end|>{% endfor %}{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)
TOOL = {
    "type": "function",
    "function": {"name": "depth", "parameters": {"type": "object", "minimum": 0.5}},
}
EPOCH_S = 1_780_000_000


def tokenizer_spec(prepend="first", split=True, **token_flags):
    """Train a BPE with SentencePiece's spaces, whose ids depend on where a text starts."""
    corpus = ["▁" + word for word in WORDS] if split else ["▁" + "▁".join(WORDS * 2)]
    texts, merges = [list(text) for text in corpus], []
    for _ in range(30):
        pairs = Counter(pair for text in texts for pair in pairwise(text))
        left, right = max(pairs, key=pairs.get)
        merges.append([left, right])
        joined = (f" {' '.join(text)} " for text in texts)
        texts = [text.replace(f" {left} {right} ", f" {left}{right} ").split() for text in joined]
    pieces = [*SPECIAL, "<unk>", "▁", "\n", *map(chr, range(33, 127)), *map("".join, merges)]
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    start, text = {"SpecialToken": {"id": "<s>", "type_id": 0}}, {"id": "A", "type_id": 0}
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": n, "content": token, "special": True, **flags, **token_flags}
            for n, token in enumerate(SPECIAL)
        ],
        "pre_tokenizer": {
            "type": "Metaspace",
            "replacement": "▁",
            "prepend_scheme": prepend,
            "split": split,
        },
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [start, {"Sequence": text}],
            "pair": [start, {"Sequence": text}, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}},
        },
        "model": {
            "type": "BPE",
            "unk_token": "<unk>",
            "vocab": {piece: n for n, piece in enumerate(dict.fromkeys(pieces))},
            "merges": merges,
        },
    }


def save_tokenizer(folder, template=TEMPLATE):
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer_spec()))
    config = {"bos_token": {"content": "<s>"}, "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return str(folder)


def whole_text_encoder(spec):
    """The reference: the library alone, on a whole text."""
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    return lambda text, framed=False: tokenizer.encode(text, add_special_tokens=framed).ids


def turns(*texts):
    roles = ("user", "assistant")
    return [{"role": roles[n % 2], "content": text} for n, text in enumerate(texts)]


def chat_row(messages, second=0, **changes):
    usage = {"completion_tokens": 7}
    return {"timestamp": EPOCH_S + second, "messages": messages, "usage": usage, **changes}


def payload(messages, second=0, **changes):
    return {
        "call_type": "acompletion",
        "status": "success",
        "startTime": EPOCH_S + second,
        "endTime": EPOCH_S + second + 1.5,
        "model": "m",
        "completion_tokens": 7,
        "cache_hit": False,
        "messages": messages,
        "model_parameters": {},
        **changes,
    }


def span(messages, second=0, attributes=(), **changes):
    parts = [
        {"role": m["role"], "parts": [{"type": "text", "content": m["content"]}]} for m in messages
    ]
    return {
        "trace_id": "t",
        "span_id": f"s{second}",
        "start_time": (EPOCH_S + second) * 10**9,
        "end_time": (EPOCH_S + second + 2) * 10**9,
        "attributes": {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": "m",
            "gen_ai.usage.output_tokens": 7,
            "gen_ai.input.messages": json.dumps(parts),
            **dict(attributes),
        },
        **changes,
    }


def otlp(*spans):
    def typed(value):
        if isinstance(value, list):
            return {"arrayValue": {"values": [typed(item) for item in value]}}
        return {"intValue" if isinstance(value, int) else "stringValue": str(value)}

    converted = [
        {
            "traceId": flat["trace_id"],
            "spanId": flat["span_id"],
            "startTimeUnixNano": str(flat["start_time"]),
            "endTimeUnixNano": str(flat["end_time"]),
            "attributes": [{"key": k, "value": typed(v)} for k, v in flat["attributes"].items()],
        }
        for flat in spans
    ]
    return {"resourceSpans": [{"scopeSpans": [{"spans": converted}]}]}


def sharegpt(*texts, **changes):
    entries = [{"from": ("human", "gpt")[n % 2], "value": text} for n, text in enumerate(texts)]
    return {"id": "c", "conversations": entries, **changes}
