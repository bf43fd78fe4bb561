"""Finding a model: by preset name, by path or by Hugging Face id."""

import os
import tomllib
from dataclasses import replace
from functools import cache
from importlib.resources import files
from pathlib import Path

from kvtune.errors import InputError, unknown_name
from kvtune.hub import HUB_ID, download, download_if_present
from kvtune.models.checkpoint.config_keys import read_config, read_small_file
from kvtune.models.checkpoint.hf_config import parse_config
from kvtune.models.description import described_model, parse_description
from kvtune.models.model import Model

CONFIG_FILE = "config.json"
QUANTIZATION_FILE = "hf_quant_config.json"


@cache
def model_presets() -> tuple[Model, ...]:
    tables = tomllib.loads((files("kvtune.models") / "presets/models.toml").read_text("utf-8"))
    return tuple(
        described_model(tables.get(table.pop("like", ""), {}) | table, name)
        for name, table in tables.items()
    )


def load_model(name_or_path_or_hf_id: str) -> Model:
    """Return the preset of that name, else what is at that path, else the Hub's model."""
    return replace(_find(name_or_path_or_hf_id), source=name_or_path_or_hf_id)


def _find(given: str) -> Model:
    presets = {model.name: model for model in model_presets()}
    if given.lower() in presets:
        return presets[given.lower()]
    # Unlike Path's methods, these don't raise on an unknown ~user or a name that is too long.
    local = os.path.expanduser(given)  # noqa: PTH111
    if os.path.exists(local) or given.lower().endswith((".json", ".toml")):  # noqa: PTH110
        return _from_path(Path(local))
    if HUB_ID.fullmatch(given):
        return _from_hub(given)
    if "/" in given or os.sep in given:
        raise InputError(
            f"{given}: no such file or folder. Give a {CONFIG_FILE}, a folder that holds one, "
            "or a Hugging Face id like Qwen/Qwen3-32B."
        )
    raise InputError(
        f"{unknown_name('model', given, presets)} "
        f"Or give a {CONFIG_FILE} or a Hugging Face id like Qwen/Qwen3-32B."
    )


def _from_hub(repo_id: str) -> Model:
    alternative = f"give a preset or the path of its {CONFIG_FILE}"
    config = read_config(download(repo_id, CONFIG_FILE, alternative), repo_id)
    path = download_if_present(repo_id, QUANTIZATION_FILE, alternative)
    quant_file = read_config(path, f"{repo_id}/{QUANTIZATION_FILE}") if path else None
    return parse_config(config, repo_id, quant_file)


def _from_path(path: Path) -> Model:
    if os.path.isdir(path):  # noqa: PTH112
        path /= CONFIG_FILE
    if path.suffix.lower() == ".toml":
        text = read_small_file(path, str(path)).decode("utf-8-sig", "replace")
        return parse_description(text, path.stem, str(path))
    config = read_config(path, str(path))
    if path.name != CONFIG_FILE:  # files beside it may belong to other models
        return parse_config(config, path.stem)
    beside = path.with_name(QUANTIZATION_FILE)
    quant_file = read_config(beside, str(beside)) if beside.exists() else None
    return parse_config(config, path.parent.resolve().name or path.stem, quant_file)
