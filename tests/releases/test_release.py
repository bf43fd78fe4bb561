"""What release 6ee2eba wrote and offered still works. Its trace is the synthetic `chat`."""

import inspect
import json
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

import kvtune as api

RELEASE = Path(__file__).parent / "6ee2eba"
STORE, CONFIG = RELEASE / "store.parquet", RELEASE / "kvtune.toml"
MODEL = "--model llama-3.1-8b"
ON_CPU = "--device cpu --requests 12"
# The command line that wrote each document.
COMMANDS = {
    "analyze.json": ("analyze", STORE, MODEL),
    "replay.json": ("replay --config", CONFIG),
    "simulate.json": ("simulate", STORE, "--plan", RELEASE / "plan.json"),
    "validate.json": ("validate", STORE, ON_CPU, "--plan", RELEASE / "plan.json"),
    "plan.json": ("recommend --config", CONFIG),
    "plan-sglang-2-replicas.json": (
        "recommend",
        STORE,
        f"{MODEL} --engine sglang --replicas 2 --hbm 4GiB --dram 16GiB",
    ),
}


def read(name):
    return json.loads((RELEASE / name).read_text())


def document_of(kvtune, *command):
    run = kvtune(*command, "--json")
    assert run.code == 0, run.err
    return run.document


def key_paths(value, path=""):
    if isinstance(value, list):
        return {found for item in value for found in key_paths(item, f"{path}[]")}
    items = value.items() if isinstance(value, dict) else ()
    return {path}.union(*(key_paths(item, f"{path}.{key}") for key, item in items))


def opens_whole(kvtune, file):
    """The figures are what the release itself reported on these files."""
    unique_blocks, hit_tokens, fingerprint = {
        "store.parquet": (29_369, 221_744, "aa51cd095acf1378"),
        "store-generated.parquet": (38_249, 260_272, "d072141aa0255a04"),
    }[file.name]
    expected = read("analyze.json")["trace"]
    expected |= {"unique_blocks": unique_blocks, "fingerprint": fingerprint}
    report = document_of(kvtune, "analyze", file)
    assert expected.items() <= report["trace"].items()
    assert report["unlimited"]["hit_tokens"] == hit_tokens
    assert report["conversations"]["count"] == read("analyze.json")["conversations"]["count"]


def configures_recommend_and_replay(kvtune, file):
    def hits(replay):
        return [(r["policy"], r["capacity_blocks"], r["hit_tokens"]) for r in replay["results"]]

    assert hits(document_of(kvtune, "replay --config", file)) == hits(read("replay.json"))
    advice = document_of(kvtune, "recommend --config", file)
    assert [tier["capacity_bytes"] >> 30 for tier in advice["tiers"]] == [4, 16, 64]
    assert advice["running"]["tiers"][1]["policy"] == "vllm-offload-arc"
    assert [gate["limit"] for gate in advice["gates"]] == [0.05, 0.9]


def has_its_keys_still_written(kvtune, file):
    written = document_of(kvtune, *COMMANDS[file.name])
    assert key_paths(read(file.name)) - key_paths(written) == set()


def serves_simulate(kvtune, file):
    plan = read(file.name)
    settings = document_of(kvtune, "simulate", STORE, "--plan", file)["settings"]
    assert settings["replicas"] == plan["load"]["replicas"]
    assert all(settings[f"{tier['tier']}_policy"] == tier["policy"] for tier in plan["tiers"])


def serves_validate(kvtune, file):
    report = document_of(kvtune, "validate", STORE, ON_CPU, "--plan", file)
    assert report["failed_checks"] == []
    assert {arm["measured_hit_tokens"] - arm["simulated_hit_tokens"] for arm in report["arms"]} == {
        0
    }


def serves_as_baseline(kvtune, file):
    gates = document_of(kvtune, *COMMANDS[file.name], "--baseline", file)["gates"]
    passed = {gate["name"] for gate in gates if gate["passed"]}
    assert {"baseline_hit_ratio", "baseline_prefill_time"} <= passed


