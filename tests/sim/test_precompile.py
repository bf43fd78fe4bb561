import os
import subprocess
import sys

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


def test_what_the_other_process_compiled_is_loaded_for_any_trace(tmp_path, pytestconfig):
    def python(*arguments):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        command = [sys.executable, *arguments]
        return subprocess.check_output(command, env=environment, cwd=pytestconfig.rootpath)

    python("-m", "kvtune.sim.precompile", "lru")
    assert int(python("-c", BUILD_LRU)) == 0
