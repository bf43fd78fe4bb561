"""Size and tune the KV cache of an LLM server from its request trace.

The names in `__all__` are the Python API. All else in this package is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kvtune.api import (
        Trace,
        json_schema,
        list_known,
        load,
        measure_retention,
        synthesize,
        to_polars,
    )
    from kvtune.errors import InputError, KvtuneError, MissingResourceError
    from kvtune.records.analysis import Analysis
    from kvtune.records.block import Block
    from kvtune.records.explanation import Explanation
    from kvtune.records.fleet_size import FleetSize
    from kvtune.records.listings import Listing, WrittenTrace
    from kvtune.records.recommendation import Recommendation
    from kvtune.records.replay import Replay
    from kvtune.records.retention import Retention
    from kvtune.records.simulation import SimulationReport
    from kvtune.records.validation import Validation

__version__ = "0.1.0"
__all__ = [
    "Analysis",
    "Block",
    "Explanation",
    "FleetSize",
    "InputError",
    "KvtuneError",
    "Listing",
    "MissingResourceError",
    "Recommendation",
    "Replay",
    "Retention",
    "SimulationReport",
    "Trace",
    "Validation",
    "WrittenTrace",
    "json_schema",
    "list_known",
    "load",
    "measure_retention",
    "synthesize",
    "to_polars",
]

# These are light. `api` has all the other names.
_MODULES = {
    "Block": "records.block",
    **dict.fromkeys(("InputError", "KvtuneError", "MissingResourceError"), "errors"),
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line and the vLLM plug-in start quickly."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
