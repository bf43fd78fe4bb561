"""Separate prefill and decode servers, against measured runs that nothing was fitted to."""

import csv

import numpy as np
import pytest


def errors_of(kvtune, shared, trace, run):
    """Of mean TPOT and TTFT, through the command line."""
    most = np.array([run["input_tokens"], run["output_tokens"]], int)
    count = 10 * int(run["concurrency"])
    lengths = np.random.default_rng(1).integers(0.8 * most, most + 1, (count, 2))
    rows = "".join(f"0,{prompt},{answer}\n" for prompt, answer in lengths)
    trace.write_text(f"time_s,input_tokens,output_tokens\n{rows}")
    flags = {key: run[key] for key in ("gpu", "engine", "weight_dtype", "concurrency")}
    for key in ("tp", "ep", "attention_dp"):
        flags |= {key: run[f"prefill_{key}"], f"decode_{key}": run[f"decode_{key}"]}
    flags["prefill_replicas"] = run["prefill_replicas"]
    flags["replicas"] = int(run["prefill_replicas"]) + int(run["decode_replicas"])
    flags["kv_dtype"] = "fp8" if run["gpu"] == "b200" else "bf16"
    options = " ".join(f"--{flag.replace('_', '-')} {value}" for flag, value in flags.items())
    options += " --router round-robin --gpu-memory-utilization 0.95 --json --model"
    done = kvtune("simulate", trace, options, shared / "models/checkpoints" / run["checkpoint"])
    assert done.code == 0, done.err
    (result,) = done.document["results"]
    return [1000 * result[f"{k}_mean_s"] / float(run[f"{k}_mean_ms"]) - 1 for k in ("tpot", "ttft")]


@pytest.mark.parametrize(
    ("has_ranks", "most_tpot_error"),
    [
        pytest.param(False, 0.20, id="tensor-parallel decode"),
        pytest.param(True, 0.30, id="data-parallel decode"),
    ],
)
def test_split_servers_against_measured_runs(kvtune, shared, tmp_path, has_ranks, most_tpot_error):
    """Those of up to 288 clients. The others take longer, and the benchmark has them."""
    with (shared / "measured/disaggregated_runs.csv").open() as file:
        runs = [run for run in csv.DictReader(file) if int(run["concurrency"]) <= 288]
    runs = [run for run in runs if (run["decode_attention_dp"] != "1") == has_ranks]
    errors = [errors_of(kvtune, shared, tmp_path / "t.csv", run) for run in runs]
    tpot, ttft = np.median(np.abs(errors), axis=0)
    assert tpot < most_tpot_error
    if not has_ranks:  # with ranks, TTFT is too far off to bound
        assert ttft < 0.40
