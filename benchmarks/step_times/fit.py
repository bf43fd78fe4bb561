"""Fit the step-time model's constants to measured runs, and score them on runs left out.

    python benchmarks/step_times/fit.py RUNS.csv... --calibration mine.json

A table has a row for each run at a fixed concurrency, without shared prefixes. Its columns are:

    checkpoint                      as --model
    gpu, tp, ep, engine, weight_dtype, kv_dtype    as the options of those names
    input_tokens, output_tokens, concurrency       ten requests a client are assumed
    step_tokens                     the engine's limit
    ttft_mean_ms, tpot_mean_ms      what was measured
    scheduler_recv_interval         optional: SGLang's setting
    protocol                        optional: `inferencex` draws lengths from 0.8 to 1 times the
                                    stated ones, and `unknown` ignores TTFT

The fit is a robust least squares on log times. It starts from the shipped constants, and leaves
alone those that the runs don't settle. Runs that fill HBM are scored but not fitted. The file holds
for any model. docs/accuracy.md has the scores of the shipped constants.
"""

import argparse
import csv
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray
from runs import DRAM_HIT, INFERENCEX, SINGLE, Run, read_runs, simulated, with_default_polling
from steps import Steps

from kvtune.errors import InputError
from kvtune.models.step_time import shipped_constants
from kvtune.models.time_errors import family_of
from kvtune.records.calibration import Calibration, StepConstants
from kvtune.records.choices import EngineName
from kvtune.traces.tree import Floats

Mask = NDArray[np.bool_]

# Round figures, some from an earlier fit to these runs. A constant stays near its own where the
# runs don't settle it.
FIRST_GUESS = StepConstants(
    layer_s=60e-6,
    expert_choice_s=4e-6,
    sparse_layer_s=50e-6,
    launch_layer_s=1e-3,
    sglang_moe_launch_layer_s=1e-3,
    front_end_s=0.01,
    weight_read_share=0.85,
    kv_read_share=0.75,
    matmul_share=0.7,
    blackwell_matmul_share=0.6,
    fp8_speedup=1.5,
    fp4_speedup=2.2,
    expert_matmul_share=0.4,
    expert_fp8_speedup=1.3,
    expert_fp4_speedup=2.2,
    expert_half_rate_width=128,
    activation_passes=50,
    dispatch_passes=12,
    link_share=0.5,
    attention_share=0.55,
    attention_fp8_speedup=1.1,
)
NAMES = StepConstants.__struct_fields__
# By round: the log error beyond which a run counts less and less. At first none is an outlier.
_OUTLIER_LOG_ERRORS = (1.0, 0.5, 0.25, 0.12, 0.12, 0.12)
# Few runs tell fp8 experts from bf16 ones, so that speed-up is all but fixed.
_PULL_TO_GUESS = np.array([100 if name == "expert_fp8_speedup" else 0.15 for name in NAMES])
_LEAST_TOTAL_WEIGHT = 300  # so that a few runs can still outweigh the guess
_NUDGE, _MOST_MOVE = 0.02, 0.5
TTFT, TPOT = range(2)


class Fit:
    """Robust least squares on the logs of both the times and the constants."""

    def __init__(self, runs: Sequence[Run], guess: StepConstants) -> None:
        self._steps, self._guess = Steps(runs), np.log(msgspec.structs.astuple(guess))
        self._measured = np.array([(run.ttft_s, run.tpot_s) for run in runs])
        self._weights = np.array([_weights(run) for run in runs]) * np.isfinite(self._measured)
        self._weights *= max(_LEAST_TOTAL_WEIGHT / self._weights.sum(), 1)

    def solve(self, is_used: Mask) -> StepConstants:
        logs, weights = self._guess, (self._weights * is_used[:, None]).ravel()
        for outlier_error in _OUTLIER_LOG_ERRORS:
            errors = self._errors(logs)
            nudged = [self._errors(logs + _NUDGE * unit) for unit in np.eye(len(logs))]
            slopes, move = (np.transpose(nudged) - errors[:, None]) / _NUDGE, np.zeros(len(logs))
            for _ in range(10):
                left = errors + slopes @ move
                weighed = slopes.T * weights / (1 + (left / outlier_error) ** 2)
                curvature = weighed @ slopes + np.diag(_PULL_TO_GUESS)
                pull = _PULL_TO_GUESS * (logs + move - self._guess)
                move -= np.linalg.solve(curvature, weighed @ left + pull)
            logs = logs + np.clip(move, -_MOST_MOVE, _MOST_MOVE)
        return constants_of(logs)

    def median_errors(self, constants: StepConstants) -> Floats:
        """Of TTFT and TPOT, in the runs that it was fitted to."""
        errors = abs(self._steps.times_s(constants) / self._measured - 1)
        return np.nanmedian(np.where(self._weights > 0, errors, np.nan), axis=0)

    def _errors(self, logs: Floats) -> Floats:
        times_s = np.maximum(self._steps.times_s(constants_of(logs)), 1e-9)
        return np.nan_to_num(np.log(times_s / self._measured)).ravel()


