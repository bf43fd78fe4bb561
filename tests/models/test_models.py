import json
import subprocess
import sys
from unittest.mock import Mock

import pytest
from huggingface_hub import errors

from kvtune.errors import InputError, MissingResourceError
from kvtune.models.catalog import load_model

CONFIG = json.dumps(
    {
        "model_type": "llama",
        "num_hidden_layers": 3,
        "hidden_size": 40,
        "num_attention_heads": 4,
        "intermediate_size": 80,
        "vocab_size": 100,
    }
)
KV_BYTES = 3 * 40 * 2 * 2


@pytest.fixture
def download(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    mock = Mock()
    monkeypatch.setattr("huggingface_hub.hf_hub_download", mock)
    return mock


def test_presets_ignore_case():
    assert load_model("Llama-3.1-8B").name == "llama-3.1-8b"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_read_however_they_were_saved(tmp_path, encoding):
    path = tmp_path / "tiny.json"
    path.write_text(CONFIG + "\r\n", encoding)
    model = load_model(str(path))
    assert (model.name, model.kv_bytes_per_token()) == ("tiny", KV_BYTES)


@pytest.mark.parametrize("given", ["models/tiny", "models/tiny/config.json"])
def test_a_folder_names_its_model(tmp_path, download, given):
    (tmp_path / "models/tiny").mkdir(parents=True)
    (tmp_path / "models/tiny/config.json").write_text(CONFIG)
    assert load_model(given).name == "tiny"
    download.assert_not_called()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", ":1: is not JSON"),
        (b'{\n"a": }', ":2: is not JSON"),
        (b"[]", ": is not a JSON object"),
        (b"\x80\x81 binary", ": is not JSON text"),
    ],
)
def test_a_broken_file(tmp_path, content, cause):
    (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(InputError, match=f"bad.json{cause}"):
        load_model(str(tmp_path / "bad.json"))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("llama-3.1-8", r"Did you mean 'llama-3.1-8b'.*qwen3-32b"),
        ("", "unknown model"),
        ("x" * 300, "unknown model"),
        ("models/config.json", "can't be read: No such file"),
        (".", "config.json: can't be read"),
        ("./tiny", "no such file or folder"),
        ("a/b/c", "no such file or folder"),
    ],
)
def test_typos_and_missing_paths_are_not_sent_to_the_hub(download, given, cause):
    with pytest.raises(InputError, match=cause):
        load_model(given)
    download.assert_not_called()


def test_an_id_is_fetched(tmp_path, download):
    download.side_effect = [str(tmp_path / "cached"), http_error(errors.RemoteEntryNotFoundError)]
    (tmp_path / "cached").write_text(CONFIG)
    model = load_model("acme/tiny")
    assert (model.name, model.kv_bytes_per_token()) == ("acme/tiny", KV_BYTES)
    asked = [call.args for call in download.call_args_list]
    assert asked == [("acme/tiny", "config.json"), ("acme/tiny", "hf_quant_config.json")]


def http_error(kind):
    return kind("refused", response=Mock(headers={}))


@pytest.mark.parametrize(
    ("failure", "kind", "cause"),
    [
        (http_error(errors.GatedRepoError), InputError, "gated.*HF_TOKEN"),
        (http_error(errors.RepositoryNotFoundError), InputError, "no such"),
        (http_error(errors.RemoteEntryNotFoundError), InputError, "has no config.json"),
        (errors.LocalEntryNotFoundError("offline"), MissingResourceError, "offline.*network"),
    ],
)
def test_hub_failures(download, failure, kind, cause):
    download.side_effect = failure
    with pytest.raises(kind, match=f"acme/tiny: .*{cause}"):
        load_model("acme/tiny")


def test_a_real_model_on_the_hub():
    try:
        model = load_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    except MissingResourceError as error:
        pytest.skip(str(error))
    assert model.kv_bytes_per_token() == 30 * 3 * 64 * 2 * 2
    assert model.weight_bytes == pytest.approx(2 * 135e6, rel=0.005)


def test_a_preset_needs_no_heavy_import():
    script = (
        "import sys, kvtune.models.cost, kvtune.models.catalog as models;"
        "models.load_model('qwen3-32b');"
        "print({'huggingface_hub', 'numba', 'polars'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
