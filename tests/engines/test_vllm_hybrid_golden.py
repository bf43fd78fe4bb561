"""Hybrid models under vLLM, against counts from its real planner and scheduler."""

import csv
import gzip
import json
from dataclasses import replace
from functools import cache

import pytest

from kvtune.analysis.accounting import Accounting
from kvtune.cache.plan import Plan
from kvtune.engines.engine import Batching
from kvtune.engines.vllm import hybrid
from kvtune.models.catalog import load_model
from kvtune.models.cost import CostModel
from kvtune.models.gpus import load_gpu
from kvtune.models.replica import Replica
from kvtune.sim.deployment import Deployment
from kvtune.sim.fleet import run_fleet
from kvtune.sim.replay import Replayer
from kvtune.traces.load import load_trace
from kvtune.traces.options import ReadOptions
from tests.support.replays import tier
from tests.support.shared_data import GOLDEN

with (GOLDEN / "vllm_hybrid_hits.csv").open() as file:
    ROWS = [row for row in csv.DictReader(file) if row["shared_prefix_checkpoint"] == "0"]


def rows_where(is_wanted):
    rows = [row for row in ROWS if is_wanted(row)]
    return pytest.mark.parametrize("row", rows, ids=lambda row: "-".join(list(row.values())[:15]))


def is_trapped(row):
    """vLLM then keeps its resume point inside a block that the trace gives an id of its own."""
    return row["trace"] == "conversation-0-2000" and row["block_size_flag"] == "64"


def is_prompts_in_hbm(row):
    return row["decode"] == "0" and not row["dram_bytes"]


def id_tokens(row):
    return 64 if row["trace"].startswith("agentic") else 512


def slice_path(shared, row):
    return shared / "traces/slices" / f"{row['trace']}.jsonl.gz"


@cache
def trace_at(path, block_tokens):
    return load_trace([path], ReadOptions(block_tokens=block_tokens))


def replayed_hit_tokens(kvtune, path, row, block_tokens):
    options = (
        f"--model {row['model']} --tp {row['tp']} --state-dtype {row['ssm_dtype']} "
        f"--capacity {row['pool_bytes']}B --page-size {row['block_size_flag']} "
        f"--max-num-batched-tokens {row['max_num_batched_tokens']} "
        f"--retention-interval {row['retention_interval']} --block-size {block_tokens}"
    )
    options += f" --match-unit {row['prefix_match_unit']}" * bool(row["prefix_match_unit"])
    options += " --no-hybrid-manager" * (row["hybrid_manager"] == "0")
    options += " --async-scheduling" * (row["async_scheduling"] == "1")
    done = kvtune("replay", path, "--policy vllm-lru --json", options)
    assert done.code == 0, done.err
    return done.document["results"][0]["hit_tokens"]


@rows_where(lambda row: is_prompts_in_hbm(row) and not is_trapped(row))
def test_replay_matches_to_the_token(row, shared, kvtune, monkeypatch):
    if row["prefill_checkpoint"] == "none":
        usual = hybrid.slot_layout
        monkeypatch.setattr(
            hybrid,
            "slot_layout",
            lambda *args, **kwargs: replace(usual(*args, **kwargs), checkpoints_in_step=False),
        )
    hit_tokens = replayed_hit_tokens(kvtune, slice_path(shared, row), row, id_tokens(row))
    assert hit_tokens == int(row["hit_tokens"])


@rows_where(is_trapped)
def test_ids_for_every_page_give_vllms_count_with_its_false_misses(row, shared, kvtune, tmp_path):
    with (
        gzip.open(slice_path(shared, row)) as lines,
        (path := tmp_path / "t.jsonl").open("w") as out,
    ):
        for request in map(json.loads, lines):
            ids = [8 * block + page for block in request["hash_ids"] for page in range(8)]
            request["hash_ids"] = ids[: -(-request["input_length"] // 64)]
            print(json.dumps(request), file=out)
    assert replayed_hit_tokens(kvtune, path, row, 64) == int(row["hit_tokens"])


@rows_where(is_trapped)
def test_a_partial_last_block_causes_no_false_misses(row, shared, kvtune):
    twin = row | {"trace": f"{row['trace']}-trim"}
    (trimmed,) = (r for r in ROWS if list(r.values())[:15] == list(twin.values())[:15])
    hit_tokens = replayed_hit_tokens(kvtune, slice_path(shared, row), row, 512)
    assert hit_tokens == pytest.approx(int(trimmed["hit_tokens"]), rel=0.01)


def deployment_of(row, trace):
    replica = Replica(load_model(row["model"]), load_gpu("h100"), int(row["tp"]))
    block_bytes = trace.block_tokens * replica.kv_bytes_per_token
    tiers = {"hbm": tier("vllm-lru", int(row["pool_bytes"]) // block_bytes)}
    if row["dram_bytes"]:
        tiers["dram"] = tier("vllm-offload-lru", int(row["dram_bytes"]) // block_bytes)
    plan = Plan(tuple(tiers), tuple(tiers.values()))
    one_at_a_time = Batching(int(row["max_num_batched_tokens"]), 1, async_scheduling=False)
    return Deployment(
        CostModel.for_replica(replica), plan, one_at_a_time, int(row["block_size_flag"])
    )


@rows_where(lambda row: row["dram_bytes"])
def test_replay_with_dram_is_within_a_third_of_a_point(row, shared):
    trace = trace_at(slice_path(shared, row), id_tokens(row))
    on = deployment_of(row, trace)
    replayer = Replayer(trace, Accounting(trace, on.cost.replica).prefix_cost, serving=on.serving)
    outcome = replayer.run(on.plan.tiers)
    hit_tokens = outcome.ledger.hit_blocks.sum() * outcome.block_tokens
    assert abs(hit_tokens - int(row["hit_tokens"])) < 0.003 * int(row["prompt_tokens"])


@rows_where(lambda row: not is_prompts_in_hbm(row))
def test_the_fleet_is_within_a_third_of_a_point(row, shared):
    trace = trace_at(slice_path(shared, row), id_tokens(row))
    if row["decode"] == "0":
        trace = replace(trace, output_tokens=0 * trace.output_tokens + 1)
    hit_tokens = run_fleet(trace, deployment_of(row, trace)).requests.hit_tokens.sum()
    assert abs(hit_tokens - int(row["hit_tokens"])) < 0.003 * int(row["prompt_tokens"])


@rows_where(lambda row: row["async_scheduling"] == "1" or row["prefix_match_unit"] == "512")
def test_the_fleet_matches_to_the_token_when_it_runs_one_request_at_a_time(row, shared):
    trace = trace_at(slice_path(shared, row), id_tokens(row))
    trace = replace(trace, output_tokens=0 * trace.output_tokens + 1)
    on = deployment_of(row, trace)
    plan = on.plan.with_policy(0, f"vllm-lru:match_unit={row['prefix_match_unit'] or 0}")
    batching = replace(on.batching, async_scheduling=row["async_scheduling"] == "1")
    run = run_fleet(trace, replace(on, plan=plan, batching=batching))
    assert run.requests.hit_tokens.sum() == int(row["hit_tokens"])
