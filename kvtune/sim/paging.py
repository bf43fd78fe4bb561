"""A trace as an engine sees it: in pages, and with its output."""

from dataclasses import replace

from kvtune.cache.hybrid.setup import HybridSetup
from kvtune.errors import InputError
from kvtune.policies.core.per_trace import once_per_trace
from kvtune.traces.prefixes import prefixes_of, rescaled, tree_of
from kvtune.traces.shaping import reblock, with_output
from kvtune.traces.shaping.steps import ID_TOKENS, id_tokens, step_values, with_settings
from kvtune.traces.trace import Trace


def in_pages(trace: Trace, page_tokens: int, hybrid: HybridSetup | None = None) -> Trace:
    """With its output. All runs of one trace share the result."""
    extended = trace if trace.keeps_output else _with_output(trace)
    if hybrid:
        return in_hybrid_pages(extended, hybrid)
    return extended if trace.block_tokens == page_tokens else _reblocked(extended, page_tokens)


def in_hybrid_pages(trace: Trace, hybrid: HybridSetup) -> Trace:
    """A hybrid model's memory depends on its page, so any trace is cut to that."""
    is_same = trace.block_tokens == hybrid.page_tokens
    return trace if is_same else _rescaled(trace, hybrid.page_tokens)


@once_per_trace
def _rescaled(trace: Trace, block_tokens: int) -> Trace:
    prefixes = rescaled(prefixes_of(trace), trace.block_tokens, block_tokens)
    tree, last_run = tree_of(prefixes, trace.kept_tokens // block_tokens)
    resized = replace(trace, tree=tree, last_run=last_run, block_tokens=block_tokens)
    return with_settings(resized, {ID_TOKENS: id_tokens(trace)})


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
