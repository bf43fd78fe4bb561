"""`simulate --plan` gives what `recommend` reported, unless an option replaces the plan's."""

import json
import random

import pytest

from kvtune import load
from kvtune.records.choices import EngineName, Objective, RouterName

FIGURES = ("token_hit_ratio", "ttft_mean_s", "ttft_p50_s", "ttft_p90_s", "ttft_p99_s")
FLEET = "--model llama-3.1-8b --hbm 3GiB --dram 8GiB"


@pytest.fixture
def synthetic(kvtune, tmp_path):
    def write(options="chat --requests 300", name="trace.jsonl"):
        assert kvtune("synth", options, "-o", tmp_path / name).code == 0
        return tmp_path / name

    return write


@pytest.fixture
def planned(kvtune, tmp_path):
    def write(*arguments):
        done = kvtune("recommend", *arguments, "--json")
        assert done.code == 0, done.err
        (tmp_path / "plan.json").write_text(done.out)
        return done.document, tmp_path / "plan.json"

    return write


def figures(result):
    return {key: result[key] for key in FIGURES}


def codes(document):
    return [warning["code"] for warning in document["warnings"]]


@pytest.mark.parametrize("seed", range(24))
def test_recommend_and_simulate_agree(kvtune, synthetic, planned, seed):
    rng = random.Random(seed)
    workload, block_tokens = rng.choice(["chat", "rag", "shared-prefix"]), rng.choice([16, 256])
    trace = synthetic(f"{workload} --requests 250 --seed {seed} --block-size {block_tokens}")
    options = [
        f"--model {rng.choice(['llama-3.1-8b', 'qwen3-coder-30b-a3b --tp 2 --kv-dtype fp8'])}",
        f"--engine {list(EngineName)[seed % 4]} --router {list(RouterName)[seed // 4]}",
        f"--replicas {rng.choice([1, 2, 5])} --objective {rng.choice(list(Objective))}",
        f"--hbm {rng.choice([12, 40])}ktokens --min-gain {rng.choice([0, 0.01])}",
        rng.choice(["", "--dram 150ktokens", "--dram 100ktokens --ssd 1Mtokens"]),
        rng.choice(["", "--rate 4", "--count-generated", "--sample 0.8 --rate 0.5", "--until 40s"]),
    ]
    advice, plan = planned(trace, *options)
    simulated = kvtune("simulate", trace, "--json --plan", plan).document
    (result,) = simulated["results"]
    assert figures(result) == figures(advice["recommended"])
    assert simulated["trace"] == advice["trace"]
    hit_tokens = sum(tier["hit_tokens"] for tier in advice["tiers"])
    assert hit_tokens == pytest.approx(result["hit_tokens"] / advice["load"]["replicas"], abs=1.5)


@pytest.mark.parametrize(
    "option",
    [
        "--rate 3",
        "--until 30s",
        "--time-unit ms",
        "--replicas 3",
        "--router sticky",
        "--dram 5GiB",
        "--ssd 50GiB",
        "--gpu a100",
        "--tp 2",
        "--kv-dtype fp8",
        "--model qwen3-coder-30b-a3b",
        "--utilization 0.3",
        "--engine sglang",
    ],
)
def test_an_option_replaces_the_plans(kvtune, synthetic, planned, option):
    trace = synthetic()
    given = f"{FLEET} --rate 0.002 --time-unit us --replicas 2 --router random --utilization 0.4"
    given = given.replace("0.002 --time-unit us", "2") if "until" in option else given
    _, plan = planned(trace, given, "--min-gain 1")
    with_plan = kvtune("simulate", trace, option, "--json --plan", plan).document
    without = kvtune(
        "simulate",
        trace,
        given.replace("--router random", "") if "--router" in option else given,
        option,
        "--json",
    ).document
    assert with_plan["results"] == without["results"]


def test_a_plan_keeps_its_price_and_not_its_gpus_defaults(kvtune, synthetic, planned):
    trace = synthetic()
    _, plan = planned(trace, FLEET, "--gpu-price 3")
    settings = kvtune("simulate", trace, "--gpu a100 --json --plan", plan).document["settings"]
    assert (settings["gpu_price_per_hour"], settings["max_num_batched_tokens"]) == (3, 2048)


def test_python_reads_the_files_as_the_plan_did(synthetic):
    trace = synthetic()
    plan = load(trace, time_unit="us").recommend("llama-3.1-8b", hbm="3GiB")
    assert load(trace).simulate(plan=plan).trace == plan.trace != load(trace).summary


def test_a_tier_that_the_plans_policies_rule_out_is_refused(kvtune, synthetic, planned):
    trace = synthetic()
    advice, plan = planned(trace, FLEET)
    advice["tiers"][1]["policy"] = "vllm-offload-lru:store_threshold=2"
    plan.write_text(json.dumps(advice))
    done = kvtune("simulate", trace, "--ssd 1TB --plan", plan)
    assert (done.code, "rejects store_threshold" in done.err) == (2, True)


def test_each_remedys_options_give_its_figures(kvtune, synthetic):
    command = (
        "simulate",
        synthetic(),
        "--model llama-3.1-70b --tp 2 --hbm 20ktokens --rate 9 --json",
    )
    remedies = kvtune(*command).document["remedies"]
    assert "fp8" in [remedy["remedy"] for remedy in remedies]
    for remedy in remedies:
        (result,) = kvtune(*command, *remedy["options"]).document["results"]
        assert figures(result) == figures(remedy)


def test_a_store_is_not_shaped_twice(kvtune, synthetic, planned, tmp_path):
    raw, store = synthetic(), tmp_path / "twice.parquet"
    kvtune("ingest", raw, "--rate 2 -o", store)
    for made_on, shaping in ((raw, "--rate 2 --format mooncake"), (store, ""), (store, "--rate 3")):
        advice, plan = planned(made_on, FLEET, shaping)
        for trace in (raw, store):
            simulated = kvtune("simulate", trace, "--json --plan", plan).document
            assert simulated["trace"] == advice["trace"]
            assert "option_without_effect" not in codes(simulated)


def test_another_trace_is_served_with_a_warning(kvtune, synthetic, planned):
    _, plan = planned(synthetic(), FLEET)
    other = synthetic("chat --requests 200", "other.jsonl")
    assert "plan_for_another_trace" in codes(
        kvtune("simulate", other, "--json --plan", plan).document
    )


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ({"shaping": [{"only_tenants_count": 2}]}, "Add --only-tenant"),
        ({"shaping": [{"rate_factor": -1}]}, "--plan: its --rate"),
        ({"shaping": "fast"}, "no list of steps"),
        ({"replicas": 0}, "replicas"),
        ({"router": "nearest"}, "router"),
    ],
)
def test_a_plan_that_cannot_be_applied_is_refused(kvtune, synthetic, planned, edit, words):
    trace = synthetic()
    advice, plan = planned(trace, FLEET)
    plan.write_text(json.dumps(advice | {"settings": advice["settings"] | edit}))
    done = kvtune("simulate", trace, "--plan", plan)
    assert (done.code, words in done.err) == (2, True)