def serves_as_calibration(kvtune, file):
    settings = document_of(kvtune, *COMMANDS["plan.json"], "--calibration", file)["settings"]
    for rate in ("weight_flops_per_s", "dram_load_bytes_per_s", "ssd_load_bytes_per_s"):
        assert settings[rate] == read(file.name)[rate]


def has_its_metrics_still_written(kvtune, file):
    def names_and_labels(text):
        samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
        return {(sample.name, label) for sample in samples for label in sample.labels}

    written = kvtune(*COMMANDS["plan.json"], "--prometheus -").out
    assert names_and_labels(file.read_text()) - names_and_labels(written) == set()


def has_its_options_accepted(kvtune, file):
    for command, flags in read(file.name)["options"].items():
        refused = [flag for flag in [*flags, "--never"] if kvtune(command, flag, "1 --help").code]
        assert refused == ["--never"], command


def has_its_api_accepted(kvtune, file):
    surface = read(file.name)
    assert all(getattr(api, name) and name in api.__all__ for name in surface["names"])
    for name, parameters in surface["parameters"].items():
        owner, _, function = name.rpartition(".")
        signature = inspect.signature(getattr(getattr(api, owner) if owner else api, function))
        assert set(parameters) <= set(signature.parameters), name

    # Every parameter, at the release's default.
    trace = api.load(
        STORE, columns=None, id_scope=None, session_rows=None, only_model=(), only_tenant=()
    )
    model = {"tp": 1, "kv_dtype": "bf16"}
    analysis = trace.analyze(model=None, capacity=(), window=(), **model)
    assert analysis.unlimited.hit_tokens == read("analyze.json")["unlimited"]["hit_tokens"]
    replay = trace.replay("lru", "2048blocks", model=None, hit_rule="prefix", warmup=0.0, **model)
    frame = api.to_polars(records=replay.results)
    assert frame["hit_tokens"][0] == read("replay.json")["results"][0]["hit_tokens"]
    search = {"engine": "vllm", "objective": "prefill-time", "hit_rule": "prefix", "min_gain": 0.01}
    fleet = {"gpu": "h100", "replicas": 1, "router": "prefix", "ignore_load": False}
    advice = trace.recommend(
        "llama-3.1-8b", hbm=None, dram=None, ssd=None, **model, **search, **fleet
    )
    assert [tier.tier for tier in advice.tiers] == ["hbm"]


def has_its_names_accepted(kvtune, file):
    """Names are checked before any file is opened, so only a known one reaches the file's error."""
    uses = {
        "policies": "replay absent --capacity 1blocks --policy",
        "models": "analyze absent --model",
        "gpus": f"recommend absent {MODEL} --gpu",
        "formats": "analyze absent --format",
        "workloads": "synth --requests 1 -o -",
    }
    for kind, names in read(file.name)["lists"].items():
        assert set(names) <= {item["name"] for item in document_of(kvtune, "list", kind)["items"]}
        runs = {name: kvtune(uses[kind], name) for name in [*names, "never"]}
        refused = [name for name, run in runs.items() if run.code and "no such file" not in run.err]
        assert refused == ["never"]


PLAN_CHECKS = [has_its_keys_still_written, serves_simulate, serves_validate, serves_as_baseline]
CHECKS = {
    **{name: [has_its_keys_still_written] for name in COMMANDS},
    "plan.json": PLAN_CHECKS,
    "plan-sglang-2-replicas.json": PLAN_CHECKS,
    "store.parquet": [opens_whole],
    "store-generated.parquet": [opens_whole],
    "kvtune.toml": [configures_recommend_and_replay],
    "calibration.json": [serves_as_calibration],
    "metrics.prom": [has_its_metrics_still_written],
    "surface.json": [has_its_options_accepted, has_its_api_accepted, has_its_names_accepted],
}


@pytest.mark.parametrize(("name", "check"), [(n, check) for n in CHECKS for check in CHECKS[n]])
def test_a_released_file(kvtune, name, check):
    check(kvtune, RELEASE / name)


def test_no_file_is_left_unused():
    assert {file.name for file in RELEASE.iterdir()} == set(CHECKS)
