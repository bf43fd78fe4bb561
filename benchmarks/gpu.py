"""Measure the attention kernels and the calibrated cost model on one GPU, in one run.

    python benchmarks/gpu.py [--tune] [TRACE.parquet ...]

With TRITON_INTERPRET=1 it runs toy shapes on the CPU, to check the script itself.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import torch
from report import print_setting, print_table, progress, verdict
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention
from triton.runtime.errors import OutOfResources

from kvtune.gpu.attention import kernels, plain
from kvtune.gpu.attention.decode import launch_decode
from kvtune.gpu.attention.prefill import launch_prefill
from kvtune.gpu.attention.tiles import DecodeTiles, PrefillTiles

ON_GPU = os.environ.get("TRITON_INTERPRET") != "1"
DEVICE, DTYPE = ("cuda", torch.bfloat16) if ON_GPU else ("cpu", torch.float16)
HEADS, KV_HEADS, HEAD_SIZE, PAGE_TOKENS = (32, 8, 128, 16) if ON_GPU else (4, 1, 128, 16)
SHRINK = 1 if ON_GPU else 256
DECODE_TARGETS = {(64, 8192): 0.95, (1, 131072): 0.70}  # shares of the copy's bandwidth
PREFILL_SHAPE, PREFILL_TARGET = (2048, 32768), 1.3
ERROR_TARGET, PREDICTION_TARGET = 1e-2, 0.10
DEPLOYMENT = "--model llama-3.1-8b --hbm 32GiB --dram 128GiB --engine any"

Row = tuple[str, str, str, str]


@dataclass(frozen=True)
class Batch:
    """Sequences of equal length on shuffled pages."""

    q: Tensor
    pages: tuple[Tensor, Tensor, Tensor]  # K, V and the block table
    starts: Tensor
    contexts: Tensor
    new_tokens: int
    context_tokens: int

    @classmethod
    def of(cls, sequences: int, new_tokens: int, context_tokens: int) -> "Batch":
        new_tokens, context_tokens = max(new_tokens // SHRINK, 1), context_tokens // SHRINK
        pages = sequences * context_tokens // PAGE_TOKENS
        normal = partial(torch.randn, device=DEVICE, dtype=DTYPE)
        indices = {"device": DEVICE, "dtype": torch.int32}
        k, v = normal(2, pages, PAGE_TOKENS, KV_HEADS, HEAD_SIZE)
        return cls(
            normal(sequences * new_tokens, HEADS, HEAD_SIZE),
            (k, v, torch.randperm(pages, **indices).view(sequences, -1)),
            torch.arange(sequences + 1, **indices) * new_tokens,
            torch.full([sequences], context_tokens, **indices),
            new_tokens,
            context_tokens,
        )

    def decode(self) -> Tensor:
        return kernels.paged_decode(
            self.q, *self.pages, self.contexts, max_context_tokens=self.context_tokens
        )

    def prefill(self) -> Tensor:
        return kernels.paged_prefill(
            self.q, *self.pages, self.starts, self.contexts, max_query_tokens=self.new_tokens
        )

    def relative_error(self, output: Tensor) -> float:
        k, v, table = self.pages
        wide = self.q.float(), k.float(), v.float(), table, self.starts, self.contexts
        expected = plain.paged_prefill(*wide, max_query_tokens=self.new_tokens)
        return float((output.float() - expected).norm() / expected.norm())


def time_s(work: Callable[[], object]) -> float:
    """Return the median of five rounds. On a GPU they replay a graph, so launches aren't timed."""
    work()
    if not ON_GPU:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started
    calls, graph, rounds = 20, torch.cuda.CUDAGraph(), []
    with torch.cuda.graph(graph):
        for _ in range(calls):
            work()
    for _ in range(5):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        rounds.append(start.elapsed_time(end) / 1e3 / calls)
    return median(rounds)


def error_row(label: str, batch: Batch, output: Tensor) -> Row:
    error = batch.relative_error(output)
    target = f"under {ERROR_TARGET:g}"
    return f"{label}, relative error", f"{error:.1e}", target, verdict(error < ERROR_TARGET)


