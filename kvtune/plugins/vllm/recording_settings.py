"""What the recorder reads from the environment, since vLLM passes it no settings."""

import hashlib
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from kvtune.errors import InputError
from kvtune.units import parse_size

FOLDER_VARIABLE = "KVTUNE_RECORD_DIR"
KEY_VARIABLE = "KVTUNE_RECORD_KEY"
SIZE_VARIABLE = "KVTUNE_RECORD_SIZE"

_DEFAULT_FOLDER = "kvtune-recording"
_DEFAULT_SIZE = "4GiB"
_LEAST_BYTES = 2**20
_SHORTEST_KEY = 16


@dataclass(frozen=True)
class RecordingSettings:
    folder: Path
    most_bytes: int  # of all recordings in the folder
    key: bytes = field(repr=False)
    is_key_given: bool

    @classmethod
    def of(cls, environment: Mapping[str, str]) -> Self:
        given = environment.get(KEY_VARIABLE, "").strip()
        if 0 < len(given) < _SHORTEST_KEY:
            raise InputError(
                f"{KEY_VARIABLE} has under {_SHORTEST_KEY} characters, so it could be guessed. "
                "Make one with `openssl rand -hex 32`."
            )
        secret = given.encode(errors="surrogateescape") or secrets.token_bytes()
        return cls(
            Path(environment.get(FOLDER_VARIABLE) or _DEFAULT_FOLDER).absolute(),
            _most_bytes(environment.get(SIZE_VARIABLE) or _DEFAULT_SIZE),
            hashlib.sha256(secret).digest(),
            bool(given),
        )


def _most_bytes(text: str) -> int:
    refusal = InputError(f"{SIZE_VARIABLE} is {text!r}. Give 1MiB or more, like {_DEFAULT_SIZE}.")
    try:
        size = parse_size(text)
    except InputError:
        raise refusal from None
    if size.unit != "bytes" or size.amount < _LEAST_BYTES:
        raise refusal
    return size.amount
