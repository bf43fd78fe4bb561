"""Serve a trace through an offloading manager, one request at a time, as vLLM's scheduler would.

It runs in vLLM's own environment too, so it needs only numpy.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

# Makes a request's context from its id, prompt tokens and output tokens.
NewRequest = Callable[[str, int, int], Any]


@dataclass
class TraceClock:
    now_s: float = 0.0

    def __call__(self) -> float:
        return self.now_s


def workload_of(trace: Any, head_blocks: Any = None) -> dict[str, Any]:
    """The arrays of a Trace that `serve` needs. `head_blocks` are each request's hits in HBM."""
    columns = ("arrival_s", "input_tokens", "output_tokens", "last_run", "block_tokens")
    return {name: getattr(trace, name) for name in columns} | {
        "parent": trace.tree.parent,
        "first_block": trace.tree.first_block,
        "head_blocks": np.zeros(len(trace), int) if head_blocks is None else head_blocks,
    }


def key_of(block: int, group: int = 0) -> bytes:
    return block.to_bytes(32, "big") + group.to_bytes(4, "big")


def prompts_of(workload: Mapping[str, Any]) -> Iterator[list[int]]:
    parent, first_block = workload["parent"].tolist(), workload["first_block"].tolist()
    for run in workload["last_run"].tolist():
        runs = []
        while run >= 0:
            runs.append(run)
            run = parent[run]
        yield [block for r in runs[::-1] for block in range(first_block[r], first_block[r + 1])]


def serve(
    manager: Any,
    new_request: NewRequest,
    trigger: object,
    clock: TraceClock,
    workload: Mapping[str, Any],
    groups: int = 1,
) -> tuple[list[int], list[float]]:
    """Return each request's blocks loaded from DRAM, and the manager's CPU time for it."""
    block_tokens, loaded_blocks, times_s = int(workload["block_tokens"]), [], []
    columns = ("arrival_s", "input_tokens", "output_tokens", "head_blocks")
    rows = zip(prompts_of(workload), *(workload[name].tolist() for name in columns), strict=True)
    for number, (prompt, arrival_s, input_tokens, output_tokens, head) in enumerate(rows):
        clock.now_s = arrival_s
        request = new_request(str(number), input_tokens, output_tokens)
        keys = [key_of(block, group) for block in prompt for group in range(groups)]
        for index, key in enumerate(keys):
            request.set_offload_key_position(key, (index // groups + 1) * block_tokens)

        started_s = time.thread_time()
        manager.on_new_request(request)
        start = end = head * groups
        while end < len(keys) and manager.lookup(keys[end], request).name == "HIT":
            end += 1
        end -= end % groups
        if end > start:
            manager.prepare_load(keys[start:end], request)
            manager.complete_load(keys[start:end], request)
        offered = keys[end:] if end > start else keys
        stored = manager.prepare_store(offered, request, trigger=trigger)
        manager.complete_store(stored.keys_to_store, request, trigger=trigger)
        manager.on_request_finished(request)
        times_s.append(time.thread_time() - started_s)

        manager.get_stats()  # drains its histograms
        loaded_blocks.append((end - start) // groups)
    return loaded_blocks, times_s
