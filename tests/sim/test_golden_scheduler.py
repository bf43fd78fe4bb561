"""Against vLLM's real scheduler, on the first 200 conversation requests, all queued at once."""

import csv
from dataclasses import replace

import numpy as np
import pytest

from kvtune.sim.deployment import Batching
from kvtune.traces.shaping import reblock, select
from tests.support.serving import served
from tests.support.shared_data import shared_trace

COUNTS = ("steps", "preemptions", "resume_hit_tokens", "scheduled_tokens", "peak_running")


@pytest.mark.parametrize("run", range(7))
def test_every_count_is_vllms(shared, run):
    with (shared / "golden/scheduler_runs.csv").open() as file:
        golden = list(csv.DictReader(file))[run]
    whole = shared_trace(shared, "conversation")
    trace = replace(select(whole, np.arange(len(whole)) < 200), arrival_s=np.zeros(200))
    batching = Batching(
        int(golden["max_num_batched_tokens"]),
        int(golden["max_num_seqs"]),
        golden["reserve_full_isl"] == "True",
        float(golden["watermark"]),
    )
    usable_pages = int(golden["capacity_blocks"])
    paged = reblock(trace, int(golden["block_size"]))
    result = served(paged, ("vllm-lru", usable_pages), batching=batching)
    counts = result.counts | {"hit_tokens": result.requests.hit_tokens.sum()}
    keys = (*COUNTS, "hit_tokens")
    assert {key: counts[key] for key in keys} == {key: int(golden[key]) for key in keys}
