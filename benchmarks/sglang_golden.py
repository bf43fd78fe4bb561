"""Record the hits of SGLang's own scheduler on hybrid models. No GPU is needed.

It runs under the Python that has SGLang, and uses nothing of kvtune. Each row of the table gives
the settings of one run, and has its hits written anew. See tests/golden/README.md.
"""

import argparse
import csv
import gzip
import json
import multiprocessing
import os
import sys
from array import array
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any
from unittest.mock import MagicMock

os.environ.update(
    SGLANG_HOST_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo",
    SGLANG_USE_CPU_ENGINE="1",
    TORCHDYNAMO_DISABLE="1",
    HF_HUB_OFFLINE="1",
    OMP_NUM_THREADS="1",
)

UNUSED_MODULES = (
    *("sgl_kernel", "torchvision", "torchaudio", "IPython", "outlines", "datasets", "decord"),
    "sglang.srt.multimodal.exact_gpu_image_preprocess",
)
MAX_MODEL_TOKENS = 262_144
# The pools are sized in tokens and states, so only the kinds of layer and the window matter.
SMALL = {
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "head_dim": 8,
    "vocab_size": 64,
    "max_position_embeddings": MAX_MODEL_TOKENS,
    "dtype": "bfloat16",
}
MODELS = {
    "gpt-oss-120b": {
        "architectures": ["GptOssForCausalLM"],
        "model_type": "gpt_oss",
        "layer_types": ["sliding_attention", "full_attention"],
        "sliding_window": 128,
    },
    "gemma-3-27b": {
        "architectures": ["Gemma3ForCausalLM"],
        "model_type": "gemma3_text",
        "layer_types": ["sliding_attention", "full_attention"],
        "sliding_window": 1024,
    },
    "qwen3-next-80b-a3b": {
        "architectures": ["Qwen3NextForCausalLM"],
        "model_type": "qwen3_next",
        "full_attention_interval": 2,
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 1,
    },
}

Row = dict[str, str]


class UnusedModules:
    """Stands in for GPU kernels and media libraries, which SGLang imports but won't call here."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        is_unused = name in UNUSED_MODULES or name.split(".")[0] in UNUSED_MODULES
        return ModuleSpec(name, self, is_package=True) if is_unused else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return MagicMock(__path__=[], __spec__=spec, __name__=spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def import_sglang() -> None:
    from transformers.utils import is_torchaudio_available, is_torchvision_available

    is_torchaudio_available(), is_torchvision_available()  # so that it remembers their absence
    sys.meta_path.insert(0, UnusedModules())
    import sglang.srt.managers.scheduler
    import sglang.srt.managers.tp_worker
    import sglang.srt.model_executor.model_runner  # noqa: F401


def server_flags(run: Row) -> list[str]:
    flags = {
        "device": "cpu",
        "load-format": "dummy",
        "attention-backend": "triton",
        "sampling-backend": "pytorch",
        "grammar-backend": "none",
        "log-level": "error",
        "max-running-requests": 1,
        "max-total-tokens": run["full_tokens"],
        "page-size": run["page_size"],
        "chunked-prefill-size": run["chunked_prefill_size"],
    }
    if run["window_tokens"]:
        flags["swa-full-tokens-ratio"] = (int(run["window_tokens"]) + 0.5) / int(run["full_tokens"])
    if run["state_slots"]:
        flags["max-mamba-cache-size"] = run["state_slots"]
        flags["mamba-track-interval"] = max(256, int(run["page_size"]))
        flags["hybrid-cache-checkpoints-level"] = run["checkpoints_level"]
    switches = ["--skip-tokenizer-init"]
    if run["overlap"] == "False":
        switches.append("--disable-overlap-schedule")
    return [f"--{name}={value}" for name, value in flags.items()] + switches


def new_scheduler(run: Row, folder: str) -> Any:
    """Start SGLang's scheduler and pools around a model that computes nothing."""
    import torch
    from sglang.srt.arg_groups import mamba_hook
    from sglang.srt.layers.attention.base_attn_backend import AttentionBackend
    from sglang.srt.layers.logits_processor import LogitsProcessorOutput
    from sglang.srt.managers import scheduler
    from sglang.srt.managers.tp_worker import TpModelWorker
    from sglang.srt.server_args import PortArgs, prepare_server_args

    def sample(worker: Any, batch: Any, **_: Any) -> Any:
        return scheduler.GenerationBatchResult(
            logits_output=LogitsProcessorOutput(next_token_logits=None),
            next_token_ids=torch.zeros(len(batch.reqs), dtype=torch.int64),
        )

    def skip_attention(self: Any) -> None:
        self.tp_worker.model_runner.attn_backend = AttentionBackend()

    torch.Tensor.pin_memory = lambda tensor: tensor
    TpModelWorker.forward_batch_generation = sample
    scheduler.Scheduler.init_all_attention_backends = skip_attention
    mamba_hook._platform_supports_mamba_cache_extra_buffer = lambda: True  # as on a GPU

    Path(folder, "config.json").write_text(json.dumps(SMALL | MODELS[run["model"]]))
    args = prepare_server_args(["--model-path", folder, *server_flags(run)])
    args.resolve_once()
    ranks = scheduler.SpawnRanks(world_rank=0, dp_rank=None, gpu_id=0)
    scheduler.publish(args, role="scheduler", ranks=ranks)
    return scheduler.Scheduler(args, PortArgs.init_new(args))


