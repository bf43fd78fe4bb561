"""Redo the study of eviction policies (arXiv 2609.28870) on three public traces.

Every figure is simulated: one cache, at three sizes a trace, under both hit rules.
"""

import argparse
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from report import print_setting, print_table, progress

from kvtune.analysis.accounting import Accounting
from kvtune.errors import InputError
from kvtune.models.catalog import load_model
from kvtune.models.gpus import load_gpu
from kvtune.models.replica import Replica
from kvtune.policies.spec import PolicySpec
from kvtune.records.choices import HitRule
from kvtune.records.replay import ReplayResult
from kvtune.sim.compare import compare_policies
from kvtune.traces.load import load_trace
from kvtune.units import parse_size

MODEL = "qwen3-coder-30b-a3b"
REPLICA = Replica(load_model(MODEL), load_gpu("h100"))  # FLOPs are those of any GPU
CAPACITIES_BLOCKS = {
    "conversation": (1_000, 4_000, 16_000),
    "synthetic": (1_000, 4_000, 16_000),
    "agentic": (32_000, 64_000, 128_000),
}
CELLS = [(name, blocks) for name, sizes in CAPACITIES_BLOCKS.items() for blocks in sizes]

CLASSICAL = [
    "fifo",
    "random",
    "clock",
    "sieve",
    "slru",
    "twoq",
    "lirs",
    "arc",
    "s3fifo",
    "wtinylfu",
    "lecar",
    "lhd",
    "gdsf",
    "lfu",
]
FOR_PREFIXES = ["workload-aware", "tlru", "marconi", "ttl", "forecast"]
QUICK_DEMOTION = ["s3fifo", "lru:probation=0.1"]
COMPUTE_AWARE = ["random-compute", "partial-node", "belady-compute"]
GRANULARITIES = {
    "block": "lru:granularity=block",
    "chunk of 4,096 tokens": "lru:granularity=chunk:chunk_tokens=4096",
    "node": "lru:granularity=node",
    "conversation": "lru:granularity=conversation",
}
RULES = (HitRule.ANY, HitRule.PREFIX)

Metric = Callable[[ReplayResult], float]


def hit_points(result: ReplayResult) -> float:
    return 100 * result.token_hit_ratio


def compute_points(result: ReplayResult) -> float:
    assert result.compute_saved_ratio is not None  # every replay here has a model
    return 100 * result.compute_saved_ratio


@dataclass(frozen=True)
class Study:
    """Holds the results of each policy and hit rule, in the order of CELLS."""

    results: dict[tuple[str, HitRule], list[ReplayResult]]

    def values(self, policy: str, rule: HitRule, metric: Metric) -> list[float]:
        return [metric(result) for result in self.results[policy, rule]]

    def gains(self, policy: str, rule: HitRule, metric: Metric) -> list[float]:
        pairs = zip(
            self.values(policy, rule, metric), self.values("lru", rule, metric), strict=True
        )
        return [own - lru for own, lru in pairs]

    def gain_rows(self, policies: Iterable[str], metric: Metric) -> Iterator[list[str]]:
        """One row for each rule, or one for both where they give the same."""
        for policy in policies:
            by_rule = {rule.value: self.gains(policy, rule, metric) for rule in RULES}
            if by_rule["any"] == by_rule["prefix"]:
                by_rule = {"both": by_rule["any"]}
            for rule, gains in by_rule.items():
                yield [f"`{policy}`", rule, *map(_signed, gains)]

    def baseline_row(self, metric: Metric) -> list[str]:
        values = self.values("lru", HitRule.PREFIX, metric)
        return ["`lru`, in percent", "prefix", *(f"{value:.1f}" for value in values)]


def replay_all(paths: dict[str, Path], policies: Iterable[str]) -> Study:
    specs = [PolicySpec.parse(policy) for policy in dict.fromkeys(policies)]
    traces = {name: load_trace([path]) for name, path in paths.items()}
    results: dict[tuple[str, HitRule], list[ReplayResult]] = {}
    for name, trace in traces.items():
        sizes = [parse_size(f"{blocks}blocks") for blocks in CAPACITIES_BLOCKS[name]]
        for rule in RULES:
            progress(f"Replaying {name} under the hit rule {rule.value}")
            replay = compare_policies(Accounting(trace, REPLICA), specs, sizes, hit_rule=rule)
            for result in replay.results:
                results.setdefault((result.policy, rule), []).append(result)
    return Study(results)


