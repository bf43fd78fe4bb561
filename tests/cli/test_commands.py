import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from kvtune.cli.table import COMMANDS

SAMPLES = Path(__file__).parents[2] / "sample_traces"
TIGHT = "--model llama-3.1-8b --hbm 16GiB --dram 64GiB"


def test_analyze_gives_the_curve_at_the_capacities_asked_for(kvtune, letters):
    run = kvtune("analyze", letters("ABCABC"), "--capacity 2blocks,1536tokens --window 2s --json")
    document = run.document
    hits = {point["capacity_blocks"]: point["hit_tokens"] for point in document["lru_curve"]}
    assert (hits[2], hits[3]) == (0, 1536)
    assert document["unlimited"]["token_hit_ratio"] == 0.5
    assert document["unlimited"]["compute_saved_ratio"] is None
    assert document["working_set"][0]["mean_blocks"] == pytest.approx(11 / 6)
    assert (document["schema_version"], document["command"], document["model"]) == (
        1,
        "analyze",
        None,
    )


def test_replay_keeps_the_order_given_and_writes_every_request(kvtune, letters, tmp_path):
    out = tmp_path / "hits.csv"
    options = "--policy LFU,lru --capacity 3blocks --capacity 9blocks --json --per-request"
    results = kvtune("replay", letters("AAXYZA"), options, out).document["results"]
    assert [(r["policy"], r["capacity_blocks"], r["hit_blocks"]) for r in results] == [
        ("LFU", 3, 2),
        ("LFU", 9, 2),
        ("lru", 3, 1),
        ("lru", 9, 2),
    ]
    rows = pl.read_csv(out)
    assert rows.columns == ["policy", "capacity_blocks", "request", "hit_tokens"]
    assert rows["hit_tokens"][12:18].to_list() == [0, 512, 0, 0, 0, 0]
    assert rows["request"].to_list() == list(range(6)) * 4


def test_an_ingested_trace_gives_the_same_report(kvtune, tmp_path):
    raw, store = SAMPLES / "chat.jsonl.gz", tmp_path / "chat.parquet"
    assert kvtune("ingest", raw, "-o", store).code == 0
    assert pl.read_parquet(store).height == 4000
    assert kvtune("analyze", store, "--json").out == kvtune("analyze", raw, "--json").out != ""


@pytest.mark.parametrize(
    "command",
    [
        "analyze --model llama-3.1-8b",
        "analyze",
        "replay --policy lru,s3fifo:small=0.05:ghost=2,belady --capacity 1Mtokens --hit-rule any",
        f"recommend {TIGHT} --ssd 1TiB",
    ],
)
@pytest.mark.parametrize("prompts", ["A", "AB", "ABAB"])
def test_reports_fit_80_columns_even_on_tiny_traces(kvtune, letters, command, prompts):
    run = kvtune(command, letters(prompts))
    assert run.code == 0
    lines = [line for line in run.out.splitlines() if "'{" not in line]  # JSON must stay one word
    assert 0 < max(map(len, lines)) <= 80


def test_simulate_opens_with_its_answer_and_fits_with_every_column(kvtune, letters):
    options = "--gpu-price 2.5 --ttft-target 1s --replicas 2 --router prefix-approx"
    text = kvtune("simulate", letters("ABAB"), TIGHT, options).out
    assert text.startswith("The fleet with prefix-approx routing keeps up.")
    assert "Cost/Mtok" in text
    assert "at least 1,365 requests/s" in text  # 4 in 3 s, at the limit of 1,024 times that
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize(
    ("kind", "name"),
    [("policies", "s3fifo"), ("models", "deepseek-v3"), ("gpus", "mi300x"), ("formats", "weka")],
)
def test_list(kvtune, kind, name):
    text = kvtune("list", kind).out
    assert name in text
    assert text.startswith("kvtune knows ")
    assert max(map(len, text.splitlines())) <= 80
    assert name in [item["name"] for item in kvtune("list", kind, "--json").document["items"]]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("replay --policy lru --capacity 4000", ["--capacity", "4000blocks"]),
        ("replay --policy lru --capacity 4GiB", ["--model"]),
        ("replay --policy lur --capacity 4blocks", ["--policy", "'lru'"]),
        ("replay --policy lru --capacity 4blocks --warmup 1", ["--warmup"]),
        ("analyze --window 60", ["--window", "60s"]),
        ("analyze --tp 2", ["--model"]),
        ("recommend --model llama-3.1-70b", ["--tp 2"]),
        ("recommend --model llama-3.1-8b --gpu h1000", ["h100"]),
        ("recommend --model llama-3.1-8b --min-gain 5", ["--min-gain"]),
    ],
)
def test_bad_usage_gets_one_message(kvtune, letters, options, words):
    run = kvtune(options, letters("AB"))
    assert (run.code, run.out) == (2, "")
    (message,) = [line for line in run.err.splitlines() if not line.startswith("note:")]
    assert all(word in message for word in words)


def test_a_failed_run_leaves_no_output(kvtune, letters, tmp_path):
    trace = letters("AB")
    run = kvtune("replay", trace, "--policy lru --capacity 1GiB --per-request", tmp_path / "o.csv")
    assert run.code == 2
    assert list(tmp_path.iterdir()) == [trace]


def test_an_input_is_never_overwritten(kvtune, letters):
    trace = letters("AB")
    before = trace.read_bytes()
    assert kvtune("ingest", trace, "-o", trace).code == 2
    assert trace.read_bytes() == before


def test_a_file_name_stays_text(kvtune, tmp_path):
    run = kvtune("analyze", tmp_path / "[red]\x1b[2J.jsonl")
    assert run.code == 2
    assert "[red]" in run.err
    assert "\x1b" not in run.err


@pytest.mark.parametrize("command", COMMANDS)
def test_every_help_has_an_example(kvtune, command):
    assert f"kvtune {command} " in kvtune(command, "--help").out.partition("Example:")[2]


def test_help_imports_nothing_heavy():
    script = "import sys, kvtune.cli.app; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "typer" in loaded
    assert not {"numpy", "numba", "polars", "pyarrow", "torch"} & set(loaded)


def test_synth_pipes_into_analyze():
    kvtune = [sys.executable, "-m", "kvtune"]
    trace = subprocess.check_output([*kvtune, "synth", "rag", "-o", "-", "--requests", "50"])
    report = subprocess.check_output([*kvtune, "analyze", "-", "--json"], input=trace)
    assert b'"requests": 50,' in report


def test_a_trace_inside_a_folder_is_never_overwritten(kvtune, letters):
    trace = letters("AB")
    before = trace.read_bytes()
    run = kvtune("ingest", trace.parent, "-o", trace)
    assert (run.code, "among the traces being read" in run.err) == (2, True)
    assert trace.read_bytes() == before


def test_a_closed_pipe_is_quiet_and_a_full_disk_is_not():
    command = [sys.executable, "-m", "kvtune", "list", "gpus"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
    if Path("/dev/full").exists():
        with Path("/dev/full").open("w") as full:
            assert subprocess.run(command, stdout=full, stderr=subprocess.PIPE).returncode == 3
