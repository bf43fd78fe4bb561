"""Some of a trace's requests, as a trace of their own."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from kvtune.errors import InputError
from kvtune.traces.io.times import NS_PER_S
from kvtune.traces.numbering import renumbered, turns_of
from kvtune.traces.prefixes import prefixes_in, tree_of, with_new_output
from kvtune.traces.shaping.rate import arrival_ns
from kvtune.traces.trace import UNKNOWN, Labels, Trace
from kvtune.traces.tree import Int32s, Int64s

Mask = NDArray[np.bool_]


def select(trace: Trace, mask: Mask) -> Trace:
    """Keep the requests where `mask` holds. The caller records why, with `with_step`."""
    if not mask.any():
        raise InputError("the selection leaves no request. Select more of the trace.")
    return in_order(trace, np.flatnonzero(mask))


def in_order(trace: Trace, rows: Int64s) -> Trace:
    """The requests `rows`, which ascend in time, with everything numbered anew."""
    if not trace.prompt_blocks[rows].any():
        raise InputError(
            f"no selected prompt fills a block of {trace.block_tokens:,} tokens, so nothing could "
            "be cached. Select more of the trace."
        )
    blocks, times_ns = trace.blocks[rows], arrival_ns(trace)[rows]
    prefixes = prefixes_in(trace.tree, trace.last_run[rows], blocks)
    if trace.keeps_output:  # copies of a request may share its answer
        prefixes = with_new_output(prefixes, trace.prompt_blocks[rows])
    tree, last_run = tree_of(prefixes, blocks)
    duration_s = None if trace.duration_s is None else trace.duration_s[rows]
    served = None if trace.served_hit_tokens is None else trace.served_hit_tokens[rows]
    conversation, _ = _kept_codes(trace.conversation, rows)
    tenant, old_tenants = _kept_codes(trace.tenant, rows)
    return replace(
        trace,
        tree=tree,
        last_run=last_run,
        arrival_s=(times_ns - times_ns[0]) / NS_PER_S,
        input_tokens=trace.input_tokens[rows],
        output_tokens=trace.output_tokens[rows],
        duration_s=None if duration_s is None or np.isnan(duration_s).all() else duration_s,
        served_hit_tokens=None if served is None or (served == UNKNOWN).all() else served,
        content=trace.content and trace.content.of(rows),
        conversation=conversation,
        turn=None if conversation is None else turns_of(conversation),
        tenant=tenant,
        tenant_ids=tuple(trace.tenant_ids[old] for old in old_tenants if trace.tenant_ids),
        model=_kept_labels(trace.model, rows),
        request_type=_kept_labels(trace.request_type, rows),
        stop_reason=_kept_labels(trace.stop_reason, rows),
    )


def _kept_codes(codes: Int32s | None, rows: Int64s) -> tuple[Int32s | None, list[int]]:
    """Number the kept codes by first arrival, and list the old code of each."""
    if codes is None or (codes[rows] == UNKNOWN).all():
        return None, []
    return renumbered(codes[rows])


def _kept_labels(labels: Labels | None, rows: Int64s) -> Labels | None:
    if labels is None:
        return None
    codes, old_codes = _kept_codes(labels.codes, rows)
    return None if codes is None else Labels(codes, tuple(labels.names[old] for old in old_codes))
