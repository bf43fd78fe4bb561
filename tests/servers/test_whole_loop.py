"""Serve, record, recommend, restart with the printed flags, and validate against the server."""

import json
import random

import pytest

from kvtune.models.catalog import load_model
from kvtune.models.cost import CostModel
from kvtune.models.gpus import load_gpu
from kvtune.models.replica import Replica
from kvtune.traces.store import write_store
from tests.support.servers import vllm_server, write_step_times
from tests.support.traces import trace_of

MODEL, POOL_BLOCKS, BLOCK_BYTES = "llama-3.1-8b", 200, 64 * 131_072
RECORDER = ["--scheduler-cls", "kvtune.engines.vllm_plugin.Recorder"]
REPORTS_HITS = ["--enable-prompt-tokens-details"]


def write_traffic(path):
    """Twelve documents that would fit in HBM, and between them prompts that never come again."""
    rng = random.Random(0)
    documents = [range(100 * n, 100 * n + 8) for n in range(12)]
    one_offs = [range(100 * n, 100 * n + 16) for n in range(12, 612)]
    prompts = [list(prompt) for once in one_offs for prompt in (once, rng.choice(documents))]
    sizes = {"block_tokens": 64, "extra_tokens": 7, "output_tokens": 2}
    write_store(trace_of(prompts, times_s=[n / 20 for n in range(1200)], **sizes), path)
    return path


def test_the_recommended_flags_deliver_what_the_recording_promised(kvtune, tmp_path):
    traffic, recording = write_traffic(tmp_path / "traffic.parquet"), tmp_path / "recording"
    cost = CostModel.for_replica(Replica(load_model(MODEL), gpu=load_gpu("h100")))
    times = write_step_times(tmp_path / "times.npz", cost)
    records = {"KVTUNE_RECORD_DIR": str(recording), "VLLM_WORKER_SHUTDOWN_TIMEOUT_SECONDS": "20"}
    server = (tmp_path, MODEL, POOL_BLOCKS * BLOCK_BYTES)
    flags = [*RECORDER, *REPORTS_HITS, "--max-model-len", "auto"]
    with vllm_server(*server, flags, times | records) as url:
        before = kvtune("validate", traffic, "--json --url", url).document["server"]

    fleet = f"--model {MODEL} --num-gpu-blocks {POOL_BLOCKS} --json"
    plan = kvtune("recommend", recording, fleet).document
    assert plan["trace"]["requests"] == before["answered_requests"] == 1200
    assert plan["default"]["token_hit_ratio"] == pytest.approx(before["token_hit_ratio"], abs=0.01)
    assert plan["tiers"][0]["policy"] == "vllm-forecast"

    (path := tmp_path / "plan.json").write_text(json.dumps(plan))
    flags, variables = plan["engine_args"] + REPORTS_HITS, plan["launch"]["environment"]
    with vllm_server(*server, flags, times | variables) as url:
        report = kvtune("validate", recording, "--json --url", url, "--plan", path).document
    assert report["verdict"] == "confirmed"
    assert report["server"]["token_hit_ratio"] > before["token_hit_ratio"] + 0.06
