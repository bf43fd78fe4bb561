"""What `make test-bounds` relies on: with NUMBA_BOUNDSCHECK, a stray index fails the run."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("fault", "unchecked_result"), [("in_a_policy", "([], [0, 1, 2])"), ("in_a_struct_list", "7")]
)
def test_a_stray_index_fails_even_with_unchecked_code_on_disk(fault, unchecked_result, tmp_path):
    def run(checked):
        return subprocess.run(
            [sys.executable, "-c", f"from tests.native.out_of_range import *; print({fault}())"],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_BOUNDSCHECK": checked},
            capture_output=True,
            text=True,
        )

    assert run(checked="0").stdout.strip() == unchecked_result
    failed = run(checked="1")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "IndexError: index is out of bounds" in failed.stderr
    assert "a policy raised" in failed.stderr or fault != "in_a_policy"
    assert run(checked="0").stdout.strip() == unchecked_result