def decode_rows() -> Iterator[Row]:
    source, copy = torch.zeros(2, 2**31 // SHRINK, dtype=torch.uint8, device=DEVICE)
    copy_rate = 2 * source.nbytes / time_s(lambda: copy.copy_(source))
    yield "Device copy, read plus written", f"{copy_rate / 1e12:.3g} TB/s", "", ""
    for (sequences, tokens), target in DECODE_TARGETS.items():
        batch, label = Batch.of(sequences, 1, tokens), f"Decode, {sequences} x {tokens:,}"
        rate = 2 * batch.pages[0].nbytes / time_s(batch.decode)
        measured = f"{rate / 1e12:.3g} TB/s, {rate / copy_rate:.0%} of the copy"
        yield label, measured, f"{target:.0%}", verdict(rate >= target * copy_rate)
        yield error_row(label, batch, batch.decode())


def prefill_rows() -> Iterator[Row]:
    batch = Batch.of(1, *PREFILL_SHAPE)
    new, context = batch.new_tokens, batch.context_tokens
    flops_per_pair = 4 * HEADS * HEAD_SIZE
    causal_flops = flops_per_pair * new * (context - (new - 1) / 2)
    q = batch.q.transpose(0, 1)[None].contiguous()
    k, v = torch.randn(2, 1, HEADS, context, HEAD_SIZE, device=DEVICE, dtype=DTYPE)
    mask = causal_lower_right(new, context)
    dense_rate = causal_flops / time_s(lambda: scaled_dot_product_attention(q, k, v, mask))
    yield "Dense SDPA, lower-right causal", f"{dense_rate / 1e12:.3g} TFLOP/s", "", ""
    if ON_GPU:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            cudnn_s = time_s(lambda: scaled_dot_product_attention(q, k, v))
        cudnn_rate = flops_per_pair * new * context / cudnn_s
        yield "Dense cuDNN, no mask", f"{cudnn_rate / 1e12:.3g} TFLOP/s", "", ""
    rate, label = causal_flops / time_s(batch.prefill), f"Prefill, {new:,} of {context:,}"
    measured = f"{rate / 1e12:.3g} TFLOP/s, {rate / dense_rate:.2f}x SDPA"
    yield label, measured, f"{PREFILL_TARGET}x", verdict(rate >= PREFILL_TARGET * dense_rate)
    yield error_row(label, batch, batch.prefill())


def kvtune(*arguments: object) -> Any:
    argv = [sys.executable, "-m", "kvtune", *map(str, arguments), "--json"]
    done = subprocess.run(argv, capture_output=True, text=True, check=False)
    if not done.stdout:  # a refuted plan still has a report
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def prediction_rows(trace: Path) -> Iterator[Row]:
    """Calibrate on one window of the trace, and predict a later one."""
    progress(f"validating {trace.name}")
    with TemporaryDirectory() as folder:
        plan, rates = Path(folder, "plan.json"), Path(folder, "calibration.json")
        plan.write_text(json.dumps(kvtune("recommend", trace, *DEPLOYMENT.split())))
        validate = ["validate", trace, "--plan", plan, "--device", DEVICE, "--clock", "time"]
        validate += [] if ON_GPU else ["--requests", 12]
        kvtune(*validate, "--start", 0.3, "--write-calibration", rates)
        report = kvtune(*validate, "--start", 0.7, "--calibration", rates)
    for arm in report["arms"]:
        miss = arm["predicted_time_s"] / arm["measured_time_s"] - 1
        label = f"Predicted against measured, {trace.stem}, {arm['name']} ({report['verdict']})"
        target = f"within {PREDICTION_TARGET:.0%}"
        yield label, f"{miss:+.1%}", target, verdict(abs(miss) <= PREDICTION_TARGET)


def print_fastest(label: str, launches: dict[object, Callable[[], object]]) -> None:
    times_s = {}
    for tiles, launch in list(launches.items())[: None if ON_GPU else 2]:
        try:
            times_s[tiles] = time_s(launch)
        except OutOfResources:
            progress(f"{tiles} doesn't fit")
    fastest = sorted(times_s, key=times_s.__getitem__)[:8]
    print_table((label, "Time"), [(str(key), f"{times_s[key] * 1e6:,.1f} us") for key in fastest])


def tune() -> None:
    """Time other tiles than those in `kvtune/gpu/attention/tiles.py`."""
    batch = Batch.of(1, *PREFILL_SHAPE)
    inputs = batch.q, *batch.pages, batch.starts, batch.contexts, batch.new_tokens, None
    choices = [PrefillTiles(*c) for c in product((64, 128), (64, 128), (4, 8), (2, 3, 4))]
    print_fastest("Prefill", {c: partial(launch_prefill, c, *inputs) for c in choices})
    for sequences, tokens in DECODE_TARGETS:
        batch = Batch.of(sequences, 1, tokens)
        inputs = batch.q, *batch.pages, batch.contexts, batch.context_tokens, None
        choices = [DecodeTiles(*c) for c in product((32, 64, 128), (4, 8), (2, 3), (2, 4, 8))]
        launches = {c: partial(launch_decode, c, *inputs) for c in choices}
        print_fastest(f"Decode, {sequences} x {tokens:,}", launches)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="*", type=Path, help="to calibrate and predict on")
    parser.add_argument("--tune", action="store_true", help="also time other tile sizes")
    options = parser.parse_args()
    if ON_GPU and not torch.cuda.is_available():
        sys.exit("No GPU was found. TRITON_INTERPRET=1 checks the script, but measures nothing.")
    card = torch.cuda.get_device_name() if ON_GPU else "none: toy shapes, so no figure counts"
    print_setting({"GPU": card, "torch": torch.__version__})
    header = ("Measure", "Result", "Target", "")
    print_table(header, [*decode_rows(), *prefill_rows()])
    if options.tune:
        tune()
    torch.cuda.empty_cache()
    for trace in options.traces:
        print_table(header, list(prediction_rows(trace)))


if __name__ == "__main__":
    main()
