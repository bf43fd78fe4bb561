import random

import numpy as np
import pytest

from kvtune.traces.formats.text.blocks import block_hashes
from kvtune.traces.formats.text.encoder import Encoder
from tests.traces.formats.text.samples import (
    SPECIAL,
    TEMPLATE,
    WORDS,
    tokenizer_spec,
    whole_text_encoder,
)

MARKUP = "".join(SPECIAL)


def prose(rng, words):
    return " ".join(rng.choices(WORDS, k=words))


@pytest.mark.parametrize(
    "kind",
    [
        {},
        {"prepend": "always"},
        {"split": False},
        {"lstrip": True},
        {"rstrip": True},
        {"single_word": True},
        {"normalized": True},
    ],
    ids=str,
)
def test_pieces_give_the_ids_of_the_whole_text(kind):
    spec = tokenizer_spec(**kind)
    encoder, whole = Encoder(spec, MARKUP), whole_text_encoder(spec)
    rng = random.Random(1)
    atoms = [*SPECIAL, *SPECIAL, " ", "  ", "\n", "<|", "é", "mill", " the"]
    texts = ["".join(rng.choices(atoms, k=rng.randrange(12))) for _ in range(300)]
    texts += [f"<s>{prose(rng, 9000)}<|end|> {prose(rng, 2000)}" for _ in range(3)]
    for text in texts:
        assert encoder.encode(text).tolist() == whole(text)
        assert encoder.encode(text, framed=True).tolist() == whole(text, framed=True)


def test_a_token_inside_another_is_not_cut_at():
    spec = tokenizer_spec()
    longer = {"id": len(spec["model"]["vocab"]), "content": "!<|end|>"}
    spec["added_tokens"].append(spec["added_tokens"][0] | longer)
    assert Encoder(spec, MARKUP).encode("<s>!<|end|>").tolist() == [0, longer["id"]]


@pytest.mark.parametrize("separator", ["<|turn|>", " "], ids=["chat", "flat text"])
def test_a_history_is_not_tokenized_again(separator):
    encoder, rng, text = Encoder(tokenizer_spec(), TEMPLATE), random.Random(2), ""
    for _ in range(40):
        text += separator + prose(rng, 1000)
        encoder.encode(text)
    assert encoder.tokenized_characters < 2 * len(text)  # without the cache, 20 times


def test_the_cache_drops_the_pieces_used_longest_ago():
    encoder = Encoder(tokenizer_spec(), MARKUP, cache_bytes=2000)
    first, second, third = (letter * 100 for letter in "xyz")  # about 860 bytes each
    for text in (first, second, first, third, first):
        encoder.encode(text)
    assert encoder.tokenized_characters == 300
    encoder.encode(second)
    assert encoder.tokenized_characters == 400


def test_truncation_saved_with_a_tokenizer_is_ignored():
    truncation = {"max_length": 4, "stride": 0, "strategy": "LongestFirst", "direction": "Right"}
    assert Encoder(tokenizer_spec() | {"truncation": truncation}, "").count("<s>" * 9) == 9


def test_blocks_hash_alike_only_if_they_are_alike():
    blocks = np.random.default_rng(3).integers(0, 3, (50_000, 8), np.uint32)
    hashes = np.frombuffer(block_hashes(blocks.ravel(), 8), np.uint64).tolist()
    contents = [block.tobytes() for block in blocks]
    assert len(set(hashes)) == len(set(contents)) == len(set(zip(hashes, contents, strict=True)))
