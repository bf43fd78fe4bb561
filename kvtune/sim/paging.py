"""A trace as an engine sees it: in pages, and with its output."""

from kvtune.engines.vllm.rules import VLLM_BLOCK_TOKENS
from kvtune.errors import InputError
from kvtune.records.common import Notice
from kvtune.traces.shaping import reblock, with_output
from kvtune.traces.trace import Trace


def in_pages(trace: Trace, page_tokens: int | None = None) -> Trace:
    """By default a page is vLLM's, or the trace's block where that is no part of one."""
    if page_tokens is None:
        is_finer = VLLM_BLOCK_TOKENS % trace.block_tokens == 0
        fills_a_page = trace.input_tokens.max() >= VLLM_BLOCK_TOKENS
        page_tokens = VLLM_BLOCK_TOKENS if is_finer and fills_a_page else trace.block_tokens
    extended = trace if trace.keeps_output else with_output(trace, reused=False)
    try:
        return extended if page_tokens == trace.block_tokens else reblock(extended, page_tokens)
    except InputError as error:
        raise InputError(str(error).replace("--reblock", "--page-size")) from None


def paging_notices(trace: Trace, paged: Trace) -> list[Notice]:
    if not trace.origin.has_ids:
        message = "With no block ids, what is simulated is a server that gets no cache hits."
        return [Notice("no_reuse_simulated", message)]
    notices = []
    if trace.output_tokens.any() and not trace.keeps_output:
        message = (
            "Generated tokens take memory, but no later request hits them. "
            "--count-generated lets the next turn do so."
        )
        notices.append(Notice("output_never_hit", message))
    if trace.block_tokens > min(paged.block_tokens, VLLM_BLOCK_TOKENS):
        message = (
            f"The trace's blocks hold {trace.block_tokens:,} tokens, so hits are rounded down to "
            f"that. Pages hold {paged.block_tokens:,}, which --page-size sets."
        )
        notices.append(Notice("trace_too_coarse", message))
    return notices
