import re

import pytest

from kvtune.errors import InputError
from kvtune.models.catalog import load_model
from kvtune.models.checkpoint.families import DESCRIPTION_REMEDY

LLAMA = """
layers = 32
hidden_size = 4096
vocab_size = 128256
parameters = 8e9
attention = { query_heads = 32, kv_heads = 8, head_size = 128 }
"""


@pytest.fixture
def stated(tmp_path):
    def load(text):
        (tmp_path / "mine.toml").write_text(text, "utf-8-sig")
        return load_model(str(tmp_path / "mine.toml"))

    return load


def test_the_keys_that_a_refusal_shows_are_enough(stated):
    model = stated("\n".join(re.findall(r"\w+ = (?:\{.*?\}|\w+)", DESCRIPTION_REMEDY)))
    assert (model.name, model.kv_bytes_per_token()) == ("mine", 131_072)
    assert model.weight_bytes == pytest.approx(16e9, rel=1e-4)


def test_totals_make_experts(stated):
    model = stated(LLAMA.replace("8e9", "120e9") + 'active_parameters = 12e9\nweight_dtype = "fp8"')
    embeddings = 2 * 128_256 * 4096
    assert model.weight_bytes == pytest.approx(120e9 + embeddings, rel=1e-3)
    assert model.active_weights == pytest.approx(12e9 - embeddings, rel=0.01)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LLAMA + "hiden_size = 1", "unknown key 'hiden_size'"),
        (LLAMA.replace("128 }", "128, window = 5 }"), "unknown key 'window'"),
        (LLAMA.replace("kv_heads = 8", "kv_heads = 0"), "kv_heads"),
        (LLAMA.replace("kv_heads = 8", "kv_heads = 5"), "must divide"),
        (LLAMA.replace("parameters = 8e9", ""), "give either parameters"),
        (LLAMA.replace("8e9", "8"), "embeddings alone"),
        (LLAMA + 'kv_groups = [{ kind = "windowed", layers = 32 }]', "give window_tokens"),
        (LLAMA + 'kv_groups = [{ kind = "full", layers = 3 }]', "must be the sum"),
        ("layers 32", "line 1"),
        ("", "missing required field"),
    ],
)
def test_a_wrong_description_is_refused(stated, text, cause):
    with pytest.raises(InputError, match=f"mine.toml: .*{cause}"):
        stated(text)
