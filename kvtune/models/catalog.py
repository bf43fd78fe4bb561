"""Finding a model: by preset name, by path or by Hugging Face id."""

import os
import tomllib
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import msgspec

from kvtune.errors import InputError, unknown_name
from kvtune.hub import HUB_ID, download
from kvtune.models.config_keys import read_config
from kvtune.models.hf_config import parse_config
from kvtune.models.model import Model

CONFIG_FILE = "config.json"


def model_presets() -> list[Model]:
    tables = tomllib.loads((files("kvtune.models") / "presets/models.toml").read_text("utf-8"))
    return [msgspec.convert({"name": name} | table, Model) for name, table in tables.items()]


def load_model(name_or_path_or_hf_id: str) -> Model:
    """Return the preset of that name, else the config at that path, else the Hub's model."""
    return replace(_find(name_or_path_or_hf_id), source=name_or_path_or_hf_id)


def _find(given: str) -> Model:
    presets = {model.name: model for model in model_presets()}
    if given.lower() in presets:
        return presets[given.lower()]
    # Unlike Path's methods, these don't raise on an unknown ~user or a name that is too long.
    local = os.path.expanduser(given)  # noqa: PTH111
    if os.path.exists(local) or given.lower().endswith(".json"):  # noqa: PTH110
        return _from_path(Path(local))
    if HUB_ID.fullmatch(given):
        path = download(given, CONFIG_FILE, f"give a preset or the path of its {CONFIG_FILE}")
        return parse_config(read_config(path, given), given)
    if "/" in given or os.sep in given:
        raise InputError(
            f"{given}: no such file or folder. Give a {CONFIG_FILE}, a folder that holds one, "
            "or a Hugging Face id like Qwen/Qwen3-32B."
        )
    raise InputError(
        f"{unknown_name('model', given, presets)} "
        f"Or give a {CONFIG_FILE} or a Hugging Face id like Qwen/Qwen3-32B."
    )


def _from_path(path: Path) -> Model:
    if os.path.isdir(path):  # noqa: PTH112
        path /= CONFIG_FILE
    config = read_config(path, str(path))
    name = path.parent.resolve().name if path.name == CONFIG_FILE else path.stem
    return parse_config(config, name or path.stem)
