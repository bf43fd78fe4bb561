"""A trace as an engine sees it: in pages, and with its output."""

from threading import Lock
from weakref import WeakKeyDictionary

from kvtune.errors import InputError
from kvtune.traces.shaping import reblock, with_output
from kvtune.traces.shaping.steps import step_values
from kvtune.traces.trace import Trace

_paged: "WeakKeyDictionary[Trace, dict[int, Trace]]" = WeakKeyDictionary()
_paging = Lock()


def in_pages(trace: Trace, page_tokens: int) -> Trace:
    """All runs of one trace share the result."""
    if trace.keeps_output and trace.block_tokens == page_tokens:
        return trace
    with _paging:
        by_size = _paged.setdefault(trace, {})
        if page_tokens not in by_size:
            extended = trace if trace.keeps_output else with_output(trace, reused=False)
            try:
                by_size[page_tokens] = reblock(extended, page_tokens)
            except InputError as error:
                raise InputError(str(error).replace("--reblock", "--page-size")) from None
        return by_size[page_tokens]


def output_can_be_hit(trace: Trace) -> bool:
    return "reused" in step_values(trace, "generated_tokens")
