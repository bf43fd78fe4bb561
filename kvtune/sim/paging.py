"""A trace as an engine sees it: in pages, and with its output."""

from kvtune.errors import InputError
from kvtune.policies.core.per_trace import once_per_trace
from kvtune.traces.shaping import reblock, with_output
from kvtune.traces.shaping.steps import step_values
from kvtune.traces.trace import Trace


def in_pages(trace: Trace, page_tokens: int) -> Trace:
    """All runs of one trace share the result."""
    return reblocked(trace if trace.keeps_output else _with_output(trace), page_tokens)


def reblocked(trace: Trace, page_tokens: int) -> Trace:
    return trace if trace.block_tokens == page_tokens else _reblocked(trace, page_tokens)


@once_per_trace
def _with_output(trace: Trace) -> Trace:
    return with_output(trace, reused=False)


@once_per_trace
def _reblocked(trace: Trace, page_tokens: int) -> Trace:
    try:
        return reblock(trace, page_tokens)
    except InputError as error:
        raise InputError(str(error).replace("--reblock", "--page-size")) from None


def output_can_be_hit(trace: Trace) -> bool:
    return "reused" in step_values(trace, "generated_tokens")
