import re
from pathlib import Path

import pytest

from kvtune.cli.table import COMMANDS

MODEL_CONFIG = """{"model_type": "llama", "num_hidden_layers": 2, "hidden_size": 64,
"num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 128, "vocab_size": 100}"""
REPLAY = """\
# Café
trace = "trace.jsonl"
json = true
capacity = "9blocks"
min_gain = 0.5

[replay]
policy = ["lfu", "lru"]
capacity = "3blocks"
hit_rule = "any"

[synth]
seed = 4
"""


@pytest.fixture
def config(tmp_path, letters):
    """Write a config file beside a trace on which 3 blocks give LFU 2 hits and LRU 1."""
    letters("AAXYZA")

    def write(text):
        path = tmp_path / "kvtune.toml"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    return write


def results(run):
    return [(r["policy"], r["capacity_blocks"], r["hit_blocks"]) for r in run.document["results"]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_gives_the_trace_and_required_options(kvtune, config, encoding, newline):
    run = kvtune("replay --config", config(REPLAY.replace("\n", newline).encode(encoding)))
    assert results(run) == [("lfu", 3, 2), ("lru", 3, 1)]
    assert run.document["settings"]["hit_rule"] == "any"


def test_a_table_is_for_its_command_alone(kvtune, config):
    curve = kvtune("analyze --config", config(REPLAY)).document["lru_curve"]
    assert 9 in [point["capacity_blocks"] for point in curve]


def test_the_command_line_wins_even_with_a_default_value(kvtune, config, letters):
    other = letters("AAAA", "other.jsonl")
    run = kvtune("replay --policy fifo --hit-rule prefix", other, "--config", config(REPLAY))
    assert results(run) == [("fifo", 3, 3)]
    assert run.document["settings"]["hit_rule"] == "prefix"


def test_paths_follow_the_file_and_typed_ones_the_shell(kvtune, config, tmp_path, monkeypatch):
    for folder in ("elsewhere", "tiny", "llama-3.1-8b"):
        (tmp_path / folder).mkdir()
    (tmp_path / "tiny" / "config.json").write_text(MODEL_CONFIG)
    monkeypatch.chdir(tmp_path / "elsewhere")
    config(f'model = "tiny"\nper-request = "kept.csv"\n{REPLAY}')
    assert kvtune("replay --config ../kvtune.toml").document["model"].items() >= {
        ("name", "tiny"),
        ("kv_bytes_per_token", 2 * 2 * 2 * 16 * 2),
    }
    assert (tmp_path / "kept.csv").exists()

    config(f'model = "llama-3.1-8b"\n{REPLAY}')
    run = kvtune("replay --config ../kvtune.toml --per-request typed.csv")
    assert run.document["model"]["kv_bytes_per_token"] == 131_072
    assert Path("typed.csv").exists()


@pytest.mark.parametrize("table", ["running", "recommend.running"])
def test_the_running_table_and_a_baseline_beside_the_file(kvtune, config, tmp_path, table):
    options = 'trace = "trace.jsonl"\nmodel = "llama-3.1-8b"\nhbm = "2blocks"\ndram = "9blocks"\n'
    (tmp_path / "old.json").write_text(kvtune("recommend --json --config", config(options)).out)
    path = config(f'{options}baseline = "old.json"\n[{table}]\ndram = "vllm-offload-arc"')
    report = kvtune("recommend --json --config", path).document
    assert report["running"]["tiers"][1]["policy"] == "vllm-offload-arc"
    assert [gate["passed"] for gate in report["gates"]] == [True, True]


def test_a_dash_stays_a_standard_stream(kvtune, config):
    run = kvtune("synth --config", config('[synth]\nworkload = "rag"\noutput = "-"\nrequests = 7'))
    assert len(run.out.splitlines()) == 7


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("capacty = '1blocks'", "unknown key 'capacty'. Did you mean 'capacity'?"),
        ("[replya]\nwarmup = 0.1", "unknown table [replya]. Did you mean 'replay'?"),
        ("[synth]\nsead = 1", "unknown key 'sead' in [synth]. Did you mean 'seed'?"),
        ("[replay]\nseed = 1", "unknown key 'seed' in [replay]. It belongs to simulate"),
        ("replay = true", "a line [replay]"),
        ("zzz = 1", "--help"),
        ("config = 'other.toml'", "unknown key 'config'"),
        ("tp = '2'", 'tp is "2", but must be a whole number'),
        ("tp = true", "tp is true, but must be a whole number"),
        ("tp = 1.5", "tp is 1.5, but must be a whole number"),
        ("tp = 0", "tp is 0, but must be at least 1"),
        ("jobs = 5000", "at most 1,024"),
        ("seed = 'x'", 'seed is "x"'),
        ("warmup = '10%'", "must be a number"),
        ("json = 'yes'", "must be true or false"),
        ("capacity = [4000]", "capacity is 4000, but must be text in quotes. SIZE: Like 48GiB"),
        ("model = ['a', 'b']", "must be text"),
        ("model = ''", "model is empty"),
        ("policy = []", "policy is an empty list"),
        ("hit-rule = 'prefx'", "Did you mean 'prefix'?"),
        ("hit-rule = 'any'\nhit_rule = 'prefix'", "hit_rule sets hit-rule a second time"),
        ('trace = "logs\\today"', "'single quotes'"),
        ("[running]\ndram = 'lru'\nmax-regret = 0.1", "move it above the first table"),
        ("tp = 1\ndram = 512GiB", "line 2"),
        (b"# caf\xe9\n", "is not UTF-8"),
    ],
)
def test_a_mistake_anywhere_gets_one_message_with_the_file(kvtune, config, text, words):
    path = config(text)
    run = kvtune("replay --config", path)
    assert (run.code, run.out) == (2, "")
    (message,) = run.err.splitlines()
    assert message.startswith(f"error: {path}: ")
    assert words in message


def test_a_missing_file_is_an_error(kvtune, tmp_path):
    run = kvtune("analyze --config", tmp_path / "absent.toml")
    assert run.code == 2
    assert "absent.toml: can't be read" in run.err


def test_a_bad_value_names_the_file_only_if_it_came_from_there(kvtune, config):
    path = config(REPLAY.replace("3blocks", "3"))
    assert f"{path} sets --capacity" in kvtune("replay --config", path).err
    typed = kvtune("replay --capacity 5 --config", path)
    assert typed.code == 2
    assert str(path) not in typed.err


@pytest.mark.parametrize("command", sorted(set(COMMANDS) - {"list", "schema"}))
def test_every_option_in_the_help_is_a_key(kvtune, config, command):
    options = kvtune(command, "--help").out.partition("Options:")[2]
    flags = set(re.findall(r"^  (?:-\w, )?--([\w-]+)", options, re.MULTILINE))
    errors = {
        flag: kvtune(command, "--config", config(f"[{command}]\n{flag} = []")).err for flag in flags
    }
    assert {flag for flag in flags if "empty list" not in errors[flag]} == {"config", "help"}
