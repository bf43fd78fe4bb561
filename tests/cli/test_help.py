import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from kvtune.cli.table import COMMANDS


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_fits_80_columns(kvtune, monkeypatch, command):
    monkeypatch.setenv("COLUMNS", "200")
    text = kvtune(command, "--help").out
    assert "Example:" in text
    assert [line for line in text.splitlines() if len(line) > 80] == []


def test_no_summary_of_a_command_is_cut_short(kvtune):
    commands = kvtune("--help").out.partition("Commands:")[2]
    assert "diagnose thrashing." in " ".join(commands.split())
    assert "..." not in commands


def test_a_long_help_has_headings(kvtune):
    sections = {part.split(":")[0]: part for part in kvtune("recommend --help").out.split("\n\n")}
    assert "--engine" in sections["Options"]
    assert "--max-regret" in sections["Gates"]
    assert "--prometheus" in sections["Output"]
    assert "--time-unit" in sections["Reading the trace"]
    assert "--reblock" in sections["Shaping the trace"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_leads_with_at_most_ten_options_and_all_that_are_required(kvtune, command):
    leading, _, rest = kvtune(command, "--help").out.partition("\nOptions:")[2].partition("\n\n")
    assert 1 <= len(re.findall(r"^  -", leading, re.MULTILINE)) <= 10
    assert "[required]" not in rest


@pytest.mark.parametrize("shell", ["bash", "zsh"])
@pytest.mark.parametrize(
    ("line", "word", "not_offered"),
    [
        ("kvtune rec", "recommend", "analyze"),
        ("kvtune analyze t --prom", "--prometheus", "--json"),
        ("kvtune recommend t --config absent.toml --engine sg", "sglang", "lmcache"),
        ("kvtune list pol", "policies", "gpus"),
    ],
)
def test_completion(kvtune, monkeypatch, shell, line, word, not_offered):
    monkeypatch.setenv("_KVTUNE_COMPLETE", f"complete_{shell}")
    monkeypatch.setenv("COMP_WORDS", line)
    monkeypatch.setenv("COMP_CWORD", str(line.count(" ")))
    monkeypatch.setenv("_TYPER_COMPLETE_ARGS", line)
    run = kvtune()
    assert (run.code, run.err) == (0, "")
    assert (f'"{word}"' if shell == "zsh" else f"{word}\n") in run.out
    assert not_offered not in run.out


def test_the_bash_script_completes_in_bash(tmp_path):
    script = """eval "$(_KVTUNE_COMPLETE=source_bash kvtune)"
        COMP_WORDS=(kvtune sim) COMP_CWORD=1
        _kvtune_completion kvtune
        echo "${COMPREPLY[@]}"
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "HOME": str(tmp_path)}
    assert subprocess.check_output(["bash", "-c", script], env=environment) == b"simulate\n"
