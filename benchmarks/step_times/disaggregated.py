"""Score the shipped constants on measured runs with separate prefill and decode servers.

    python benchmarks/step_times/disaggregated.py RUNS.csv --checkpoints FOLDER

Nothing is fitted here. The table has the columns that fit.py describes, with `replicas`, `tp`, `ep`
and `attention_dp` once after `prefill_` and once after `decode_`. The rows record no more, so this
assumes InferenceX's clients, the KV type of its undivided runs (fp8 on B200, else bf16), SGLang's
default scheduler and round-robin routing. The runs aren't screened for faults.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from fit import TPOT, TTFT, summary
from runs import Run, read_split_runs, simulated

from kvtune.models.step_time import shipped_constants
from kvtune.traces.tree import Floats


def errors_of(runs: Sequence[Run]) -> Floats:
    """By run: of mean TTFT and mean TPOT, as shares of the measured times."""
    times_s = np.array([simulated(run, shipped_constants()) for run in runs])
    return times_s / [(run.ttft_s, run.tpot_s) for run in runs] - 1


def decodes_on_ranks(run: Run) -> bool:
    return run.decode_sharding["attention_dp"] > 1


def throughput_error(run: Run, errors: Floats) -> float:
    """Clients that wait for answers send as fast as requests end."""
    parts_s = np.array([run.ttft_s, run.tpot_s * (run.lengths()[1].mean() - 1)])
    return float(parts_s.sum() / (parts_s @ (1 + errors)) - 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", type=Path)
    parser.add_argument("--checkpoints", type=Path, help="the folder that holds the table's models")
    options = parser.parse_args()
    runs = read_split_runs(options.table, options.checkpoints)
    errors = errors_of(runs)
    throughput = np.array([throughput_error(*each) for each in zip(runs, errors, strict=True)])
    on_ranks = np.array([decodes_on_ranks(run) for run in runs])
    gpus = np.array([run.replica.gpu.name for run in runs])
    groups = {
        "All": np.ones(len(runs), bool),
        "Tensor-parallel decode": ~on_ranks,
        "Data-parallel attention in decode": on_ranks,
        **{gpu: gpus == gpu for gpu in sorted(set(gpus))},
    }
    print("Errors in %: median / 90th percentile / bias\n")
    print("| Runs | Count | TPOT | TTFT | Throughput |\n|---|--:|---|---|---|")
    for title, is_chosen in groups.items():
        columns = (errors[:, TPOT], errors[:, TTFT], throughput)
        cells = " | ".join(summary(column[is_chosen]) for column in columns)
        print(f"| {title} | {is_chosen.sum()} | {cells} |")


if __name__ == "__main__":
    main()
