"""The same traffic from more users: further conversations like the recorded ones."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from kvtune.errors import InputError
from kvtune.traces.io.times import NS_PER_S
from kvtune.traces.limits import MAX_SHAPED_REQUESTS
from kvtune.traces.numbering import connected_components
from kvtune.traces.shaping.mixing import interleaved, joined_trees, moved_runs
from kvtune.traces.shaping.rate import arrival_ns
from kvtune.traces.shaping.steps import step_values, with_step, with_warning
from kvtune.traces.trace import Trace
from kvtune.traces.tree import MAX_BLOCKS, NO_RUN, Floats, Int64s, first_visitors

# A prefix that only a few conversations have is one person's: an edit, a retry or a subagent.
_SHARING_CONVERSATIONS, _SHARING_SHARE = 8, 0.1
# A copy starts near its original, so that busy and quiet times stay where they are.
_MOST_SHIFT_S, _MOST_SHIFT_SHARE = 300, 0.05


def with_users(trace: Trace, conversation: Int64s, factor: float) -> Trace:
    """Repeat each user's requests with blocks of their own. A larger factor only adds users."""
    _check_limit(factor, len(trace), "requests", MAX_SHAPED_REQUESTS)
    tree, copies = trace.tree, math.ceil(factor)
    is_own = ~_shared_runs(trace, conversation)
    _check_limit(factor, np.diff(tree.first_block)[is_own].sum(), "distinct blocks", MAX_BLOCKS)
    user = _users(trace, conversation, is_own)
    users = int(user.max()) + 1
    parts, parents = [], []
    for copy in range(copies):
        # numpy promises the same raw stream in every version, but not the same distributions.
        draws = np.random.PCG64(copy).random_raw(2 * users).reshape(2, users) / 2**64
        chosen = np.argsort(draws[0])[: round(min(factor - copy, 1) * users)]
        offset = np.append(is_own * copy * len(is_own), 0)
        parents.append(moved_runs(tree.parent, offset[tree.parent]))
        arrival_s = _shifted_s(trace, user, draws[1]) if copy else trace.arrival_s
        last_run = moved_runs(trace.last_run, offset[trace.last_run])
        parts.append(
            (replace(trace, arrival_s=arrival_s, last_run=last_run), np.isin(user, chosen))
        )
    is_kept = np.concatenate([mask for _, mask in parts])
    if not is_kept.any():
        raise InputError(f"--users {factor:g} leaves none of {users:,}. Give a larger factor.")
    forest = joined_trees(parents, [tree.depth] * copies)
    grown = interleaved([part for part, _ in parts], forest, shares_tenants=True, only=is_kept)
    grown = with_step(grown, {"users_factor": factor})
    in_all = math.prod(step_values(grown, "users_factor"))
    message = (
        f"The load is that of {in_all:g} times the recorded users: {len(grown):,} requests in "
        f"place of {len(trace):,}."
    )
    if in_all > 1:
        message += (
            " Added conversations repeat the lengths and pacing of recorded ones, and share only "
            "the prefixes that many of those share."
        )
    return with_warning(grown, "users_changed", None if math.isclose(in_all, 1) else message)


def _check_limit(factor: float, count: int, what: str, most: int) -> None:
    if factor * count > most:
        raise InputError(
            f"--users {factor:g} makes {factor * count:,.0f} {what}, above the limit of "
            f"{most:,}. Give a smaller factor, or a part of the trace with --until."
        )


def _shared_runs(trace: Trace, conversation: Int64s) -> NDArray[np.bool_]:
    if trace.origin.settings.get("id_scope") == "session":  # only its own subagents can share
        return np.zeros(len(trace.tree.parent), np.bool_)
    conversations = int(conversation.max()) + 1
    enough = min(_SHARING_CONVERSATIONS, max(math.ceil(_SHARING_SHARE * conversations), 2))
    parents = trace.tree.parent.tolist()
    visitors: list[list[int]] = [[] for _ in parents]
    for run, visitor in zip(trace.last_run.tolist(), conversation.tolist(), strict=True):
        while run != NO_RUN and len(visitors[run]) < enough and visitor not in visitors[run]:
            visitors[run].append(visitor)
            run = parents[run]
    return np.array([len(each) == enough for each in visitors], np.bool_)


def _users(trace: Trace, conversation: Int64s, is_own: NDArray[np.bool_]) -> Int64s:
    """Number the users from 0. Conversations that have a prefix to themselves are one user's."""
    tree = trace.tree
    owner = conversation[first_visitors(tree.parent, trace.last_run)]
    is_own = np.append(is_own, False)  # the spare entry is NO_RUN's
    # A conversation joins the owner of each unshared run that it forks from or ends in.
    members, runs = np.append(owner, conversation), np.append(tree.parent, trace.last_run)
    joins = is_own[runs]
    leaders = connected_components(int(conversation.max()) + 1, members[joins], owner[runs[joins]])
    return np.unique(leaders[conversation], return_inverse=True)[1]


def _shifted_s(trace: Trace, user: Int64s, draws: Floats) -> Floats:
    """Move each user's requests together. A start that would leave the trace is reflected."""
    times_ns = arrival_ns(trace)
    first_ns, last_ns = np.full(len(draws), times_ns[-1]), np.zeros(len(draws), np.int64)
    np.minimum.at(first_ns, user, times_ns)
    np.maximum.at(last_ns, user, times_ns)
    most_ns = min(_MOST_SHIFT_S * NS_PER_S, _MOST_SHIFT_SHARE * times_ns[-1])
    latest_ns = times_ns[-1] - (last_ns - first_ns)
    start_ns = first_ns + np.rint((2 * draws - 1) * most_ns).astype(np.int64)
    start_ns = latest_ns - np.abs(start_ns % np.maximum(2 * latest_ns, 1) - latest_ns)
    return np.asarray((times_ns + (start_ns - first_ns)[user]) / NS_PER_S)
