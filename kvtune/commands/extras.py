"""The optional packages that some commands need."""

from collections.abc import Iterable
from importlib.util import find_spec

from kvtune.errors import MissingResourceError


def require_extra(command: str, extra: str, packages: Iterable[str]) -> None:
    for package in packages:
        if find_spec(package) is None:
            raise MissingResourceError(
                f"{command} needs {package}. Install kvtune with its {extra} extra: "
                f'pip install ".[{extra}]" in a clone.'
            )
