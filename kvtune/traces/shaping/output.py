"""Generated tokens: they take room, and the next turn may find them cached.

Most traces have no ids for them. Then a request's output takes the blocks that its next turn has in
that place, if that turn shows it was fed back, and else blocks that nobody else has.
"""

from dataclasses import replace

import numpy as np

from kvtune.errors import InputError
from kvtune.traces.prefixes import (
    NO_REQUEST,
    Prefixes,
    prefixes_of,
    rescaled,
    traced_to_first_users,
    tree_of,
)
from kvtune.traces.shaping.steps import id_tokens, step_values, with_step, with_warning
from kvtune.traces.trace import GENERATED_TOKENS, SHAPING_STEPS, UNKNOWN, Trace, kept_tokens
from kvtune.traces.tree import NO_RUN, Chains, Int64s, build_tree, first_visitors


def with_logged_output(trace: Trace) -> Trace:
    """Extend each request by its logged output ids, if a trace that was just read has them."""
    if trace.paths_with_output is None:
        return trace
    tree, last_run = trace.paths_with_output
    extended = replace(
        trace, tree=tree, last_run=last_run, keeps_output=True, paths_with_output=None
    )
    message = (
        "Generated tokens take room in every tier, and their logged ids show which come back. "
        "vLLM's and LMCache's offload tiers by default store only prompts."
    )
    return with_warning(
        with_step(extended, {GENERATED_TOKENS: "reused"}), "generated_counted", message
    )


def with_output(trace: Trace, reused: bool) -> Trace:
    """Extend each request by the blocks of its output. Unless `reused`, none is ever hit."""
    treatment = "reused" if reused and trace.origin.has_ids else "never_reused"
    if trace.keeps_output:
        if step_values(trace, GENERATED_TOKENS) != [treatment]:
            raise InputError(
                "this trace already counts generated tokens in another way, which can't be "
                "undone. Read the raw trace without --count-generated."
            )
        return trace
    tokens = kept_tokens(trace.input_tokens, trace.output_tokens, keeps_output=True)
    prefixes, message = prefixes_of(trace), "Generated tokens take room, and are never hit."
    if treatment == "reused":
        # Blocks that were split show no more than the ids that they came from.
        known_tokens = id_tokens(trace)
        prefixes = rescaled(prefixes, trace.block_tokens, known_tokens)
        prompt_blocks, blocks = trace.input_tokens // known_tokens, tokens // known_tokens
        turn, next_turn = _fed_back(trace, prefixes, prompt_blocks, blocks)
        seen, earlier = prefixes
        seen[next_turn], earlier[next_turn] = blocks[turn], turn
        prefixes = rescaled(traced_to_first_users(seen, earlier), known_tokens, trace.block_tokens)
        message = (
            f"Generated tokens take room in every tier. Of {(blocks > prompt_blocks).sum():,} "
            f"outputs that fill a block, {len(turn):,} are taken to be in a later prompt, judged "
            "by prefix and length. That overstates reuse if clients rewrite answers or drop "
            "their reasoning, and in vLLM's and LMCache's offload tiers, which by default store "
            "only prompts."
        )
    tree, last_run = tree_of(prefixes, tokens // trace.block_tokens)
    extended = replace(trace, tree=tree, last_run=last_run, keeps_output=True)
    return with_warning(
        with_step(extended, {GENERATED_TOKENS: treatment}), "generated_counted", message
    )


def prompts_only(trace: Trace) -> Trace:
    """Take generated blocks off each request. Later prompts still have them, and share them."""
    if not trace.keeps_output:
        return trace
    tree, blocks, run = trace.tree, trace.prompt_blocks, trace.last_run.copy()
    while (is_output := (run != NO_RUN) & (tree.depth[run] >= blocks)).any():
        run[is_output] = tree.parent[run[is_output]]
    is_used = first_visitors(tree.parent, run) < len(trace)
    chain = np.append(np.cumsum(is_used) - 1, NO_RUN)
    chains = Chains(chain[tree.parent[is_used]], tree.depth[is_used].astype(np.int64))
    tree, last_run = build_tree(chains, chain[run], blocks)
    settings = trace.origin.settings
    steps = [step for step in settings.get(SHAPING_STEPS, ()) if GENERATED_TOKENS not in step]
    origin = replace(trace.origin, settings=settings | {SHAPING_STEPS: steps})
    return replace(trace, tree=tree, last_run=last_run, keeps_output=False, origin=origin)


def _fed_back(
    trace: Trace, prefixes: Prefixes, prompt_blocks: Int64s, blocks: Int64s
) -> tuple[Int64s, Int64s]:
    """Pair the requests whose output comes back with the turns that bring it, one to one."""
    conversation = np.full(len(trace), UNKNOWN)
    if trace.conversation is not None:
        conversation[:] = trace.conversation
    # A block is named by its first user and its depth.
    seen, source = prefixes
    stride, adds_blocks = int(prompt_blocks.max()) + 1, prompt_blocks > seen
    last_block = np.where(adds_blocks, np.arange(len(trace)), source) * stride + prompt_blocks
    next_turn = np.flatnonzero(adds_blocks & (seen > 0))
    fork_block = (source * stride + seen)[next_turn]
    turn = _last_to_end_at(fork_block, next_turn, last_block, conversation)

    # Without a conversation, a place that others have gone on from may be a system prompt's end.
    goes_on_first = np.zeros(len(next_turn), bool)
    goes_on_first[np.unique(fork_block, return_index=True)[1]] = True
    goes_on_first &= (seen == prompt_blocks[source])[next_turn]
    shows_it = (
        (turn != NO_REQUEST)
        & (goes_on_first | (conversation[next_turn] != UNKNOWN))
        & (blocks > prompt_blocks)[turn]
        & (trace.input_tokens[next_turn] >= (trace.input_tokens + trace.output_tokens)[turn])
    )
    turn, first = np.unique(turn[shows_it], return_index=True)
    return turn, next_turn[shows_it][first]


def _last_to_end_at(
    block: Int64s, request: Int64s, last_block: Int64s, conversation: Int64s
) -> Int64s:
    """For each `request`, the latest before it in its conversation whose prompt ends at `block`."""
    ends = len(last_block)
    requests = np.concatenate([np.arange(ends), request])
    blocks = np.concatenate([last_block, block])
    order = np.lexsort((requests, conversation[requests], blocks))
    is_end = order < ends
    latest_end = order[np.maximum.accumulate(np.where(is_end, np.arange(len(order)), 0))]
    found = np.empty(len(order), np.int64)
    found[order] = np.where(latest_end < ends, latest_end, NO_REQUEST)
    found = found[ends:]
    is_same = (last_block[found] == block) & (conversation[found] == conversation[request])
    return np.where(is_same, found, NO_REQUEST)
