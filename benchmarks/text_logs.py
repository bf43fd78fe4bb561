"""Time one long synthetic conversation, with and without the cache of tokenized pieces."""

import argparse
import json
import random
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import numpy as np
import tokenizers

from kvtune.traces.formats.text.calls import Chat, Message, Tokens
from kvtune.traces.formats.text.encoder import Encoder
from kvtune.traces.formats.text.template import ChatTemplate
from kvtune.traces.formats.text.tokenizer_files import find_tokenizer
from kvtune.traces.load import load_trace
from kvtune.traces.options import ReadOptions

TURNS = 200
WORDS_PER_MESSAGE = 150
REPEATS = 3


def conversation() -> list[Message]:
    rng = random.Random(0)
    words = ["".join(rng.choices(ascii_lowercase, k=rng.randint(2, 6))) for _ in range(5000)]
    return [
        {"role": role, "content": " ".join(rng.choices(words, k=WORDS_PER_MESSAGE))}
        for role in ("user", "assistant") * TURNS
    ]


def cpu_s(work: Callable[..., object], *arguments: object) -> float:
    start_s = time.process_time()
    work(*arguments)
    return time.process_time() - start_s


def encode_all(encode: Callable[[str], Tokens], texts: list[str]) -> None:
    for text in texts:
        encode(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    name = parser.parse_args().tokenizer
    files, messages = find_tokenizer(name), conversation()
    source = files.templates["default"]
    template = ChatTemplate(source, files.named_tokens)
    histories = [messages[:end] for end in range(1, len(messages), 2)]
    texts = [template.render(Chat(history), 0) for history in histories]
    library: Any = tokenizers.Tokenizer.from_str(json.dumps(files.spec))
    compiled = library.compile() if hasattr(library, "compile") else library

    def whole(text: str) -> Tokens:
        return np.array(compiled.encode(text, add_special_tokens=False).ids, np.uint32)

    cached = Encoder(files.spec, source)
    if not all(np.array_equal(cached.encode(text), whole(text)) for text in texts):
        raise SystemExit("the pieces and the whole prompts gave different ids")
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "chat.jsonl")
        log.write_text("".join(json.dumps({"messages": history}) + "\n" for history in histories))
        read = partial(load_trace, [log], ReadOptions(tokenizer=name))
        tokens = int(read().input_tokens.sum())
        print(f"tokenizers {tokenizers.__version__}: {tokens:,} tokens, {log.stat().st_size:,} B")
        runs: dict[str, Callable[[], float]] = {
            "whole prompts": lambda: cpu_s(encode_all, whole, texts),
            "cached pieces": lambda: cpu_s(encode_all, Encoder(files.spec, source).encode, texts),
            "reading the log": lambda: cpu_s(read),
        }
        for label, run in runs.items():
            print(f"{label}: {min(run() for _ in range(REPEATS)):.2f} s of CPU")


if __name__ == "__main__":
    main()
