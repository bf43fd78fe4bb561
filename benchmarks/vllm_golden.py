"""Record what vLLM's own classes count on a trace in Mooncake's format. No GPU is needed.

It runs under the Python that has vLLM, and uses nothing of kvtune. Each row of the table gives
the settings of one run, and has its counts written anew. See tests/golden/README.md.
"""

import argparse
import csv
import gzip
import json
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from vllm.config import CacheConfig, DeviceConfig, ModelConfig, SchedulerConfig, VllmConfig
from vllm.sampling_params import SamplingParams
from vllm.utils.hashing import sha256
from vllm.v1.core.kv_cache_utils import get_request_block_hasher, init_none_hash
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.kv_cache_interface import AttentionSpec, KVCacheConfig, KVCacheGroup
from vllm.v1.kv_offload.base import ReqContext, StoreTrigger
from vllm.v1.kv_offload.cpu.manager import CPUOffloadingManager
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

TRACE_BLOCK_TOKENS = 512
SCHEDULED_REQUESTS = 200
MAX_MODEL_TOKENS = 131_072
FIRST_OUTPUT_TOKEN = 2**30  # above every block id
MODEL = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "max_position_embeddings": MAX_MODEL_TOKENS,
}

Trace = list[dict[str, Any]]


def new_scheduler(usable_blocks: int, block_tokens: int, **batching: Any) -> Scheduler:
    with TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(MODEL))
        config = VllmConfig(
            model_config=ModelConfig(folder, skip_tokenizer_init=True),
            device_config=DeviceConfig("cpu"),
            cache_config=CacheConfig(block_size=block_tokens, enable_prefix_caching=True),
            scheduler_config=SchedulerConfig(
                MAX_MODEL_TOKENS, is_encoder_decoder=False, async_scheduling=False, **batching
            ),
        )
    config.cache_config.num_gpu_blocks = blocks = usable_blocks + 1  # the null block
    spec = AttentionSpec(block_size=block_tokens, num_kv_heads=1, head_size=1, dtype=torch.float32)
    group = KVCacheGroup.from_layers({"layer": FullAttentionManager.layer_config(spec)})
    pool = KVCacheConfig(blocks, [], [group])
    return Scheduler(
        config, pool, StructuredOutputManager(config), block_tokens, collect_stats=True
    )


def new_request(number: int, line: dict[str, Any], block_tokens: int) -> Request:
    """A block's tokens all equal its id, so prompts share exactly what their ids share."""
    tokens = [token for block_id in line["hash_ids"] for token in [block_id] * TRACE_BLOCK_TOKENS]
    sampling = SamplingParams(max_tokens=line["output_length"], ignore_eos=True)
    hasher = get_request_block_hasher(block_tokens, sha256)
    return Request(str(number), tokens[: line["input_length"]], sampling, None, block_hasher=hasher)


def scheduler_counts(trace: Trace, run: dict[str, str]) -> dict[str, int]:
    """Queue every request at once, and answer each step as a model would."""
    block_tokens = int(run["block_size"])
    scheduler = new_scheduler(
        int(run["capacity_blocks"]),
        block_tokens,
        max_num_batched_tokens=int(run["max_num_batched_tokens"]),
        max_num_seqs=int(run["max_num_seqs"]),
        scheduler_reserve_full_isl=run["reserve_full_isl"] == "True",
        watermark=float(run["watermark"]),
    )
    lines = trace[:SCHEDULED_REQUESTS]
    requests = {str(n): new_request(n, line, block_tokens) for n, line in enumerate(lines)}
    for request in requests.values():
        scheduler.add_request(request)

    counts: Counter[str] = Counter()
    while scheduler.has_unfinished_requests():
        step = scheduler.schedule()
        cache = scheduler.kv_cache_manager.make_prefix_cache_stats()
        counts.update(
            steps=1,
            scheduled_tokens=step.total_num_scheduled_tokens,
            hit_tokens=cache.hits,
            resume_hit_tokens=cache.preempted_hits,
        )
        counts["peak_running"] = max(counts["peak_running"], len(scheduler.running))
        ids = list(step.num_scheduled_tokens)
        sampled = [
            [FIRST_OUTPUT_TOKEN + int(id_)]
            if requests[id_].num_computed_tokens >= requests[id_].num_tokens
            else []
            for id_ in ids
        ]
        scheduler.update_from_output(step, ModelRunnerOutput(ids, sampled))
    return dict(
        counts,
        preemptions=sum(request.num_preemptions for request in requests.values()),
        input_tokens=sum(request.num_prompt_tokens for request in requests.values()),
        output_tokens=sum(request.num_output_tokens for request in requests.values()),
    )


def gpu_hit_tokens(trace: Trace, capacity_blocks: int) -> int:
    manager = new_scheduler(capacity_blocks, TRACE_BLOCK_TOKENS).kv_cache_manager
    total = 0
    for number, line in enumerate(trace):
        request = new_request(number, line, TRACE_BLOCK_TOKENS)
        blocks, hit_tokens, _ = manager.get_computed_blocks(request)
        slots = manager.allocate_slots(request, request.num_tokens - hit_tokens, hit_tokens, blocks)
        if slots is None:
            raise SystemExit(f"request {number} doesn't fit in {capacity_blocks} blocks")
        manager.free(request)
        total += hit_tokens
    return total


def offload_hit_tokens(trace: Trace, capacity_blocks: int, policy: str) -> int:
    name, _, threshold = policy.removeprefix("vllm-offload-").partition(":store_threshold=")
    manager = CPUOffloadingManager(
        capacity_blocks, cache_policy=name, store_threshold=int(threshold or 0)
    )
    total = 0
    for number, line in enumerate(trace):
        hashes = new_request(number, line, TRACE_BLOCK_TOKENS).block_hashes
        keys = [block_hash + bytes(4) for block_hash in hashes]  # of KV group 0
        request = ReqContext(str(number))
        for depth, key in enumerate(keys, 1):
            request.set_offload_key_position(key, depth * TRACE_BLOCK_TOKENS)
        manager.on_new_request(request)
        hit = 0
        while hit < len(keys) and manager.lookup(keys[hit], request).name == "HIT":
            hit += 1
        if hit:
            manager.prepare_load(keys[:hit], request)
            manager.complete_load(keys[:hit], request)
        stored = manager.prepare_store(keys[hit:], request, trigger=StoreTrigger.ON_COMPUTE)
        manager.complete_store(stored.keys_to_store, request, trigger=StoreTrigger.ON_COMPUTE)
        manager.on_request_finished(request)
        total += hit * TRACE_BLOCK_TOKENS
    return total


def counts_for(trace: Trace, row: dict[str, str]) -> dict[str, int]:
    if "policy" not in row:
        return scheduler_counts(trace, row)
    if row["policy"] == "vllm-lru":
        return {"hit_tokens": gpu_hit_tokens(trace, int(row["capacity_blocks"]))}
    return {"hit_tokens": offload_hit_tokens(trace, int(row["capacity_blocks"]), row["policy"])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="a CSV file, with NAME.jsonl.gz beside it")
    table = parser.parse_args().table
    init_none_hash(sha256)
    rows = list(csv.DictReader(table.read_text().splitlines()))
    for row in rows:
        if row.get("policy", "").startswith("sglang-"):
            print("Not vLLM's, so kept as it is:", row)
            continue
        with gzip.open(table.with_name(f"{row['trace']}.jsonl.gz")) as file:
            row |= counts_for(list(map(json.loads, file)), row)
    with table.open("w") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    main()
