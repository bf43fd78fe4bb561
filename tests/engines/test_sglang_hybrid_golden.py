"""SGLang's separate pools, against counts from its real scheduler."""

import csv

import numpy as np
import pytest

from kvtune.analysis.accounting import Accounting
from kvtune.engines.sglang.layout import pool_layout
from kvtune.models.catalog import load_model
from kvtune.models.gpus import load_gpu
from kvtune.models.replica import Replica
from kvtune.sim.replay import Replayer
from kvtune.sim.serving import Serving
from kvtune.traces.load import load_trace
from kvtune.traces.options import ReadOptions
from kvtune.traces.shaping import select
from tests.support.replays import tier
from tests.support.shared_data import GOLDEN

# A request that ends with its prefill keeps more, and a page of one token falls into the trap of
# a trace's partial last block. Neither is simulated.
with (GOLDEN / "sglang_hybrid_hits.csv").open() as file:
    ROWS = [r for r in csv.DictReader(file) if r["output_tokens"] == "2" and r["page_size"] != "1"]


def simulated_hit_tokens(row, path):
    trace = load_trace([path], ReadOptions(block_tokens=int(row["trace_block_size"])))
    trace = select(trace, np.arange(len(trace)) < int(row["requests"]))
    replica, page = Replica(load_model(row["model"]), load_gpu("b200")), int(row["page_size"])
    full, other = pool_layout(replica, page).groups
    full_bytes = int(row["full_tokens"]) // page * full.slot_bytes
    if row["state_slots"]:
        other_bytes = int(row["state_slots"]) * other.slot_bytes
        knobs = (
            f"mamba_ratio={other_bytes / full_bytes}:checkpoints_level={row['checkpoints_level']}"
        )
    else:
        other_bytes = int(row["window_tokens"]) // page * other.slot_bytes
        knobs = f"swa_ratio={int(row['window_tokens']) / int(row['full_tokens'])}"
    blocks = -(-(full_bytes + other_bytes) // (trace.block_tokens * replica.kv_bytes_per_token))
    serving = Serving.one_at_a_time(
        replica,
        trace,
        page,
        max_num_batched_tokens=int(row["chunked_prefill_size"]),
        async_scheduling=row["overlap"] == "True",
    )
    replayer = Replayer(trace, Accounting(trace, replica).prefix_cost, serving=serving)
    return replayer.run([tier(f"sglang-lru:{knobs}", blocks)]).ledger.hit_blocks.sum() * page


@pytest.mark.parametrize("row", ROWS, ids=lambda row: "-".join(list(row.values())[:12]))
def test_hits_are_close_to_those_of_sglang(row, request):
    path = GOLDEN / row["trace"]
    if not path.exists():
        path = request.getfixturevalue("shared") / "traces/slices" / row["trace"]
    error = (simulated_hit_tokens(row, path) - int(row["hit_tokens"])) / int(row["prompt_tokens"])
    if row["state_slots"]:  # a state takes 77,266,944 bytes, and a token 24,576
        side_ratio = int(row["state_slots"]) * 77_266_944 / (int(row["full_tokens"]) * 24_576)
    else:
        side_ratio = int(row["window_tokens"]) / int(row["full_tokens"])
    # SGLang frees a leaf with its window or state, which matters where that pool is very small.
    assert (-0.008 if side_ratio > 0.7 else -0.042) < error < 0.012
