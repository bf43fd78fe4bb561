"""`validate --url` against vLLM. Its stub's steps are slower than kvtune's defaults."""

import json
import random
from dataclasses import replace

import pytest

from kvtune.live.client import Usage
from kvtune.models.catalog import load_model
from kvtune.models.cost import CostModel
from kvtune.models.gpus import load_gpu
from kvtune.models.replica import Replica
from kvtune.traces.store import write_store
from tests.support.servers import vllm_server, write_step_times
from tests.support.traces import trace_of

MODEL = "llama-3.1-8b"
POOL_PAGES = 256
PAGE_BYTES = 64 * 131_072
RATES = {"weight_flops_per_s": 200e12, "attention_flops_per_s": 200e12, "memory_bytes_per_s": 1e12}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vllm")
    cost = CostModel.for_replica(Replica(load_model(MODEL), gpu=load_gpu("h100")))
    times = write_step_times(folder / "times.npz", replace(cost, stated=RATES))
    flags = ["--max-model-len", "8192", "--enable-prompt-tokens-details"]
    with vllm_server(folder, MODEL, (POOL_PAGES + 1) * PAGE_BYTES, flags, times) as url:
        yield url


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    """Twenty documents of 320 to 3,328 tokens, twice what the pool holds. The short are popular."""
    rng = random.Random(0)
    documents = [[1000 * n + block for block in range(5 + 5 * n // 2)] for n in range(20)]
    prompts = rng.choices(documents, [1 / (n + 4) for n in range(20)], k=70)
    path = tmp_path_factory.mktemp("trace") / "documents.parquet"
    times_s = [n / 6 for n in range(70)]
    sizes = {"block_tokens": 64, "extra_tokens": 7, "output_tokens": 6}
    write_store(trace_of(prompts, times_s=times_s, **sizes), path)
    return path


@pytest.fixture
def validate(kvtune, trace, url, tmp_path):
    def run(pool_pages, *options):
        fleet = f"--model {MODEL} --hbm {pool_pages}blocks --json"
        plan = kvtune("recommend", trace, fleet).document
        plan["tiers"][0]["policy"] = "vllm-lru"
        (path := tmp_path / "plan.json").write_text(json.dumps(plan))
        return kvtune("validate", trace, "--json --url", url, "--plan", path, *options)

    return run


def test_a_true_plan_is_confirmed_and_calibrates(validate, kvtune, trace, tmp_path):
    path = tmp_path / "calibration.json"
    report = validate(POOL_PAGES, "--one-at-a-time --write-calibration", path).document
    server, arm = report["server"], report["arms"][0]
    assert (report["verdict"], server["hit_source"]) == ("confirmed", "usage")
    assert (server["answered_requests"], server["other_input_tokens"]) == (70, 0)
    assert arm["measured_hit_tokens"] == arm["simulated_hit_tokens"]

    # The defaults are about three times these rates.
    options = (f"--model {MODEL} --json --calibration", path)
    settings = kvtune("simulate", trace, *options).document["settings"]
    for name in ("weight_flops_per_s", "memory_bytes_per_s"):
        assert 0.5 < settings[name] / RATES[name] < 1.6


def test_in_time_with_metrics_alone(validate, monkeypatch):
    monkeypatch.setattr(Usage, "cached_tokens", None)  # as without the server's flag
    report = validate(POOL_PAGES).document
    server, arm = report["server"], report["arms"][0]
    assert (report["verdict"], server["hit_source"]) == ("confirmed", "metrics")
    error_tokens = abs(arm["measured_hit_tokens"] - arm["simulated_hit_tokens"])
    assert error_tokens <= 0.01 * server["input_tokens"]


def test_a_plan_for_a_larger_pool_is_refuted(validate):
    run = validate(2 * POOL_PAGES, "--one-at-a-time")
    assert (run.code, run.document["verdict"]) == (1, "refuted")


def test_a_prompt_past_the_context_is_counted(kvtune, url, tmp_path):
    write_store(trace_of([[1], list(range(600))]), path := tmp_path / "long.parquet")
    server = kvtune("validate", path, "--one-at-a-time --json --url", url).document["server"]
    assert [(each["kind"], each["requests"]) for each in server["failures"]] == [("too_long", 1)]
