"""How much of the gap from LRU to Belady `forecast` closes, and how far it ever falls below LRU.

Hits are simulated, under the prefix rule. Only the replay's time is measured.
"""

import argparse
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from statistics import median

import numpy as np
from hindsight import Subject, hindsight_policies
from report import print_setting, print_table, progress, seconds
from study import CAPACITIES_BLOCKS, MODEL

from kvtune.policies.spec import PolicySpec
from kvtune.traces.load import load_trace
from kvtune.traces.shaping.mixing import mixed
from kvtune.traces.synth import WORKLOADS
from kvtune.traces.synth.generate import generate
from kvtune.traces.trace import Trace

SAMPLES = Path(__file__).parents[1] / "sample_traces"
SHARES = [percent / 100 for percent in (*range(1, 30), *range(30, 101, 5))]
LRU, FORECAST = map(PolicySpec.parse, ("lru", "forecast"))
AS_THEY_ARE = [
    *("forecast", "vllm-forecast", "forecast:hints=true", "vllm-forecast:hints=true"),
    *(f"forecast:seed={seed}" for seed in range(1, 5)),
]


def print_gaps(subjects: dict[str, Subject]) -> None:
    closed: dict[str, list[list[float]]] = {}
    for name, subject in subjects.items():
        progress(name)
        sizes = CAPACITIES_BLOCKS[name]
        policies = {text: PolicySpec.parse(text) for text in AS_THEY_ARE}
        for label, policy in (policies | hindsight_policies(subject)).items():
            closed.setdefault(label, []).append([subject.gap_closed(policy, n) for n in sizes])
        for half in range(2):
            counted = subject.fold(2) == half
            cells = [subject.gap_closed(FORECAST, n, counted) for n in sizes]
            closed.setdefault(f"forecast, half {half + 1} of the conversations", []).append(cells)
    rows = [
        [label, *(" / ".join(f"{cell:.0%}" for cell in row) for row in by), f"{np.mean(by):.1%}"]
        for label, by in closed.items()
    ]
    print_table(["Gap closed", *subjects, "Mean"], rows)


def points_over_lru(trace: Trace, first_counted: int = 0) -> list[str]:
    """The worst and the best over all sizes, in points of compute saved."""
    subject, counted = Subject(trace), np.s_[first_counted:]
    sizes = [max(1, int(share * trace.unique_blocks)) for share in SHARES]
    whole_cost = subject.accounting.prompt_cost[counted].sum()
    points = [
        100 * (subject.saved(FORECAST, n) - subject.saved(LRU, n))[counted].sum() / whole_cost
        for n in sizes
    ]
    return [f"{min(points):+.2f}", f"{SHARES[np.argmin(points)]:.0%}", f"{max(points):+.1f}"]


def one_after_another(first: Trace, second: Trace) -> Trace:
    return mixed([first, replace(second, arrival_s=second.arrival_s + first.arrival_s[-1] + 1)])


def print_ranges(traces: dict[str, Trace]) -> None:
    traces |= {f"sample {path.name}": load_trace([str(path)]) for path in SAMPLES.glob("*.gz")}
    made = {name: generate(name, requests=5000, seed=7, block_tokens=256) for name in WORKLOADS}
    traces |= {f"synthetic {name}": trace for name, trace in made.items()}
    rows = [[name, *points_over_lru(trace)] for name, trace in traces.items()]
    for before, after in permutations(("chat", "agent", "rag"), 2):
        joined = one_after_another(made[before], made[after])
        rows.append([f"{after} after {before}", *points_over_lru(joined, len(made[before]))])
    print_table(["Points over LRU", "Worst", "At, of the distinct blocks", "Best"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in CAPACITIES_BLOCKS:
        parser.add_argument(name)
    traces = {name: load_trace([path]) for name, path in vars(parser.parse_args()).items()}
    print_setting({"Model": MODEL})
    print_gaps({name: Subject(trace) for name, trace in traces.items()})
    # A copy of the trace has no forecast yet, so the learning is timed too.
    copies = (Subject(replace(traces["agentic"])) for _ in range(5))
    time_s = median(copy.replay(FORECAST, 32_000).elapsed_s for copy in copies)
    print(f"\nReplaying the agentic trace at 32,000 blocks: {seconds(time_s)}")
    print_ranges(traces)


if __name__ == "__main__":
    main()
