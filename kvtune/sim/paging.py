"""A trace as an engine sees it: in pages, and with its output."""

from dataclasses import replace

from kvtune.errors import InputError
from kvtune.policies.core.per_trace import once_per_trace
from kvtune.traces.prefixes import prefixes_of, rescaled, tree_of
from kvtune.traces.shaping import reblock, with_output
from kvtune.traces.shaping.steps import step_values
from kvtune.traces.trace import Trace


def in_pages(trace: Trace, page_tokens: int, merged_tokens: int = 0) -> Trace:
    """All runs of one trace share the result."""
    extended = trace if trace.keeps_output else _with_output(trace)
    return reblocked(extended, page_tokens, merged_tokens)


def reblocked(trace: Trace, page_tokens: int, merged_tokens: int = 0) -> Trace:
    """In pages, or in the multiple of them to which a hybrid model enlarges its blocks."""
    paged = trace if trace.block_tokens == page_tokens else _reblocked(trace, page_tokens)
    return _merged(paged, merged_tokens) if merged_tokens > page_tokens else paged


@once_per_trace
def _merged(trace: Trace, block_tokens: int) -> Trace:
    prefixes = rescaled(prefixes_of(trace), trace.block_tokens, block_tokens)
    tree, last_run = tree_of(prefixes, trace.kept_tokens // block_tokens)
    return replace(trace, tree=tree, last_run=last_run, block_tokens=block_tokens)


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
