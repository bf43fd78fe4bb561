"""Whatever happens to `kvtune ingest`, the store is the old one or the new one, whole."""

import resource
import signal
import subprocess
import sys

import pytest

from kvtune.traces.load import load_trace

# Stops with the new store written out but not yet in place.
PAUSED_INGEST = """
import os, sys
from kvtune.cli.main import main
os.fsync = lambda file: (print("paused", flush=True), sys.stdin.readline())
main(["ingest", *sys.argv[1:]])
"""


@pytest.fixture
def store(kvtune, letters, tmp_path):
    path = tmp_path / "stores" / "trace.parquet"
    path.parent.mkdir()
    assert kvtune("ingest", letters("AB"), "-o", path).code == 0
    return path


@pytest.fixture
def paused(store, letters):
    argv = [sys.executable, "-c", PAUSED_INGEST, letters("ABC", "three.jsonl"), "-o", store]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(argv, **pipes, preexec_fn=hear_ctrl_c) as process:
        assert process.stdout.readline() == b"paused\n"
        yield process


def hear_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # background jobs inherit an ignored one


def requests_in(store):
    return len(load_trace([store]))


def test_ctrl_c(store, paused):
    paused.send_signal(signal.SIGINT)
    assert paused.wait() == 130
    assert b"Traceback" not in paused.stderr.read()
    assert (requests_in(store), list(store.parent.iterdir())) == (2, [store])


def test_a_kill(store, paused):
    paused.kill()
    paused.wait()
    assert requests_in(store) == 2


def test_a_second_writer(store, paused, kvtune, letters):
    assert kvtune("ingest", letters("ABCD", "four.jsonl"), "-o", store).code == 0
    assert requests_in(store) == 4
    paused.communicate(b"\n")
    assert (paused.returncode, requests_in(store)) == (0, 3)


def test_a_full_disk(store, letters):
    done = subprocess.run(
        [sys.executable, "-B", "-m", "kvtune", "ingest", letters("ABC"), "-o", store],
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
    )
    assert (done.returncode, b"Free some space" in done.stderr) == (3, True)
    assert (requests_in(store), list(store.parent.iterdir())) == (2, [store])
