"""Measure kvtune beside libcachesim and kvcache-simulator on the agentic trace.

Both sides get one core. The exports take about 1.5 GB in the temporary folder (TMPDIR).
Exits with 1 if a target is missed.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from export import write_mooncake, write_oracle_general
from measure import KVTUNE, limit_cores, measure, measure_repeatedly
from report import mebibytes, print_setting, print_table, progress, seconds, verdict

from kvtune.analysis.accounting import Accounting
from kvtune.analysis.lru_curve import LruCurve
from kvtune.analysis.reuses import find_reuses
from kvtune.cache.plan import TierSpec
from kvtune.errors import InputError
from kvtune.policies.registry import POLICIES
from kvtune.policies.spec import PolicySpec
from kvtune.records.choices import HitRule
from kvtune.sim.replay import Replayer
from kvtune.traces.load import load_trace
from kvtune.traces.trace import Trace

# kvtune's name for each policy that libcachesim has too, and the class there.
LIBCACHESIM_CLASSES = {
    "lru": "LRU",
    "belady": "Belady",
    "fifo": "FIFO",
    "lfu": "LFU",
    "arc": "ARC",
    "s3fifo": "S3FIFO",
    "clock": "Clock",
    "sieve": "Sieve",
    "slru": "SLRU",
    "twoq": "TwoQ",
    "lirs": "LIRS",
    "wtinylfu": "WTinyLFU",
    "lecar": "LeCaR",
    "lhd": "LHD",
    "gdsf": "GDSF",
    "random": "Random",
}
RUN_LEVEL_POLICIES = ("lru", "belady")

RUN_LEVEL_TARGET = 100
BLOCK_LEVEL_TARGET = 8
CURVE_TARGET = 25
PROCESS_TIME_TARGET = 15
PROCESS_MEMORY_TARGET = 2

_PEERS = ("libcachesim", "kvcache-simulator")
_LIST_VERSIONS = (
    "import json, importlib.metadata as metadata;"
    "print(json.dumps({each.name: each.version for each in metadata.distributions()}))"
)
_PARTS = ("replay", "curve", "process")
_CURVE_POINTS = 48
# kvcache-simulator takes a capacity in GiB of some model's KV cache; any model will do.
_SIMULATOR_MODEL = ("--model", "qwen3-32b", "--kv-precision", "bf16_fp16")
_SIMULATOR_BYTES_PER_TOKEN = 262_144
_SIMULATOR_WARMUP_RATIO = 0.5  # it has no option for this

_HEADER = ("Work", "Peer", "kvtune", "Peer's", "Factor", "Target", "Result")
_HITS_HEADER = ("kvtune's hits", "Peer's hits", "Difference")
_NOTES = """
Hits are in blocks. Beside libcachesim, kvtune counts every cached block (`--hit-rule any`), as a
flat cache does. The counts can still differ: libcachesim gets a request's blocks one by one,
deepest first, and may evict one of them for another, while kvtune pins them all. Beside
kvcache-simulator, both count prefix hits in the second half of the requests. Peak memory is that
of the largest single process, so kvcache-simulator's C++ child is not added to its parent."""


@dataclass(frozen=True)
class Side:
    cost: float  # seconds or bytes
    hit_blocks: int


@dataclass(frozen=True)
class Comparison:
    work: str
    peer_name: str
    kvtune: Side
    peer: Side
    target_factor: float
    show_cost: Callable[[float], str] = seconds

    @property
    def factor(self) -> float:
        return self.peer.cost / self.kvtune.cost

    @property
    def is_met(self) -> bool:
        return self.factor >= self.target_factor

    def cells(self) -> list[str]:
        our_hits, peer_hits = self.kvtune.hit_blocks, self.peer.hit_blocks
        return [
            self.work,
            self.peer_name,
            self.show_cost(self.kvtune.cost),
            self.show_cost(self.peer.cost),
            f"{self.factor:.1f}x",
            f"{self.target_factor:g}x",
            verdict(self.is_met),
            f"{our_hits:,}",
            f"{peer_hits:,}",
            f"{our_hits / peer_hits - 1:+.2%}" if peer_hits else "n/a",
        ]