def constants_of(logs: Floats) -> StepConstants:
    return StepConstants(**dict(zip(NAMES, np.exp(logs).tolist(), strict=True)))


def _weights(run: Run) -> tuple[float, float]:
    """Long prefill is what a cache saves, so the few single requests weigh most."""
    if run.protocol == DRAM_HIT or run.fills_hbm():
        return 0, 0
    if run.protocol == SINGLE:
        return 2, 0.6
    ttft_weight = 0.25 if run.engine is EngineName.SGLANG else 0.5
    return ttft_weight, 0.4 if run.protocol == "unknown" else 1


def held_out_errors(runs: Sequence[Run], fit: Fit) -> tuple[Floats, Floats]:
    """Each run is simulated with constants from a fit without its (model, GPU) pair.

    The second result is for a user who doesn't give the run's `--scheduler-recv-interval`.
    """
    times_s, untold_s = np.zeros((2, len(runs), 2))
    for pair in dict.fromkeys(run.pair for run in runs):
        is_held = np.array([run.pair == pair for run in runs])
        constants = fit.solve(~is_held)
        for number in np.flatnonzero(is_held):
            times_s[number] = untold_s[number] = simulated(run := runs[number], constants)
            if run.recv_interval > 1:
                untold_s[number] = simulated(with_default_polling(run), constants)
    measured = np.array([(run.ttft_s, run.tpot_s) for run in runs])
    return times_s / measured - 1, untold_s / measured - 1


def is_loaded(run: Run) -> bool:
    return run.protocol not in (SINGLE, DRAM_HIT, "unknown")


def print_scores(runs: Sequence[Run], errors: Floats, untold: Floats) -> None:
    def family(name: str) -> Callable[[Run], bool]:
        return lambda run: is_loaded(run) and family_of(run.replica.model) == name

    def engine(name: str) -> Callable[[Run], bool]:
        return lambda run: is_loaded(run) and run.engine == name

    names = dict.fromkeys(family_of(run.replica.model) for run in runs)
    rows = [
        ("Under load", is_loaded, errors),
        *((name, family(name), errors) for name in names),
        *((name, engine(name), errors) for name in ("vllm", "sglang")),
        ("Under load, without the receive interval", is_loaded, untold),
        ("Under load, client unknown", lambda run: run.protocol == "unknown", errors),
        ("Single, dense", lambda r: r.protocol == SINGLE and not r.replica.model.experts, errors),
        ("Single, MoE", lambda r: r.protocol == SINGLE and bool(r.replica.model.experts), errors),
        ("Single, DRAM hit", lambda run: run.protocol == DRAM_HIT, errors),
    ]
    print("Errors in %, on pairs left out of this fit: median / 90th percentile / bias\n")
    print("| Runs | Count | TPOT | TTFT |\n|---|--:|---|---|")
    for title, selects, table in rows:
        if len(chosen := table[[selects(run) for run in runs]]):
            cells = (summary(chosen[:, metric]) for metric in (TPOT, TTFT))
            print(f"| {title} | {len(chosen)} | {' | '.join(cells)} |")


