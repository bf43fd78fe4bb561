"""A model's tokenizer and chat template, from a path or from the Hugging Face Hub."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kvtune.errors import InputError
from kvtune.hub import HUB_ID, download, download_if_present
from kvtune.traces.io.locations import printable

TOKENIZER_FILE = "tokenizer.json"

_ALTERNATIVE = f"give --tokenizer a folder that holds its {TOKENIZER_FILE}"
_REMEDY = f"Give a model's {TOKENIZER_FILE}, its folder, or a Hugging Face id like Qwen/Qwen3-32B."

_Find = Callable[[str], Path | None]


@dataclass(frozen=True)
class TokenizerFiles:
    spec: dict[str, Any]  # tokenizer.json
    templates: dict[str, str]  # by name: `default`, and for some models `tool_use`
    named_tokens: dict[str, str]  # `bos_token` and the like, which templates refer to


def find_tokenizer(given: str) -> TokenizerFiles:
    # Unlike Path's methods, these don't raise on an unknown ~user or a name that is too long.
    local = os.path.expanduser(given)  # noqa: PTH111
    if os.path.exists(local):  # noqa: PTH110
        path = Path(local) / TOKENIZER_FILE if Path(local).is_dir() else Path(local)
        return _read(path, lambda name: p if (p := path.with_name(name)).exists() else None)
    if not HUB_ID.fullmatch(given) or given.lower().endswith(".json"):
        raise tokenizer_error(given, "no such file or folder")
    path = download(given, TOKENIZER_FILE, _ALTERNATIVE)
    return _read(path, lambda name: download_if_present(given, name, _ALTERNATIVE))


def tokenizer_error(place: str | Path, cause: str) -> InputError:
    return InputError(f"--tokenizer {printable(place)}: {printable(cause)}. {_REMEDY}")


def _read(path: Path, find: _Find) -> TokenizerFiles:
    spec = _object(path)
    if not isinstance(spec.get("model"), dict):
        raise tokenizer_error(path, "is not a tokenizer")
    config = _object(find("tokenizer_config.json"))
    named_tokens = {}
    for name, token in (_object(find("special_tokens_map.json")) | config).items():
        content = token.get("content") if isinstance(token, dict) else token
        if name.endswith("_token") and isinstance(content, str):
            named_tokens[name] = content
    return TokenizerFiles(spec, _templates(config, find), named_tokens)


def _templates(config: dict[str, Any], find: _Find) -> dict[str, str]:
    if path := find("chat_template.jinja"):
        return {"default": _text(path)}
    found = config.get("chat_template") or _object(find("chat_template.json")).get("chat_template")
    if isinstance(found, list):
        named = [entry for entry in found if isinstance(entry, dict)]
        return {str(entry.get("name")): str(entry.get("template")) for entry in named}
    return {"default": found} if isinstance(found, str) else {}


def _object(path: Path | None) -> dict[str, Any]:
    if path is None:
        return {}
    try:
        content = json.loads(_text(path))
    except (ValueError, RecursionError):
        content = None
    if not isinstance(content, dict):
        raise tokenizer_error(path, "is not a JSON object")
    return content


def _text(path: Path) -> str:
    try:
        content = path.read_bytes()
        text = content.decode(json.detect_encoding(content))
    except OSError as error:
        raise tokenizer_error(path, f"can't be read: {error.strerror or error}") from error
    except UnicodeError as error:
        raise tokenizer_error(path, "is not text") from error
    if text.startswith("version https://git-lfs"):
        raise tokenizer_error(path, "is a Git LFS pointer; run `git lfs pull` in its repository")
    return text
