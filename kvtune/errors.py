"""The errors that a user can cause. Each message gives the place, the cause and the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches


class KvtuneError(Exception):
    """A failure that is shown as one message, without a traceback."""

    exit_code: int


class InputError(KvtuneError):
    """Bad usage or bad input."""

    exit_code = 2


class MissingResourceError(KvtuneError):
    """The environment lacks something: a GPU, an extra, a network, disk space."""

    exit_code = 3


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """Build the error for a name that isn't among `known`."""
    names = list(known)
    close = get_close_matches(name.lower(), names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return InputError(f"unknown {kind} {name!r}.{hint} Choose from: {', '.join(names)}.")
