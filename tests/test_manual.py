"""The commands of the README and the worked example, run in a shell; and every link."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_page(name, folder):
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / name).read_text(), re.MULTILINE | re.DOTALL)
    script = re.sub(r"^pip install .*", "", "".join(blocks), flags=re.MULTILINE)
    (folder / "sample_traces").symlink_to(ROOT / "sample_traces")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script],
        cwd=folder,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert (folder / "report.html").exists()
    return done.stdout


def test_the_readme(tmp_path):
    assert "Passed" in run_page("README.md", tmp_path)


@pytest.mark.skipif(not shutil.which("jq"), reason="needs the jq program")
def test_the_worked_example(tmp_path):
    assert '"store_threshold":2' in run_page("docs/example.md", tmp_path)


def test_the_example_of_explain_is_its_output(tmp_path):
    (tmp_path / "report.html").touch()
    (shown,) = re.findall(
        r"^```\n```\n(.*?)^```", (ROOT / "docs/explain.md").read_text(), re.M | re.S
    )
    assert shown in run_page("docs/explain.md", tmp_path)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), anchor
