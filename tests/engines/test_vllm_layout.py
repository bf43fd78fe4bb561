import csv
from pathlib import Path

import pytest

from kvtune.engines.vllm.layout import slot_layout
from kvtune.errors import InputError
from kvtune.models.catalog import load_model
from kvtune.models.gpus import load_gpu
from kvtune.models.replica import Replica

LETTERS = {"full": "F", "windowed": "S", "chunked": "C", "recurrent": "M"}


def replica(model, **options):
    return Replica(load_model(model), load_gpu("h100"), **options)


def test_the_layouts_of_the_real_scheduler_runs(shared):
    rows = list(csv.DictReader(Path(shared, "golden/hybrid_hits.csv").read_text().splitlines()))
    assert rows
    for row in rows:
        served = replica(row["model"], tp=int(row["tp"]), state_dtype=row["ssm_dtype"])
        is_hybrid = row["hybrid_manager"] == "1"
        groups = slot_layout(served, int(row["block_size_flag"]), hybrid_manager=is_hybrid).groups
        assert " ".join(f"{LETTERS[g.kind]}{g.layers}" for g in groups) == row["groups"]
        sizes = {(group.block_tokens, group.slot_bytes) for group in groups}
        assert sizes == {(int(row["block_size"]), int(row["bytes_per_block"]))}


def test_recurrent_layers_need_the_hybrid_manager():
    with pytest.raises(InputError, match="can't start qwen3-next-80b-a3b"):
        slot_layout(replica("qwen3-next-80b-a3b"), 64, hybrid_manager=False)


def test_context_parallel_ranks_each_hold_a_page_of_a_block():
    (group,) = slot_layout(replica("deepseek-v3", tp=8, dcp=8), 64).groups
    assert (group.block_tokens, group.slot_bytes) == (8 * 64, 8 * 64 * 70_272)
