"""What NVIDIA's aisimulate predicts for every n-th InferenceX run of a table.

Runs under a Python that has aisimulate, and imports nothing of kvtune.
"""

import argparse
import csv
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from aisimulate.config.cli import CorePredictionConfig
from aisimulate.predict import PredictionExecutionError, run_prediction
from aisimulate.stack import resolve_runner_factory

_REQUESTS_PER_CLIENT = 10
_BLOCK_TOKENS = 512
_DENSE_CHECKPOINT = "Meta-Llama-3.1-70B"
_KV_MODES = {"bf16": "bfloat16", "fp8": "fp8"}
# Its bundled config, and the weights' mode where it bundles none of that dtype.
_MODELS = {
    ("DeepSeek-R1", "fp8"): ("deepseek-ai/DeepSeek-R1", None),
    ("DeepSeek-R1", "nvfp4"): ("deepseek-ai/DeepSeek-R1", "nvfp4"),
    ("GLM-5", "fp8"): ("zai-org/GLM-5-FP8", None),
    ("Kimi-K2.5", "int4"): ("moonshotai/Kimi-K2.5", None),
    ("Kimi-K2.5", "nvfp4"): ("nvidia/Kimi-K2.5-NVFP4", None),
    ("Meta-Llama-3.1-70B", "fp8"): ("nvidia/Llama-3.1-70B-Instruct-FP8", None),
    ("Meta-Llama-3.1-70B", "nvfp4"): ("meta-llama/Meta-Llama-3.1-70B", "nvfp4"),
    ("MiniMax-M2.5", "fp8"): ("MiniMaxAI/MiniMax-M2.5", None),
    ("MiniMax-M2.5", "nvfp4"): ("nvidia/MiniMax-M2.5-NVFP4", None),
    ("Qwen3.5-397B-A17B", "bf16"): ("Qwen/Qwen3.5-397B-A17B", None),
    ("Qwen3.5-397B-A17B", "fp8"): ("Qwen/Qwen3.5-397B-A17B", "fp8_block"),
    ("Qwen3.5-397B-A17B", "nvfp4"): ("nvidia/Qwen3.5-397B-A17B-NVFP4", None),
    ("gpt-oss-120b", "mxfp4"): ("openai/gpt-oss-120b", None),
}


def write_trace(row: dict[str, str], path: Path) -> None:
    """Its own synthetic requests have one length, so it gets those that `runs.py` draws."""
    rng, count = np.random.default_rng(0), _REQUESTS_PER_CLIENT * int(row["concurrency"])
    most_input, most_output = int(row["input_tokens"]), int(row["output_tokens"])
    inputs, outputs = (
        rng.integers(round(0.8 * most), most + 1, count).tolist()
        for most in (most_input, most_output)
    )
    with path.open("w") as file:
        for index, (input_tokens, output_tokens) in enumerate(zip(inputs, outputs, strict=True)):
            blocks = [index * most_input + at for at in range(0, input_tokens, _BLOCK_TOKENS)]
            lengths = {"input_length": input_tokens, "output_length": output_tokens}
            print(json.dumps({"timestamp": 0, **lengths, "hash_ids": blocks}), file=file)


def engine_config(row: dict[str, str]) -> dict[str, Any]:
    model, weight_mode = _MODELS[row["checkpoint"], row["weight_dtype"]]
    tp, ep = int(row["tp"]), int(row["ep"])
    experts = {"moe_tensor": tp // ep, "moe_expert": ep}
    worker = {
        "parallelism": {"tensor": tp} | ({} if row["checkpoint"] == _DENSE_CHECKPOINT else experts),
        "scheduler": {
            "max_batched_tokens": int(row["step_tokens"]),
            "max_sequences": max(256, int(row["concurrency"])),  # 256 is its default
        },
    }
    return {
        "model": model,
        "hardware": f"{row['gpu']}_sxm",
        "backend": row["engine"],
        "gemm_quant_mode": weight_mode,
        "moe_quant_mode": weight_mode,
        "kvcache_quant_mode": _KV_MODES[row["kv_dtype"]],
        "workers": {"aggregated": worker},
    }


def predicted(row: dict[str, str]) -> dict[str, float]:
    with TemporaryDirectory() as folder:
        trace = Path(folder) / "trace.jsonl"
        write_trace(row, trace)
        traffic = {
            "source": {"type": "trace", "paths": [str(trace)], "block_size": _BLOCK_TOKENS},
            "load": {"type": "concurrency", "concurrency": int(row["concurrency"])},
        }
        config = CorePredictionConfig(traffic=traffic, engine=engine_config(row))
        factory = resolve_runner_factory("engine")
        summary = run_prediction(config, stack="engine", runner_factory=factory).summary
    if summary["completed_requests"] != _REQUESTS_PER_CLIENT * int(row["concurrency"]):
        raise ValueError(f"only {summary['completed_requests']} requests finished")
    return {"ttft_mean_ms": summary["mean_ttft_ms"], "tpot_mean_ms": summary["mean_tpot_ms"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--every", type=int, default=1, metavar="N")
    args = parser.parse_args()
    with args.table.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    runs = [(index, row) for index, row in enumerate(rows) if row["protocol"] == "inferencex"]
    with args.output.open("w", buffering=1, newline="") as file:
        writer = csv.DictWriter(file, ["row", *rows[0]])
        writer.writeheader()
        for index, row in runs[:: args.every]:
            try:
                writer.writerow({"row": index} | row | predicted(row))
            except (PredictionExecutionError, ValueError) as error:
                print(f"row {index} left out: {error}", file=sys.stderr)


if __name__ == "__main__":
    main()
