"""The plug-in inside vLLM 0.35.0's real `CPUOffloadingManager`. Opt in with KVTUNE_VLLM_PYTHON."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from benchmarks.plugin_driver import workload_of
from benchmarks.plugin_runs import Job, run_in_vllm
from kvtune.models.catalog import load_model
from kvtune.plugins.vllm.settings import environment_for
from kvtune.sim.replay import Replayer
from tests.support.replays import tier
from tests.support.shared_data import shared_trace

PYTHON = os.environ.get("KVTUNE_VLLM_PYTHON")
pytestmark = pytest.mark.skipif(
    not PYTHON, reason="set KVTUNE_VLLM_PYTHON to a Python that can import vLLM 0.35.0"
)


def test_it_loads_by_its_module_path_and_keeps_the_contract_in_a_storm():
    command = [PYTHON, "-m", "tests.support.plugin_storm"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("capacity", "hbm_blocks", "least_gain"),
    [(4_000, 0, 1.8), (16_000, 0, 1), (64_000, 0, 1), (4_000, 1_000, 1.8)],
)
def test_it_beats_the_built_in_policies_as_predicted(shared, capacity, hbm_blocks, least_gain):
    trace, model = shared_trace(shared, "conversation"), load_model("qwen3-coder-30b-a3b")
    costs = model.prefill_flops(np.arange(trace.longest_blocks + 1) * trace.block_tokens)
    above = [tier("vllm-lru", hbm_blocks)] if hbm_blocks else []
    tiers = [*above, tier("vllm-offload-forecast", capacity)]
    hits = Replayer(trace, costs).run(tiers).ledger.hit_blocks
    head = hits[:-1].sum(axis=0)
    settings = [("plug-in", 0), ("lru", 0), ("lru", 2), ("arc", 0), ("arc", 2)]
    jobs = [Job(workload_of(trace, head), name, capacity, count) for name, count in settings]
    results = run_in_vllm(PYTHON, jobs, environment_for(model))

    ours, lru, *others = (costs[head + result["loaded_blocks"]].sum() for result in results)
    assert ours >= max(least_gain * lru, *others)
    point = model.prefill_flops(trace.input_tokens).sum() / 100
    assert ours == pytest.approx(costs[hits.sum(axis=0)].sum(), abs=point)
