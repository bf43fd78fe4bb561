"""Checks at start-up that this vLLM has the private parts that the plug-ins lean on."""

from collections.abc import Iterable
from importlib.metadata import version

from kvtune.errors import MissingResourceError

KNOWN_RELEASE = "0.35"
_REMEDY = "Use that release, or start vLLM without kvtune's flags."


def check_release() -> None:
    found = version("vllm")
    if not found.startswith(f"{KNOWN_RELEASE}."):
        raise MissingResourceError(
            f"kvtune's plug-ins use internals of vLLM {KNOWN_RELEASE}, and this is vLLM "
            f"{found}. {_REMEDY}"
        )


def check_attributes(owner: object, names: Iterable[str]) -> None:
    """A fork may keep the version's number and still differ."""
    if missing := [name for name in names if not hasattr(owner, name)]:
        kind = owner if isinstance(owner, type) else type(owner)
        raise MissingResourceError(
            f"This vLLM's {kind.__name__} has no {', '.join(missing)}, unlike vLLM "
            f"{KNOWN_RELEASE}'s. {_REMEDY}"
        )


def check_stand_in(stand_in: type, original: type, unused: Iterable[str]) -> None:
    public = {name for name in vars(original) if not name.startswith("_")}
    if unknown := sorted(public - {*vars(stand_in), *unused}):
        raise MissingResourceError(
            f"This vLLM's {original.__name__} has {', '.join(unknown)}, unlike vLLM "
            f"{KNOWN_RELEASE}'s. {_REMEDY}"
        )
