"""The manual's commands, run in a shell as a reader would; the output that it shows; its links.

tests/cli/test_ci_page.py and tests/traces/test_recipes.py run the two pages that need other files.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from kvtune.cli import run
from kvtune.commands.options import Options
from tests.support.mock_openai import serving

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUN_ELSEWHERE = {"ci.md", "getting-a-trace.md"}
SERVER = "http://localhost:8000"

# A mock stands in for the server, and gets only the first requests. What needs a GPU or a
# download is written down, to be parsed.
PRELUDE = """
pip() { :; }
make() { :; }
kvtune() {
  case "$*" in
    retention* | *"--device cuda"*) echo "$*" >> not-run.txt ;;
    *--url*) command kvtune "$@" --requests 12 --rate 10 ;;
    *) command kvtune "$@" ;;
  esac
}
"""
PRINTED = {
    "README.md": "Passed",
    "explain.md": "Passed",
    "recommend.md": "'--kv-offloading-size' '32'",
}


def blocks(page, language):
    fenced = rf"^ *```{language}\n(.*?)^ *```"
    return [dedent(block) for block in re.findall(fenced, page.read_text(), re.M | re.S)]


def has_commands(page):
    return re.search(r"^kvtune ", "".join(blocks(page, "sh")), re.M)


def run_script(script, folder):
    (folder / "sample_traces").symlink_to(ROOT / "sample_traces")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with serving(first_token_s=0.05) as server:
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", PRELUDE + script.replace(SERVER, server.url)],
            cwd=folder,
            env=os.environ | {"PATH": path, "COLUMNS": "80", "OPENAI_API_KEY": ""},
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stderr
    assert bool(server.bodies) == (SERVER in script)
    return done.stdout


def check_options(command, values):
    for record in command.function.__annotations__.values():
        if issubclass(record, Options):
            record.from_values(values)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if has_commands(page) and page.name not in RUN_ELSEWHERE],
    ids=lambda page: page.name,
)
def test_commands_run_and_print_what_is_shown(page, tmp_path, kvtune, monkeypatch):
    script = "".join(blocks(page, "sh"))
    if "\njq " in script and not shutil.which("jq"):
        pytest.skip("needs the jq program")
    (tmp_path / "not-run.txt").touch()
    printed = run_script(script, tmp_path)
    for shown in blocks(page, "text"):
        assert shown.strip()
        assert shown in printed
    if page.name in PRINTED:
        assert PRINTED[page.name] in printed
    assert (tmp_path / "report.html").exists() == ("--html" in script)

    monkeypatch.setattr(run, "_run", check_options)
    for line in (tmp_path / "not-run.txt").read_text().splitlines():
        parsed = kvtune(line)
        assert parsed.code == 0, parsed.err


def anchors(page):
    prose = re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.M | re.S)
    titles = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize(
    "page",
    [*PAGES, ROOT / "CHANGELOG.md", ROOT / "sample_traces/README.md"],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), anchor


def test_the_readme_lists_every_page():
    table = (ROOT / "README.md").read_text().partition("## Documentation")[2]
    assert set(re.findall(r"\(docs/([\w-]+\.md)\)", table)) == {page.name for page in PAGES[1:]}


def test_pages_that_the_code_names_exist():
    sources = [*(ROOT / "kvtune").rglob("*.py"), *(ROOT / "kvtune").rglob("*.toml")]
    sources += (ROOT / "benchmarks").rglob("*.py")
    named = {name for file in sources for name in re.findall(r"docs/[\w-]+\.md", file.read_text())}
    assert "docs/models.md" in named
    assert [name for name in named if not (ROOT / name).exists()] == []