def read_prompts(path: Path, run: Row) -> Iterator["array[int]"]:
    """A block's tokens all equal its id, so prompts share exactly what their ids share."""
    with gzip.open(path, "rt") as lines:
        for line in map(json.loads, islice(lines, int(run["requests"]))):
            tokens = array("q")
            for block_id in line["hash_ids"]:
                tokens += array("q", [block_id]) * int(run["trace_block_size"])
            yield tokens[: line["input_length"]]


def new_request(number: int, prompt: "array[int]", output_tokens: int) -> Any:
    from sglang.srt.managers.io_struct import TokenizedGenerateReqInput
    from sglang.srt.sampling.sampling_params import SamplingParams

    sampling = SamplingParams(max_new_tokens=output_tokens, temperature=0, ignore_eos=True)
    sampling.normalize(None)
    unused = ("input_text", "input_embeds", "mm_inputs", "token_type_ids", "token_ids_logprob")
    return TokenizedGenerateReqInput(
        rid=str(number),
        input_ids=prompt,
        sampling_params=sampling,
        return_logprob=False,
        logprob_start_len=-1,
        top_logprobs_num=0,
        stream=False,
        **dict.fromkeys(unused),
    )


def check_pools(scheduler: Any, run: Row) -> None:
    """SGLang shrinks a pool that doesn't fit, and may override a flag."""
    from sglang.srt.runtime_context import get_schedule

    sizes = {"full_tokens": scheduler.max_total_num_tokens, "page_size": scheduler.page_size}
    sizes["overlap"] = get_schedule().launches_before_result
    if run["window_tokens"]:
        sizes["window_tokens"] = scheduler.swa_tokens_per_layer
    else:
        sizes["state_slots"] = scheduler.req_to_token_pool.mamba_pool.size
    if any(str(size) != run[name] for name, size in sizes.items()):
        raise RuntimeError(f"SGLang started with {sizes}, not with {run}")


def hits_by_request(
    scheduler: Any, prompts: Iterator["array[int]"], output_tokens: int
) -> list[int]:
    """Run SGLang's event loop, and hand it the next prompt whenever it falls idle."""
    hits: list[int] = []
    running: list[Any] = []

    def submit_next() -> None:
        if not scheduler.is_fully_idle():
            return
        if running:
            request = running.pop()
            if request.finished_reason.to_json().get("length") != output_tokens:
                raise RuntimeError(f"request {request.rid}: {request.finished_reason.to_json()}")
            hits.append(request.cached_tokens)
        if (prompt := next(prompts, None)) is None:
            scheduler.gracefully_exit = True
            return
        scheduler.handle_generate_request(new_request(len(hits), prompt, output_tokens))
        running.append(scheduler.waiting_queue[0])

    scheduler.ingest_requests = submit_next
    type(scheduler.output_streamer).stream_output = lambda *_, **__: None  # nobody reads it
    scheduler.run_event_loop()
    scheduler.tree_cache.sanity_check()
    return hits


def record(run: Row, trace: Path) -> Row:
    with TemporaryDirectory() as folder:
        scheduler = new_scheduler(run, folder)
        check_pools(scheduler, run)
        hits = hits_by_request(scheduler, read_prompts(trace, run), int(run["output_tokens"]))
    prompt_tokens = sum(map(len, read_prompts(trace, run)))
    return run | {"prompt_tokens": str(prompt_tokens), "hit_tokens": str(sum(hits))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--traces", type=Path, help="folder of the traces not beside the table")
    parser.add_argument("--only-empty", action="store_true", help="keep the rows that have hits")
    args = parser.parse_args()
    runs = list(csv.DictReader(args.table.read_text().splitlines()))
    import_sglang()
    for number, run in enumerate(runs):
        if args.only_empty and run["hit_tokens"]:
            continue
        trace = args.table.with_name(run["trace"])
        if args.traces and not trace.exists():
            trace = args.traces / run["trace"]
        # SGLang's settings are global, so each run takes a process.
        with multiprocessing.get_context("fork").Pool(1) as process:
            runs[number] = process.apply(record, (run, trace))
        print(*runs[number].values(), flush=True)
        with args.table.open("w", newline="") as table:
            writer = csv.DictWriter(table, list(run), lineterminator="\n")
            writer.writeheader()
            writer.writerows(runs)


if __name__ == "__main__":
    main()