def print_policies_against_lru(study: Study) -> None:
    rows = []
    for policy in [*CLASSICAL, *FOR_PREFIXES, "belady"]:
        row = [f"`{policy}`"]
        for rule in RULES:
            gains = study.gains(policy, rule, hit_points)
            row.append(f"{_signed(fmean(gains))} ({_signed(min(gains))} to {_signed(max(gains))})")
        rows.append([*row, _signed(fmean(study.gains(policy, HitRule.PREFIX, compute_points)))])
    print("\n## Policies against LRU: points gained, as the mean (and range) of the cells")
    print_table(("Policy", "Hits, any", "Hits, prefix", "Compute, prefix"), rows)


def print_headroom(study: Study) -> None:
    gains = [study.gains(policy, HitRule.ANY, hit_points) for policy in CLASSICAL]
    best = [
        "Best classical policy",
        "any",
        *(_signed(max(cell)) for cell in zip(*gains, strict=True)),
    ]
    rows = [study.baseline_row(hit_points), best, *study.gain_rows(["lfu", "belady"], hit_points)]
    _print_cells("LFU and the headroom: points of hit ratio over LRU", "Rule", rows)


def print_quick_demotion(study: Study) -> None:
    rows = list(study.gain_rows(QUICK_DEMOTION, hit_points))
    _print_cells("Quick demotion: points of hit ratio over LRU", "Rule", rows)


def print_compute_aware(study: Study) -> None:
    gains = study.gain_rows([*COMPUTE_AWARE, "belady"], compute_points)
    title = "Compute-aware eviction: points of compute saved over LRU"
    _print_cells(title, "Rule", [study.baseline_row(compute_points), *gains])


def print_holes(study: Study) -> None:
    rows = []
    for policy in ("lru", "random-compute", "partial-node"):
        holes = [result.holes_per_request for result in study.results[policy, HitRule.ANY]]
        rows.append([f"`{policy}`", "any", *(f"{count:.2f}" for count in holes)])
    _print_cells("Holes per request", "Rule", rows)


def print_granularity(study: Study) -> None:
    rows = []
    for name, policy in GRANULARITIES.items():
        if name != "block":  # that is plain LRU
            rows += [[name, *row[1:]] for row in study.gain_rows([policy], hit_points)]
    for name, policy in GRANULARITIES.items():
        results = study.results[policy, HitRule.PREFIX]
        rows.append([name, "entries", *(f"{result.metadata_entries:,}" for result in results)])
    title = "Granularity: points of hit ratio over LRU by rule, and metadata entries"
    _print_cells(title, "Figure", rows, subject="Unit")


def _print_cells(
    title: str, variant: str, rows: Sequence[Sequence[str]], subject: str = "Policy"
) -> None:
    print(f"\n## {title}")
    cells = (f"{name[0].upper()} {blocks // 1000}k" for name, blocks in CELLS)
    print_table((subject, variant, *cells), rows)


def _signed(points: float) -> str:
    return f"{points:+z.1f}"


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conversation", type=Path, help="Mooncake's conversation trace")
    parser.add_argument("synthetic", type=Path, help="Mooncake's synthetic trace")
    parser.add_argument("agentic", type=Path, help="the folder of WEKA's agentic sessions")
    return parser.parse_args()


def main() -> None:
    paths = vars(_parse_arguments())
    columns = "the trace's initial and the capacity in thousands of blocks"
    print_setting({"Figures": f"simulated, for {MODEL}", "Columns": columns})
    online = [*CLASSICAL, *FOR_PREFIXES, *QUICK_DEMOTION, *GRANULARITIES.values()]
    try:
        study = replay_all(paths, ["lru", "belady", *online, *COMPUTE_AWARE])
    except InputError as error:
        sys.exit(str(error))
    print_policies_against_lru(study)
    print_headroom(study)
    print_quick_demotion(study)
    print_compute_aware(study)
    print_holes(study)
    print_granularity(study)


if __name__ == "__main__":
    main()