class Benchmark:
    def __init__(
        self, trace: Trace, capacity_blocks: int, runs: int, peer_python: str, folder: Path
    ) -> None:
        self._trace = trace
        self._accounting = Accounting(trace)
        self._capacity_blocks = capacity_blocks
        self._runs = runs
        self._peer_python = peer_python
        self._folder = folder
        self._libcachesim_sides: dict[str, Side] = {}

    def replay(self, policy: str) -> Comparison:
        peer = self._libcachesim(policy)
        progress(f"kvtune: {policy}")
        ours = self._time_warm(partial(self._replay_hits, PolicySpec.parse(policy)))
        target = RUN_LEVEL_TARGET if policy in RUN_LEVEL_POLICIES else BLOCK_LEVEL_TARGET
        peer_name = f"libcachesim {LIBCACHESIM_CLASSES[policy]}"
        return Comparison(f"`{policy}`, replay alone", peer_name, ours, peer, target)

    def curve(self) -> Comparison:
        peer = self._libcachesim("lru")
        progress("kvtune: the LRU curve")
        ours = self._time_warm(self._curve_hits)
        work = f"LRU curve, {_CURVE_POINTS} capacities"
        return Comparison(work, "libcachesim LRU, one capacity", ours, peer, CURVE_TARGET)

    def process(self) -> list[Comparison]:
        progress("Exporting Mooncake JSONL")
        path = self._folder / "trace.jsonl"
        requests = write_mooncake(self._trace, path)
        block_tokens = self._trace.block_tokens

        progress("kvtune: the whole process")
        command = [KVTUNE, "replay", path, "--block-size", block_tokens, "--policy", "lru"]
        command += ["--capacity", f"{self._capacity_blocks}blocks", "--jobs", 1, "--json"]
        command += ["--warmup", _SIMULATOR_WARMUP_RATIO]
        measure(command)  # fills numba's cache
        ours = measure_repeatedly(command, self._runs)
        our_hits = json.loads(ours.stdout)["results"][0]["hit_blocks"]

        progress("kvcache-simulator: the whole process")
        budget_gib = self._capacity_blocks * block_tokens * _SIMULATOR_BYTES_PER_TOKEN / 2**30
        command = [self._peer_python, "-m", "kvcache_sim", "run", "--trace", path]
        command += [*_SIMULATOR_MODEL, "--block-size", block_tokens, "--policies", "lru"]
        command += ["--budgets-gib", budget_gib, "--format", "json"]
        measure([*command, "--max-records", 10])  # it compiles its C++ core on first use
        peer = measure(command)
        peer_hits = self._simulator_hit_blocks(peer.stdout, requests)

        work = f"Whole process, {requests:,} requests in {path.stat().st_size / 1e6:,.0f} MB"
        name = "kvcache-simulator"
        times = Side(ours.wall_s, our_hits), Side(peer.wall_s, peer_hits)
        peaks = Side(ours.peak_rss_bytes, our_hits), Side(peer.peak_rss_bytes, peer_hits)
        return [
            Comparison(work, name, *times, PROCESS_TIME_TARGET),
            Comparison("Its peak memory", name, *peaks, PROCESS_MEMORY_TARGET, mebibytes),
        ]

    def _time_warm(self, count_hits: Callable[[], int]) -> Side:
        hit_blocks = count_hits()  # loads or compiles the kernels
        times_s = []
        for _ in range(self._runs):
            started = time.perf_counter()
            count_hits()
            times_s.append(time.perf_counter() - started)
        return Side(median(times_s), hit_blocks)

    def _replay_hits(self, policy: PolicySpec) -> int:
        simulation = Replayer(self._trace, self._accounting.prefix_cost, HitRule.ANY)
        outcome = simulation.run([TierSpec(policy, self._capacity_blocks)])
        return int(outcome.ledger.hit_blocks.sum(dtype="int64"))

    def _curve_hits(self) -> int:
        curve = LruCurve(self._accounting, find_reuses(self._trace))
        others = np.geomspace(1, self._trace.unique_blocks, _CURVE_POINTS - 1)
        points = [curve.at(round(blocks)) for blocks in (self._capacity_blocks, *others)]
        return points[0].hit_blocks

    def _libcachesim(self, policy: str) -> Side:
        path = self._folder / "trace.oracleGeneral"
        if not path.exists():
            progress("Exporting oracleGeneral")
            write_oracle_general(self._trace, path)
        if policy not in self._libcachesim_sides:
            progress(f"libcachesim: {policy}")
            script = Path(__file__).with_name("libcachesim_child.py")
            arguments = (path, LIBCACHESIM_CLASSES[policy], self._capacity_blocks)
            output = measure([self._peer_python, script, *arguments]).stdout
            result = json.loads(output.splitlines()[-1])
            self._libcachesim_sides[policy] = Side(result["elapsed_s"], result["hit_blocks"])
        return self._libcachesim_sides[policy]

    def _simulator_hit_blocks(self, output: str, requests: int) -> int:
        document = json.loads(output)
        if not document["points"]:
            sys.exit(
                "kvcache-simulator gives no result for a cache that is still filling halfway "
                "through the trace. Use a longer trace, or lower --capacity-blocks."
            )
        result = document["points"][0]["results"]["lru"]
        done = document["metadata"]["requestCount"], result["cacheBlocks"]
        if done != (requests, self._capacity_blocks):
            sys.exit(
                f"kvcache-simulator replayed {done[0]:,} requests in {done[1]:,} blocks, not "
                f"{requests:,} in {self._capacity_blocks:,}. Install it from requirements.txt."
            )
        return int(result["hitTokens"]) // self._trace.block_tokens


