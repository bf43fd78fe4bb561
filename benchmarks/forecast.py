"""How much of the gap from LRU to Belady `forecast` closes, and how far it ever falls below LRU.

Hits are simulated, under the prefix rule. Only the replay's time is measured.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from statistics import fmean, median

from report import print_setting, print_table, seconds, verdict
from study import CAPACITIES_BLOCKS, MODEL, REPLICA

from kvtune.analysis.accounting import Accounting
from kvtune.cache.plan import TierSpec
from kvtune.policies.spec import PolicySpec
from kvtune.sim.replay import Replayer
from kvtune.traces.load import load_trace
from kvtune.traces.synth import WORKLOADS
from kvtune.traces.synth.generate import generate
from kvtune.traces.trace import Trace

SAMPLES = Path(__file__).parents[1] / "sample_traces"
SHARES = [percent / 100 for percent in range(1, 101)]


def replayed(trace: Trace, policy: str, capacity_blocks: int) -> tuple[float, float]:
    """Return the percentage of compute saved, and the time taken."""
    accounting = Accounting(trace, REPLICA)
    spec = TierSpec(PolicySpec.parse(policy), capacity_blocks)
    outcome = Replayer(trace, accounting.prefix_cost).run([spec])
    return 100 * outcome.ledger.saved_cost.sum() / accounting.prompt_cost.sum(), outcome.elapsed_s


def gap_closed(trace: Trace, policy: str, capacity_blocks: int) -> float:
    lru, ours, oracle = (replayed(trace, p, capacity_blocks)[0] for p in ("lru", policy, "belady"))
    return (ours - lru) / (oracle - lru)


def print_gaps(traces: dict[str, Trace]) -> None:
    rows = []
    for policy in ("forecast", *(f"forecast:seed={seed}" for seed in range(1, 5))):
        closed = {
            name: [gap_closed(traces[name], policy, blocks) for blocks in capacities]
            for name, capacities in CAPACITIES_BLOCKS.items()
        }
        mean = fmean(cell for cells in closed.values() for cell in cells)
        cells = [" / ".join(f"{cell:.0%}" for cell in cells) for cells in closed.values()]
        rows.append([policy, *cells, f"{mean:.1%}", verdict(mean >= 0.5)])
    print_table(["Gap closed", *CAPACITIES_BLOCKS, "Mean", "50%"], rows)


def print_ranges(traces: dict[str, Trace]) -> None:
    rows = []
    for name, trace in traces.items():
        sizes = [max(1, int(share * trace.unique_blocks)) for share in SHARES]
        points = [replayed(trace, "forecast", n)[0] - replayed(trace, "lru", n)[0] for n in sizes]
        closed = fmean(gap_closed(trace, "forecast", blocks) for blocks in sizes[:5])
        span = [f"{min(points):+.2f}", f"{max(points):+.1f}", f"{closed:.0%}"]
        rows.append([name, *span, verdict(min(points) >= -0.2)])
    print_table(["Points over LRU", "Worst", "Best", "Gap closed at 1 to 5%", "-0.2"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in CAPACITIES_BLOCKS:
        parser.add_argument(name)
    paths = vars(parser.parse_args())
    print_setting({"Model": MODEL})
    traces = {name: load_trace([path]) for name, path in paths.items()}
    print_gaps(traces)
    # A copy of the trace has no forecast yet, so the learning is timed too.
    time_s = median(replayed(replace(traces["agentic"]), "forecast", 32_000)[1] for _ in range(5))
    traces |= {f"sample {path.name}": load_trace([str(path)]) for path in SAMPLES.glob("*.gz")}
    traces |= {f"synthetic {name}": generate(name, requests=10_000, seed=7) for name in WORKLOADS}
    print_ranges(traces)
    print(f"\nAgentic at 32,000 blocks: {seconds(time_s)}; under 1 s: {verdict(time_s < 1)}")


if __name__ == "__main__":
    main()
