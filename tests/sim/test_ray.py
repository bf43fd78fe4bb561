"""`--ray` on a cluster of one node, which the tests start themselves."""

import json
import subprocess
import sys

import pytest

from kvtune.errors import InputError, MissingResourceError
from kvtune.sim.replay import Replayer
from tests.support.replays import squared_cost, tier
from tests.support.traces import letters, trace_of

TRACE = "sample_traces/shared-prefix.jsonl.gz --until 200s"
SERVER = "--model llama-3.1-8b --hbm 4GiB --dram 16GiB --engine lmcache"


@pytest.fixture(scope="module")
def address():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # stay on the loopback address
        ray = pytest.importorskip("ray")
        # Even with statistics off, this process asks cloud metadata services where it runs.
        patch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
        cluster = ray.init("local", num_cpus=2, num_gpus=0, object_store_memory=10**8)
        yield cluster.address_info["address"]
        ray.shutdown()


def without_timings(pairs):
    return {key: value for key, value in pairs if key != "elapsed_s"}


def test_reports_are_those_of_the_threads(address, kvtune, pytestconfig, monkeypatch):
    monkeypatch.chdir(pytestconfig.rootpath)
    for command in (
        f"replay {TRACE} --policy lru,belady --capacity 100blocks,900blocks --jobs 3 --json",
        f"recommend {TRACE} {SERVER} --json",
        f"size {TRACE} {SERVER} --tp 1 --kv-dtype bf16 --slo ttft-p90=1s --json",
    ):
        on_threads = kvtune(command).out
        argv = [sys.executable, "-m", "kvtune", *command.split(), "--ray", address]
        on_ray = subprocess.check_output(argv)
        expected, got = (
            json.loads(text, object_pairs_hook=without_timings) for text in (on_threads, on_ray)
        )
        assert got == expected


def test_a_workers_errors_come_back_as_they_are(address, monkeypatch):
    from kvtune.sim import ray_sweep

    trace = trace_of(letters("AB AB"))
    simulation, sweeper = Replayer(trace, squared_cost(trace)), ray_sweep.RaySweeper(2)
    with pytest.raises(InputError, match=r"^The tier below"):
        list(sweeper.run(simulation, [[tier("vllm-offload-lru", 2), tier("lru", 2, "exclusive")]]))
    monkeypatch.setattr(ray_sweep, "__version__", "0.0.0")
    with pytest.raises(MissingResourceError, match=r"Install 0\.0\.0 on every node"):
        list(sweeper.run(simulation, [[tier("lru", 2)]]))


def test_without_ray_the_extra_is_named(kvtune, letters, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.delitem(sys.modules, "kvtune.sim.ray_sweep", raising=False)
    done = kvtune("replay", letters("AA"), "--policy lru --capacity 1blocks --ray auto")
    assert (done.code, "kvtune[ray]" in done.err) == (3, True)
