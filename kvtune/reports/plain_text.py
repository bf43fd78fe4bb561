"""Text as a person can see it."""

import unicodedata

# Controls, invisible formatting, undecodable bytes of a file name, line and paragraph separators.
_UNSEEN = ("Cc", "Cf", "Cs", "Zl", "Zp")


def visible(text: str) -> str:
    """Spell out each character that would break the line, hide, or steer a terminal."""
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in _UNSEEN else c for c in text)
