"""The Python API, and a policy from another package."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

import kvtune as api
from tests.support.tiny_model import save_tiny_model

CHAT = "sample_traces/chat.jsonl.gz"
MODEL = "llama-3.1-8b"
OUTSIDE = """
def recency(block):
    return block.last_request

def frequency(block):
    return block.uses

def broken(block):
    return block.colour
"""


@pytest.fixture(autouse=True)
def in_the_repository(pytestconfig, monkeypatch):
    monkeypatch.chdir(pytestconfig.rootpath)


def examples(language):
    page = Path("docs/python.md").read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.MULTILINE | re.DOTALL)


def test_results_are_the_commands_documents(kvtune):
    trace, model = api.load(CHAT, until="60s"), "llama-3.1-8b"
    for result, command in (
        (trace.analyze(model=model, capacity="4GiB"), "analyze --capacity 4GiB"),
        (trace.recommend(model, hbm="8GiB", replicas=2), "recommend --hbm 8GiB --replicas 2"),
        (trace.simulate(model, router=["random"], seed=1), "simulate --router random --seed 1"),
    ):
        document = kvtune(command, CHAT, "--until 60s --json --model", model).document
        assert json.loads(msgspec.json.encode(result)) == document


def test_gates_prices_and_what_is_running(letters):
    options = {"hbm": "2blocks", "dram": "9blocks", "running": {"dram": "vllm-offload-arc"}}
    advice = api.load(letters("ABAB")).recommend(
        MODEL, **options, min_hit_ratio=0.9, gpu_price=2, dram_price=0.5
    )
    assert advice.running.tiers[1].policy == "vllm-offload-arc"
    assert [(gate.name, gate.passed) for gate in advice.gates] == [("min_hit_ratio", False)]
    assert advice.settings["dram_price_per_gib_month"] == 0.5
    worse = api.load(letters("ABCD")).recommend(MODEL, **options, baseline=advice)
    assert [gate.passed for gate in worse.gates] == [False, False]


def test_a_plan_is_a_result_or_its_file(tmp_path, letters):
    trace = api.load(letters("ABAB"))
    plan = trace.recommend(MODEL, hbm="9blocks", dram="20blocks")
    file = tmp_path / "plan.json"
    file.write_bytes(msgspec.json.encode(plan))
    report = trace.simulate(plan=plan)
    assert isinstance(report, api.SimulationReport)
    assert report == trace.simulate(plan=file)
    assert report.settings["dram_policy"] == plan.tiers[1].policy
    validation = trace.validate(plan, device="cpu")
    assert isinstance(validation, api.Validation)
    assert validation.failed_checks == []


def test_traces_are_written(tmp_path):
    raw, store = tmp_path / "chat.jsonl", tmp_path / "chat.parquet"
    assert api.synthesize("chat", raw, requests=30).trace.requests == 30
    written = api.load(raw).ingest(store)
    assert isinstance(written, api.WrittenTrace)
    assert api.load(store).summary == api.load(raw).summary == written.trace
    with pytest.raises(api.InputError, match="among the traces being read"):
        api.load(raw).ingest(raw)


def test_commands_without_a_trace(kvtune, tmp_path):
    assert "h100" in [item["name"] for item in api.list_known("gpus").items]
    assert api.json_schema("replay") == kvtune("schema replay").document
    options = {"method": "window", "budget": 0.5, "tokens": 64, "recall_prompts": 0}
    retention = api.measure_retention(model=save_tiny_model(tmp_path), **options)
    assert isinstance(retention, api.Retention)
    assert "window" in [result.method for result in retention.results]


def test_frames(letters):
    replay = api.load(letters("AAXYZA")).replay(["lru", "lfu"], "3blocks")
    assert isinstance(replay, api.Replay)
    frame = api.to_polars(replay.results)
    assert frame.select("policy", "hit_blocks").rows() == [("lru", 1), ("lfu", 2)]
    assert api.to_polars(replay.trace)["requests"].to_list() == [6]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda trace: trace.replay("lru", 4000), "4000blocks"),
        (lambda trace: trace.recommend("llama-3.1-8b", engine="vlm"), "vllm"),
        (lambda trace: trace.recommend("llama-3.1-8b", replicas=0), "--replicas"),
        (lambda trace: trace.replay([], "1blocks"), "--policy is missing"),
        (lambda trace: trace.analyze(capcity="1blocks"), "Did you mean 'capacity'"),
        (lambda trace: trace.analyze(model=MODEL, tp="2"), "must be a whole number"),
        (lambda trace: trace.simulate(plan=trace.analyze()), "--plan: .* what `recommend` returns"),
        (lambda trace: api.load(CHAT, blocksize=4), "Did you mean 'block_size'"),
        (lambda trace: api.load(CHAT, count_generated="no"), "must be true or false"),
        (lambda trace: api.load("missing.jsonl"), "no such file"),
    ],
)
def test_mistakes_are_input_errors(letters, mistake, words):
    with pytest.raises(api.InputError, match=words):
        mistake(api.load(letters("AB")))


def test_importing_is_light_and_every_name_exists():
    script = "import sys, kvtune; assert not {'numpy', 'numba', 'polars'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert all(getattr(api, name).__doc__ for name in api.__all__)


def test_the_api_imports_no_typer_and_prints_nothing(letters):
    script = (
        "import sys, kvtune; trace = kvtune.load(sys.argv[1]); trace.analyze(); "
        f"trace.simulate(plan=trace.recommend({MODEL!r})); "
        "assert not {'typer', 'click', 'rich', 'kvtune.cli'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script, letters("ABAB")], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


def test_the_manuals_example_runs(capsys):
    exec(examples("python")[0], {})
    assert "token_hit_ratio" in capsys.readouterr().out


def test_policies_from_an_entry_point(tmp_path, letters):
    (tmp_path / "mine.py").write_text(OUTSIDE + examples("python")[1])
    metadata = tmp_path / "mine-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    entries = ("lru = mine:recency", "often = mine:frequency", "bad = mine:broken")
    lines = ("[kvtune.policies]", *entries, "used = mine:used_and_recent")
    (metadata / "entry_points.txt").write_text("\n".join(lines))

    def replay(trace, policies, capacity):
        options = ["--policy", policies, "--capacity", capacity, "--json"]
        argv = [sys.executable, "-m", "kvtune", "replay", trace, *options]
        return subprocess.run(argv, env=os.environ | {"PYTHONPATH": tmp_path}, capture_output=True)

    def hits(*arguments):
        return [result["hit_blocks"] for result in json.loads(replay(*arguments).stdout)["results"]]

    assert hits(letters("AAXYZA"), "mine.lru,often,used", "3blocks") == [1, 2, 2]
    ours, theirs = hits(CHAT, "lru,mine.lru", "200ktokens")
    assert ours == theirs
    failed = replay(CHAT, "bad", "9blocks")
    assert (failed.returncode, b"colour" in failed.stderr) == (2, True)
