import os
import subprocess
import sys

import numba
import pytest

from kvtune.cache.plan import Plan, TierSpec
from kvtune.policies.spec import PolicySpec
from kvtune.sim.precompile import compiling_ahead

BUILD_LRU = """
from kvtune.native.jit import on_compile
from kvtune.policies.core.cache import Cache
from kvtune.policies.core.interface import Setup
from kvtune.policies.spec import PolicySpec
from tests.support.replays import squared_cost
from tests.support.traces import letters, trace_of

trace, compiles = trace_of(letters("AB AC")), []
policy = PolicySpec.parse("lru").build(Setup(trace, 2, squared_cost(trace)))
with on_compile(lambda: compiles.append(1)):
    Cache.of(policy, 2)
print(len(compiles))
"""


# The other process, on its first file: it says so, and waits for the end of its standard input.
SLOW_WRITE = """
import os, runpy, sys, time
def pause(event, args):
    if event == "os.rename" and ".nbi" in str(args[0]):
        print("writing", flush=True)
        os.read(0, 1)
        time.sleep(0.1)
sys.addaudithook(pause)
runpy.run_module("kvtune.sim.precompile", run_name="__main__")
"""


@pytest.fixture
def open_pipe():
    read_end, write_end = os.pipe()
    yield read_end
    os.close(read_end)
    os.close(write_end)


def test_what_the_other_process_compiled_is_loaded_for_any_trace(tmp_path, pytestconfig, open_pipe):
    def python(*arguments):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        command = [sys.executable, *arguments]
        folder = pytestconfig.rootpath
        return subprocess.check_output(command, stdin=open_pipe, env=environment, cwd=folder)

    python("-m", "kvtune.sim.precompile", "lru")
    assert int(python("-c", BUILD_LRU)) == 0


def test_the_other_process_finishes_its_file_and_leaves_with_its_parent(tmp_path):
    command = [sys.executable, "-c", SLOW_WRITE, "lru"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen(command, env=environment, **pipes) as child:
        assert child.stdout.readline() == b"writing\n"
        assert child.communicate()[0] == b""  # it began no other kernel's index
    assert child.returncode == 0
    assert {path.suffix for path in tmp_path.rglob("*") if path.is_file()} - {".nbc"} == {".nbi"}


def test_ctrl_c_leaves_no_other_process(monkeypatch):
    children, start = [], subprocess.Popen

    def recorded(*arguments, **options):
        children.append(start(*arguments, **options))
        return children[-1]

    def interrupted_after_a_compilation():
        with compiling_ahead([Plan(("hbm",), (TierSpec(PolicySpec.parse("lru"), 1),))]):
            numba.njit(lambda: 0)()
            raise KeyboardInterrupt

    monkeypatch.setattr(subprocess, "Popen", recorded)
    with pytest.raises(KeyboardInterrupt):
        interrupted_after_a_compilation()
    assert [child.returncode is not None for child in children] == [True]
