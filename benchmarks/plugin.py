"""Drive the plug-in and vLLM's own policies through vLLM's real `CPUOffloadingManager`.

The hits are the manager's, for one request at a time on the trace's clock; no KV data moves.
Compute saved follows from those hits by the cost model. Only the CPU time is a timing.
"""

import argparse
from typing import Any

import numpy as np
from plugin_driver import workload_of
from plugin_runs import Job, run_in_vllm
from report import print_setting, print_table, progress, verdict
from study import MODEL, REPLICA

from kvtune.analysis.accounting import Accounting
from kvtune.cache.plan import TierSpec
from kvtune.plugins.vllm.settings import environment_for
from kvtune.policies.spec import PolicySpec
from kvtune.sim.replay import Replayer
from kvtune.traces.load import load_trace
from kvtune.traces.trace import Trace

CAPACITIES_BLOCKS = (4_000, 16_000, 64_000)
HBM_BLOCKS = 1_000
SETTINGS = {
    "lru": ("lru", 0),
    "lru, threshold 2": ("lru", 2),
    "arc": ("arc", 0),
    "arc, threshold 2": ("arc", 2),
    "plug-in": ("plug-in", 0),
}


def compare(trace: Trace, python: str, hbm_blocks: int) -> None:
    accounting = Accounting(trace, REPLICA)
    simulation = Replayer(trace, accounting.prefix_cost)
    above = [TierSpec(PolicySpec.parse("vllm-lru"), hbm_blocks)] if hbm_blocks else []
    head = simulation.run(above).ledger.hit_blocks[0] if above else np.zeros(len(trace), int)
    workload = workload_of(trace, head)

    def percent_saved(dram_blocks: Any) -> float:
        saved = accounting.prefix_cost[head + np.asarray(dram_blocks)]
        return float(100 * saved.sum() / accounting.prompt_cost.sum())

    jobs = [
        Job(workload, policy, blocks, threshold)
        for blocks in CAPACITIES_BLOCKS
        for policy, threshold in SETTINGS.values()
    ]
    results = iter(run_in_vllm(python, jobs, environment_for(REPLICA.model)))
    savings, costs = [], []
    for blocks in CAPACITIES_BLOCKS:
        runs = {name: next(results) for name in SETTINGS}
        *built_in, ours = (percent_saved(run["loaded_blocks"]) for run in runs.values())
        dram = TierSpec(PolicySpec.parse("vllm-offload-forecast"), blocks)
        predicted = percent_saved(simulation.run([*above, dram]).ledger.hit_blocks[-1])
        savings.append(
            [
                f"{blocks:,}",
                *(f"{percent:.2f}%" for percent in (*built_in, ours, predicted)),
                f"{ours / built_in[0] - 1:+.1%}",
                verdict(ours >= max(built_in)),
                verdict(abs(ours - predicted) <= 1),
            ]
        )
        costs.append([f"{blocks:,}", *(_timings(runs[name]) for name in ("lru", "plug-in"))])
    where = f"behind {hbm_blocks:,} simulated blocks of HBM" if above else "alone"
    print(f"\nvLLM {runs['lru']['version']}, DRAM {where}:")
    targets = ["Over lru", "At least the best built-in", "Within a point"]
    print_table(["Compute saved", *SETTINGS, "predicted", *targets], savings)
    print_table(["CPU ms a request: mean / p99 / most", "lru", "plug-in"], costs)


def _timings(run: dict[str, Any]) -> str:
    times_ms = 1000 * np.array(run["times_s"])
    return f"{times_ms.mean():.2f} / {np.percentile(times_ms, 99):.1f} / {times_ms.max():.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conversation")
    parser.add_argument("python", help="an interpreter that can import vLLM 0.35.0")
    arguments = parser.parse_args()
    print_setting({"Model": MODEL})
    trace = load_trace([arguments.conversation])
    for hbm_blocks in (0, HBM_BLOCKS):
        progress(f"driving vLLM with {hbm_blocks:,} blocks of HBM")
        compare(trace, arguments.python, hbm_blocks)


if __name__ == "__main__":
    main()
