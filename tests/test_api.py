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

CHAT = "sample_traces/chat.jsonl.gz"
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
    ):
        document = kvtune(command, CHAT, "--until 60s --json --model", model).document
        assert json.loads(msgspec.json.encode(result)) == document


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
