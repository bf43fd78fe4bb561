"""Where a server is, and the key that must never be shown."""

import os
import re
from dataclasses import dataclass, field
from typing import Self

from yarl import URL

from kvtune.errors import InputError

KEY_VARIABLE = "OPENAI_API_KEY"

_KEY_PIECE_CHARACTERS = 6
_LONGEST_QUOTE = 200


@dataclass(frozen=True)
class Endpoint:
    root: str  # what /v1 and /metrics follow
    key: str = field(repr=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        """No error repeats the text, since it may hold a secret."""
        try:
            url = URL(text.strip())
        except ValueError:
            url = URL()
        if url.scheme not in ("http", "https") or not url.host:
            raise InputError("--url is no web address. Write it like http://localhost:8000.")
        if "@" in text or url.query_string or url.fragment:
            raise InputError(
                "--url has a user, a password or a query. Give the address alone, and put the "
                f"key in {KEY_VARIABLE}."
            )
        key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{KEY_VARIABLE} has characters that no key has. Set it again.")
        return cls(re.sub(r"(/v1(/completions|/models)?)?/*$", "", str(url)), key)

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.key}"} if self.key else {}

    def quoted(self, text: str) -> str:
        """The start of a server's text, without the key or any piece of it."""
        size = min(len(self.key), _KEY_PIECE_CHARACTERS)
        text = " ".join(text.split())[: _LONGEST_QUOTE + size]
        shown = list(text)
        for start in range(len(text) - size + 1):
            if text[start : start + size] in self.key:
                shown[start : start + size] = "*" * size
        return "".join(shown[:_LONGEST_QUOTE])
