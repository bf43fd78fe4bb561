"""Several traces as one load."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kvtune.errors import InputError
from kvtune.records.common import Notice
from kvtune.traces.lengths_only import LENGTHS_ONLY
from kvtune.traces.shaping.block_size import in_blocks_of
from kvtune.traces.shaping.selection import Mask, in_order
from kvtune.traces.shaping.steps import ID_TOKENS, id_tokens, step_values
from kvtune.traces.trace import GENERATED_TOKENS, SHAPING_STEPS, UNKNOWN, Labels, Origin, Trace
from kvtune.traces.tree import NO_RUN, Int32s, Int64s, Tree
from kvtune.units import format_duration


def mixed(traces: Sequence[Trace]) -> Trace:
    """All start at time zero, and no two share a block, a conversation or a tenant."""
    if len({trace.keeps_output for trace in traces}) > 1:
        raise InputError(
            "only some of these traces are recordings or were ingested with --count-generated, so "
            "they can't be mixed. Ingest the others with that option too."
        )
    block_tokens = math.gcd(*(trace.block_tokens for trace in _with_ids(traces) or traces))
    parts = [in_blocks_of(trace, block_tokens) for trace in traces]
    first_runs = np.cumsum([0, *(len(part.tree.parent) for part in parts)])
    forest = joined_trees(
        [
            moved_runs(part.tree.parent, first)
            for part, first in zip(parts, first_runs, strict=False)
        ],
        [part.tree.depth for part in parts],
    )
    parts = [
        replace(part, last_run=moved_runs(part.last_run, first))
        for part, first in zip(parts, first_runs, strict=False)
    ]
    return replace(interleaved(parts, forest, shares_tenants=False), origin=_origin(parts))


def moved_runs(runs: Int32s, by: int | Int64s) -> Int32s:
    return np.where(runs == NO_RUN, NO_RUN, runs + by).astype(np.int32)


def joined_trees(parents: Sequence[Int32s], depths: Sequence[Int32s]) -> Tree:
    """Only as much of a tree as `interleaved` reads."""
    unset = np.zeros(0, np.int32)
    return Tree(np.concatenate(parents), np.concatenate(depths), unset, unset)


def interleaved(
    parts: Sequence[Trace], tree: Tree, *, shares_tenants: bool, only: Mask | None = None
) -> Trace:
    """The requests of parts whose `last_run` points into `tree`, in order of arrival."""

    def column(name: str, unknown: float = UNKNOWN) -> list[Int32s]:
        columns = ((getattr(part, name), len(part)) for part in parts)
        return [np.full(rows, unknown) if values is None else values for values, rows in columns]

    first, tenants = parts[0], column("tenant")
    names_all = all(part.tenant_ids or part.tenant is None for part in parts)
    tenant_ids = tuple(name for part in parts for name in part.tenant_ids if names_all)
    joined = replace(
        first,
        tree=tree,
        arrival_s=np.concatenate([part.arrival_s for part in parts]),
        last_run=np.concatenate([part.last_run for part in parts]),
        input_tokens=np.concatenate([part.input_tokens for part in parts]),
        output_tokens=np.concatenate([part.output_tokens for part in parts]),
        duration_s=np.concatenate(column("duration_s", math.nan), dtype=np.float64),
        served_hit_tokens=None,  # no server saw this load
        content=None,
        paths_with_output=None,
        conversation=_kept_apart(column("conversation")),
        tenant=np.concatenate(tenants) if shares_tenants else _kept_apart(tenants),
        tenant_ids=first.tenant_ids if shares_tenants else tenant_ids,
        model=_joined_labels(parts, "model"),
        request_type=_joined_labels(parts, "request_type"),
        stop_reason=_joined_labels(parts, "stop_reason"),
    )
    order = np.argsort(joined.arrival_s, kind="stable")
    return in_order(joined, order if only is None else order[only[order]])


def _kept_apart(columns: Sequence[Int32s]) -> Int32s:
    firsts = np.cumsum([0, *(int(codes.max()) + 1 for codes in columns)])
    moved = (
        np.where(c == UNKNOWN, c, c + first) for c, first in zip(columns, firsts, strict=False)
    )
    return np.concatenate(list(moved)).astype(np.int32)


def _joined_labels(parts: Sequence[Trace], column: str) -> Labels:
    number_of: dict[str, int] = {}
    codes = []
    for part in parts:
        labels = getattr(part, column) or Labels(np.full(len(part), UNKNOWN, np.int32), ())
        numbers = [number_of.setdefault(name, len(number_of)) for name in labels.names]
        codes.append(np.array([*numbers, UNKNOWN], np.int32)[labels.codes])
    return Labels(np.concatenate(codes), tuple(number_of))


def _with_ids(traces: Sequence[Trace]) -> list[Trace]:
    return [trace for trace in traces if trace.origin.has_ids]


def _origin(parts: Sequence[Trace]) -> Origin:
    origins, with_ids = [part.origin for part in parts], _with_ids(parts)
    generated = step_values((with_ids or parts)[0], GENERATED_TOKENS)
    lengths = ", ".join(format_duration(part.arrival_s[-1]) for part in parts)
    message = (
        f"{len(parts)} traces are mixed into one load. They start together, share no prefix, and "
        f"last {lengths}."
    )
    if 0 < len(with_ids) < len(parts):
        message += " Those without block ids get no cache hits."
    settings = {
        "format": "mixed",
        "block_tokens": parts[0].block_tokens,
        ID_TOKENS: math.lcm(*map(id_tokens, with_ids or parts)),
        "mixed": [origin.settings for origin in origins],
    }
    warnings = [w for origin in origins for w in origin.warnings if w.code != LENGTHS_ONLY.code]
    return Origin(
        settings | ({SHAPING_STEPS: [{GENERATED_TOKENS: generated[0]}]} if generated else {}),
        (Notice("traces_mixed", message), *{w.message: w for w in warnings}.values()),
        synthetic=any(origin.synthetic for origin in origins),
        has_ids=bool(with_ids),
    )