def _peer_versions(peer_python: str) -> str:
    output = measure([peer_python, "-c", _LIST_VERSIONS]).stdout
    versions = json.loads(output)
    if missing := [name for name in _PEERS if name not in versions]:
        sys.exit(
            f"{peer_python} lacks {' and '.join(missing)}. "
            "Install benchmarks/requirements.txt, and name that interpreter with --peer-python."
        )
    return ", ".join(f"{name} {versions[name]}" for name in _PEERS)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("agentic", type=Path, help="the folder of the agentic trace")
    add("--peer-python", default=sys.executable, help="an interpreter that has requirements.txt")
    add("--policy", action="append", choices=LIBCACHESIM_CLASSES, help="repeatable; default: all")
    add("--part", action="append", choices=_PARTS, help="repeatable; default: all")
    add("--capacity-blocks", type=int, default=64_000, help="default: %(default)s")
    add("--runs", type=int, default=5, help="kvtune's timed runs; default: %(default)s")
    arguments = parser.parse_args()
    if min(arguments.runs, arguments.capacity_blocks) < 1:
        parser.error("--runs and --capacity-blocks must be at least 1")
    return arguments


def main() -> int:
    arguments = _parse_arguments()
    parts = arguments.part or _PARTS
    cores = limit_cores(1)
    peer_versions = _peer_versions(arguments.peer_python)
    try:
        trace = load_trace([arguments.agentic])
    except InputError as error:
        sys.exit(str(error))
    unpaired = [name for name in POLICIES if name not in LIBCACHESIM_CLASSES]
    print_setting(
        {
            "Peers": peer_versions,
            "Cores used": cores,
            "Trace": f"{len(trace):,} requests, {trace.blocks.sum():,} block accesses",
            "Capacity": f"{arguments.capacity_blocks:,} blocks of {trace.block_tokens} tokens",
            "Runs": f"the median of {arguments.runs} warm runs of kvtune, one run of each peer",
            "Policies without a peer": ", ".join(unpaired) or "none",
        }
    )
    comparisons: list[Comparison] = []
    with TemporaryDirectory(prefix="kvtune-peers-") as folder:
        benchmark = Benchmark(
            trace, arguments.capacity_blocks, arguments.runs, arguments.peer_python, Path(folder)
        )
        try:
            if "replay" in parts:
                for policy in arguments.policy or LIBCACHESIM_CLASSES:
                    comparisons.append(benchmark.replay(policy))
            if "curve" in parts:
                comparisons.append(benchmark.curve())
            if "process" in parts:
                comparisons += benchmark.process()
        finally:  # a late failure must not cost the minutes measured before it
            if comparisons:
                print_table(_HEADER + _HITS_HEADER, [row.cells() for row in comparisons])
                print(_NOTES)
    return 0 if all(row.is_met for row in comparisons) else 1


if __name__ == "__main__":
    sys.exit(main())
