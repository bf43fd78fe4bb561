"""Size and tune the KV cache of an LLM server from its request trace.

The names in `__all__` are the Python API. All else in this package is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kvtune.api import Trace, load, to_polars
    from kvtune.errors import InputError, KvtuneError, MissingResourceError
    from kvtune.records.analysis import Analysis
    from kvtune.records.block import Block
    from kvtune.records.recommendation import Recommendation
    from kvtune.records.replay import Replay

__version__ = "0.1.0"
__all__ = [
    "Analysis",
    "Block",
    "InputError",
    "KvtuneError",
    "MissingResourceError",
    "Recommendation",
    "Replay",
    "Trace",
    "load",
    "to_polars",
]

_MODULES = {
    "Analysis": "records.analysis",
    "Block": "records.block",
    "Recommendation": "records.recommendation",
    "Replay": "records.replay",
    **dict.fromkeys(("InputError", "KvtuneError", "MissingResourceError"), "errors"),
    **dict.fromkeys(("Trace", "load", "to_polars"), "api"),
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line and the vLLM plug-in start quickly."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
