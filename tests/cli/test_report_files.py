import os
import subprocess
import sys
from pathlib import Path

import pytest

KVTUNE = [sys.executable, "-m", "kvtune"]
GATED = "--model llama-3.1-8b --hbm 8blocks --min-hit-ratio 0.9"


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)


def test_every_file_is_written_when_a_gate_fails(kvtune, letters):
    Path("r.md").write_text("stale")
    files = "--html r.html --markdown r.md --prometheus r.prom --json"
    run = kvtune("recommend", letters("ABAB"), GATED, files)
    assert (run.code, run.document["gates"][0]["passed"]) == (1, False)
    assert "1 of 1 gates failed" in Path("r.html").read_text()
    assert Path("r.md").read_text().startswith("## kvtune recommend\n\n**1 of 1 gates failed.")
    assert 'gate="min_hit_ratio",model="llama-3.1-8b"} 0.0' in Path("r.prom").read_text()
    assert {p.name for p in Path().iterdir()} == {"trace.jsonl", "r.html", "r.md", "r.prom"}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("analyze t --html absent/r", "folder doesn't exist"),
        ("analyze t --html logs", "is a folder"),
        ("analyze t --html new/", "is a folder"),
        ("analyze t --html loop", "loop of links"),
        ("analyze t --html " + "x" * 300, "can't be written"),
        ("analyze t --markdown=", "--markdown is empty"),
        ("analyze t --markdown link", "among the traces"),
        ("analyze logs --markdown logs/day", "among the traces"),
        ("analyze t --config c.toml --html c.toml", "also an input"),
        ("analyze t --model m --html m/config.json", "also an input"),
        ("recommend t --model m --baseline old --html old", "also an input"),
        ("validate t --plan old --write-calibration old", "also an input"),
        ("simulate t --plan old --prometheus ./old", "also an input"),
        ("retention --text old --markdown old", "also an input"),
        ("analyze t --html r --markdown logs/../r", "--html and --markdown both"),
        ("replay t --policy lru --capacity 1blocks --per-request r --html r", "both write to r"),
        ("analyze t --json --markdown /dev/stdout", "both write to standard output"),
        ("analyze t --prometheus - --markdown -", "both write to standard output"),
        ("ingest t -o -", "can't go to standard output"),
    ],
)
def test_a_bad_path_is_refused_before_anything_is_read(kvtune, options, words):
    """Every input is broken, so that reading one would give another message."""
    files = [Path(name) for name in ("t", "old", "logs/day", "m/config.json", "c.toml")]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.write_text("# broken")
    Path("link").symlink_to("t")
    Path("loop").symlink_to("loop")
    run = kvtune(options)
    assert (run.code, run.out) == (2, "")
    assert words in run.err
    assert {file.read_text() for file in files} == {"# broken"}


@pytest.mark.parametrize("command", ["ingest t -o p", "synth chat -o p", "list gpus"])
def test_other_commands_have_only_json(kvtune, command):
    assert "No such option: --html" in kvtune(command, "--html r").err


def test_a_job_summary_is_added_to(kvtune, letters, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(Path("summary").resolve()))
    Path("summary").write_text("Earlier")
    for _ in range(2):
        assert kvtune("analyze", letters("AA"), "--markdown summary").code == 0
    assert Path("summary").read_text().startswith("Earlier\n## kvtune analyze")
    assert Path("summary").read_text().count("\n## kvtune analyze") == 2


def test_a_config_file_names_outputs_beside_itself(kvtune, letters):
    Path("ci").mkdir()
    Path("ci/kvtune.toml").write_text('markdown = "r.md"')
    assert kvtune("analyze", letters("AA"), "--config ci/kvtune.toml").code == 0
    assert "50.0% of input tokens" in Path("ci/r.md").read_text()


def test_redirected_streams_keep_what_they_held(letters):
    for name in ("out", "err"):
        Path(name).write_text("earlier\n")
    with Path("out").open("a") as out, Path("err").open("a") as err:
        options = ["--markdown", "/dev/fd/1", "--prometheus", "/dev/stderr"]
        subprocess.check_call([*KVTUNE, "analyze", letters("AA"), *options], stdout=out, stderr=err)
    assert Path("out").read_text().startswith("earlier\n## kvtune analyze")
    assert Path("out").read_text().count("At most 50.0%") == 1
    assert Path("err").read_text().startswith("earlier\n")
    assert "# TYPE kvtune_info gauge" in Path("err").read_text()


def test_closed_pipes_change_neither_the_exit_code_nor_the_files(letters):
    trace = letters("AA")
    trace.write_text(trace.read_text() + "a line that earns a warning\n")
    read_end, write_end = os.pipe()
    os.close(read_end)
    argv = [*KVTUNE, "analyze", trace, "--skip-bad-lines", "--markdown", "r.md"]
    code = subprocess.call(argv, stdout=write_end, stderr=write_end)
    os.close(write_end)
    assert code == 0
    assert "### Warnings" in Path("r.md").read_text()
