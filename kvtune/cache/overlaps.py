"""Requests that keep their blocks pinned while later ones are served."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from kvtune.cache.pinned import PinnedBlocks
from kvtune.native.jit import kernel
from kvtune.native.structs import Struct
from kvtune.policies.core.heap import Heap
from kvtune.policies.core.spans import Spans
from kvtune.traces.trace import Trace, kept_tokens
from kvtune.traces.tree import Int32s, Int64s, Tree


class Overlaps(Struct):
    """When requests leave the top tier. With empty arrays, each leaves before the next comes."""

    stays: NDArray[np.bool_]  # by request
    output_blocks: Int64s  # by request: what the outputs of those still running take
    leavers: Int64s  # those that stay, in the order in which they leave
    finished_before_request: Int64s

    @classmethod
    def none(cls) -> Self:
        return cls(np.zeros(0, np.bool_), *np.zeros((3, 0), np.int64))

    @classmethod
    def of(cls, trace: Trace, ends_before: Int64s, capacity_blocks: int) -> Self:
        """Request r runs until `ends_before[r]` comes, unless its room is needed sooner."""
        requests = len(trace)
        final_tokens = kept_tokens(trace.input_tokens, trace.output_tokens, keeps_output=True)
        # An engine's rules may need a chunk for a partial block and one for a repeated tail.
        room_blocks = capacity_blocks - 2 * max(64 // trace.block_tokens, 1)
        overlaps = cls(np.zeros(requests, np.bool_), *np.zeros((3, requests + 1), np.int64))
        most_blocks = min(capacity_blocks + trace.longest_blocks, trace.unique_blocks)
        _fit(
            overlaps,
            trace.tree,
            trace.last_run,
            ends_before,
            final_tokens // trace.block_tokens - trace.blocks,
            room_blocks,
            PinnedBlocks.of(trace, most_blocks),
            Heap.of(requests),
            Spans.with_room(trace.longest_blocks),
        )
        return overlaps


@kernel
def _fit(
    overlaps: Overlaps,
    tree: Tree,
    last_run: Int32s,
    ends_before: Int64s,
    own_output_blocks: Int64s,
    room_blocks: int,
    pinned: PinnedBlocks,
    running: Heap,
    path: Spans,
) -> None:
    left = output_blocks = 0
    for request in range(len(last_run)):
        path.set_to_path(tree, last_run[request])
        pinned.add(path)
        while running.size.entries:
            first = running.lowest()
            if running.key_of(first) > request and pinned.total() + output_blocks <= room_blocks:
                break
            running.withdraw(first)
            path.set_to_path(tree, last_run[first])
            pinned.take_back(path)
            output_blocks -= own_output_blocks[first]
            overlaps.leavers[left], left = first, left + 1
        overlaps.finished_before_request[request + 1], overlaps.output_blocks[request] = (
            left,
            output_blocks,
        )
        if ends_before[request] > request + 1 and pinned.total() <= room_blocks:
            overlaps.stays[request] = True
            running.insert(request, float(ends_before[request]), request)
            output_blocks += own_output_blocks[request]
        else:
            path.set_to_path(tree, last_run[request])
            pinned.take_back(path)
