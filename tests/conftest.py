import gc
import json
import os
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from kvtune.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# On busy cores, threads that wait for each other make tiny operations many times slower.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_collection_finish():
    """Or each search for garbage would go through torch, numba and every test."""
    gc.freeze()


@pytest.fixture(scope="session")
def shared():
    """The folder of public traces, model configs and golden results."""
    default = Path(__file__).resolve().parents[2] / "shared"
    folder = Path(os.environ.get("KVTUNE_SHARED", default))
    if not (folder / "golden").is_dir():
        pytest.skip(f"no reference data in {folder}; set KVTUNE_SHARED")
    return folder


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def document(self):
        return json.loads(self.out)


@pytest.fixture
def kvtune(capsys):
    """Run a command in this process. Strings are split at spaces, and paths stay whole."""

    def run(*parts):
        argv = [w for p in parts for w in (p.split() if isinstance(p, str) else [str(p)])]
        with pytest.raises(SystemExit) as stop:
            main(argv)
        return Finished(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def letters(tmp_path):
    """Write a trace of one-block prompts, a second apart."""

    def write(prompts, name="trace.jsonl"):
        rows = (
            {"timestamp": 1000 * i, "input_length": 512, "output_length": 0, "hash_ids": [ord(c)]}
            for i, c in enumerate(prompts)
        )
        path = tmp_path / name
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    return write


@pytest.fixture(autouse=True, scope="session")
def ctrl_c_interrupts():
    """A background job inherits an ignored SIGINT, and the tests that send one would hang."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
