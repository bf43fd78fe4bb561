"""Against vLLM's real scheduler, on a trace's first 200 requests, all queued at once."""

from dataclasses import replace

import numpy as np
import pytest

from kvtune.engines.engine import Batching
from kvtune.traces.shaping import reblock, select
from tests.support.serving import served
from tests.support.shared_data import generated_rows, generated_trace, golden_rows, shared_trace

COUNTS = ("steps", "preemptions", "resume_hit_tokens", "scheduled_tokens", "peak_running")


def assert_counts_match(whole, golden):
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


@pytest.mark.parametrize("golden", generated_rows("scheduler_runs"), ids=lambda row: row["run"])
def test_every_count_on_a_generated_trace_is_vllms(golden):
    assert_counts_match(generated_trace(golden["trace"]), golden)


@pytest.mark.parametrize("run", range(7))
def test_every_count_on_a_public_trace_is_vllms(shared, run):
    golden = golden_rows(shared, "scheduler_runs")[run]
    assert_counts_match(shared_trace(shared, "conversation"), golden)