def print_beside_peer(runs: Sequence[Run], errors: Floats, peer: Path) -> None:
    """The peer's `row` counts the rows of the first table."""
    with peer.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    numbers = [int(row["row"]) for row in rows]
    predicted_s = (
        np.array([(row["ttft_mean_ms"], row["tpot_mean_ms"]) for row in rows], float) / 1000
    )
    theirs = predicted_s / [(runs[n].ttft_s, runs[n].tpot_s) for n in numbers] - 1
    families = np.array([family_of(runs[n].replica.model) for n in numbers])
    print("\n| Runs | Count | TPOT | TTFT | Peer's TPOT | Peer's TTFT |\n|---|--:|---|---|---|---|")
    engines = np.array([runs[n].engine for n in numbers])
    for name in ("All", *dict.fromkeys(families), *dict.fromkeys(engines)):
        is_chosen = (families == name) | (engines == name) | (name == "All")
        tables = errors[numbers][is_chosen], theirs[is_chosen]
        cells = (summary(table[:, metric]) for table in tables for metric in (TPOT, TTFT))
        print(f"| {name} | {is_chosen.sum()} | {' | '.join(cells)} |")


def summary(errors: Floats) -> str:
    if not len(percents := 100 * errors[np.isfinite(errors)]):
        return ""
    median, p90 = np.quantile(abs(percents), [0.5, 0.9])
    return f"{median:.1f} / {p90:.0f} / {np.median(percents):+.0f}"


def preset_text(runs: Sequence[Run], constants: StepConstants, errors: Floats) -> str:
    lines = ["# Written by benchmarks/step_times/fit.py. docs/accuracy.md credits the runs.", ""]
    lines += [
        "[constants]",
        *(f"{name} = {getattr(constants, name):#.3g}".rstrip(".") for name in NAMES),
    ]
    lines += ["", "[errors] # medians under load, on (model, GPU) pairs left out of the fit"]
    families = np.array([family_of(r.replica.model) * (r.protocol == INFERENCEX) for r in runs])
    for name in filter(None, dict.fromkeys(families)):
        ttft, tpot = np.median(abs(errors[families == name]), axis=0)
        lines.append(f"{name} = {{ tpot = {tpot:.2f}, ttft = {ttft:.2f} }}")
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="+", type=Path)
    parser.add_argument("--checkpoints", type=Path, help="the folder that holds the tables' models")
    parser.add_argument("--calibration", type=Path, help="write a file for --calibration")
    parser.add_argument("--preset", type=Path, help="write kvtune's own constants, from scratch")
    parser.add_argument("--peer", type=Path, help="a table of another simulator's predictions")
    options = parser.parse_args()
    try:
        runs = [run for table in options.tables for run in read_runs(table, options.checkpoints)]
    except (InputError, KeyError, OSError, ValueError) as error:
        parser.error(f"a table can't be read, or lacks a column: {error}")
    if not runs or any(time_s <= 0 for run in runs for time_s in (run.ttft_s, run.tpot_s)):
        parser.error("the tables need at least one run, and times above zero")
    fit = Fit(runs, FIRST_GUESS if options.preset else shipped_constants())
    constants = fit.solve(np.ones(len(runs), bool))
    ttft, tpot = fit.median_errors(constants)
    print(f"On the fitted runs, the median error is {tpot:.1%} in TPOT and {ttft:.1%} in TTFT.")
    if options.preset or options.peer or len({run.pair for run in runs}) > 1:
        errors, untold = held_out_errors(runs, fit)
        print_scores(runs, errors, untold)
    if options.peer:
        print_beside_peer(runs, errors, options.peer)
    if options.preset:
        options.preset.write_text(preset_text(runs, constants, errors), encoding="utf-8")
    if options.calibration:
        calibration = Calibration(
            settings={"runs": len(runs)},
            device=", ".join(dict.fromkeys(run.replica.gpu.name for run in runs)),
            measured_on_gpu=True,
            model=None,
            tp=None,
            kv_dtype=None,
            step_constants=constants,
        )
        options.calibration.write_bytes(msgspec.json.format(msgspec.json.encode(calibration)))


if __name__ == "__main__":
    main()
