"""Traces that give the lengths of prompts, but not what the prompts have in common."""

from collections.abc import Iterable

from kvtune.errors import InputError
from kvtune.records.common import Notice
from kvtune.traces.trace import Trace

LENGTHS_ONLY_BLOCK_TOKENS = 16

_CAUSE = "has only token counts, which don't say what its prompts have in common"
_REMEDY = (
    "For reuse, give a trace with block ids or prompt text (see `kvtune list formats`), "
    "or name a table's ids with --column block_ids=NAME."
)

LENGTHS_ONLY = Notice("lengths_only", f"This trace {_CAUSE}. {_REMEDY}")
_REUSE_CAVEATS = (LENGTHS_ONLY.code, "prompts_only")


def lengths_only_warnings(warnings: Iterable[Notice]) -> list[Notice]:
    """Say once that reuse is unknown, in place of the caveats on its figures."""
    others = [notice for notice in warnings if notice.code not in _REUSE_CAVEATS]
    return [LENGTHS_ONLY, *others]


def require_ids(trace: Trace, command: str) -> None:
    """Refuse to report cache hits that would be zero only because they are unknown."""
    if not trace.origin.has_ids:
        raise InputError(
            f"`{command}` needs to know what is reused, but this trace {_CAUSE}. "
            f"`kvtune analyze`, `simulate` and `size` can use it. {_REMEDY}"
        )
