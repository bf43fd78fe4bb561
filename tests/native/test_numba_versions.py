"""A numba that can't be used is named, with the remedy."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DEPENDENCIES = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
(REQUIREMENT,) = (line for line in DEPENDENCIES if line.startswith("numba"))


def run_after(damage, *argv):
    script = f"import sys; {damage}; from kvtune.cli.main import main; main(sys.argv[1:])"
    command = [sys.executable, "-c", script, *map(str, argv)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        ("import numba; numba.__version__ = '0.64.0'", "numba 0.64.0"),
        ("import numba; numba.__version__ = '0.69.0'", "numba 0.69.0"),
        ("sys.modules['numba'] = None", "numba can't be used"),
        ("import numba; sys.modules['numba.cpython.unsafe.numbers'] = None", "unsafe.numbers"),
        ("import numba; del numba.core.codegen.JITCodeLibrary", "JITCodeLibrary"),
        ("import numba.np.arrayobj as a; del a.populate_array", "populate_array"),
    ],
)
def test_an_unsupported_numba_gets_one_message(damage, named, letters):
    done = run_after(damage, "replay", letters("ABA"), "--policy=lru", "--capacity=2blocks")
    message = " ".join(done.stderr.split())
    assert (done.returncode, done.stdout) == (3, "")
    assert named in message
    assert f"pip install --force-reinstall '{REQUIREMENT}'" in message
    assert "Traceback" not in message


@pytest.mark.parametrize("argv", [["--help"], ["replay", "--help"]])
def test_help_needs_no_numba(argv):
    done = run_after("sys.modules['numba'] = None", *argv)
    assert (done.returncode, done.stdout[:6]) == (0, "Usage:")
