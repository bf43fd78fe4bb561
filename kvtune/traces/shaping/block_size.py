"""The same prompts in blocks of another size."""

from dataclasses import replace

from kvtune.errors import InputError
from kvtune.traces.prefixes import prefixes_of, rescaled, tree_of
from kvtune.traces.shaping.steps import (
    ID_TOKENS,
    id_tokens,
    with_settings,
    with_step,
    with_warning,
)
from kvtune.traces.trace import Trace
from kvtune.traces.tree import MAX_BLOCKS


def reblock(trace: Trace, block_tokens: int) -> Trace:
    """To a size that the user has given."""
    if block_tokens != trace.block_tokens:
        _check_fits(trace, block_tokens)
    return in_blocks_of(trace, block_tokens)


def in_blocks_of(trace: Trace, block_tokens: int) -> Trace:
    """Merging blocks is exact. Split ones are shared only where the whole old block was."""
    if block_tokens == trace.block_tokens:
        return trace
    known_tokens = id_tokens(trace) if trace.origin.has_ids else block_tokens
    prefixes = rescaled(prefixes_of(trace), trace.block_tokens, block_tokens)
    blocks = trace.kept_tokens // block_tokens
    if (distinct := int((blocks - prefixes.blocks).sum())) > MAX_BLOCKS:
        raise InputError(
            f"--reblock {block_tokens} makes {distinct:,} distinct blocks, above the limit of "
            f"{MAX_BLOCKS:,}. Give a larger size, or a part of the trace with --until."
        )
    tree, last_run = tree_of(prefixes, blocks)
    resized = replace(trace, tree=tree, last_run=last_run, block_tokens=block_tokens)
    settings = {"block_tokens": block_tokens, ID_TOKENS: max(known_tokens, block_tokens)}
    step = {"reblock_from_tokens": trace.block_tokens, "reblock_tokens": block_tokens}
    message = (
        f"Blocks of {known_tokens:,} tokens were split into blocks of {block_tokens:,}. The ids "
        "can't show what prompts share inside a block, so reuse is understated by up to "
        f"{known_tokens - block_tokens:,} tokens a request, and distinct blocks are overstated."
    )
    resized = with_step(with_settings(resized, settings), step)
    return with_warning(resized, "blocks_split", message if block_tokens < known_tokens else None)


def _check_fits(trace: Trace, block_tokens: int) -> None:
    known_tokens = id_tokens(trace)
    if trace.origin.has_ids and block_tokens % known_tokens and known_tokens % block_tokens:
        raise InputError(
            f"--reblock {block_tokens}: each id of this trace stands for {known_tokens:,} tokens. "
            "Give a multiple or a divisor of that."
        )
    if (longest_tokens := int(trace.input_tokens.max())) < block_tokens:
        raise InputError(
            f"--reblock {block_tokens}: the longest prompt has {longest_tokens:,} tokens and fills "
            "no block, so nothing could be cached. Give a smaller size."
        )
