"""An executor that makes up tokens, copies nothing, and takes as long as a table says.

STUB_KV_BYTES is the size of the pool over all ranks. STUB_STEP_TIMES, if set, is the table's file.
A request gets the tokens in its `vllm_xargs["answer"]`, if it has any.
"""

import os
import time
import zlib
from concurrent.futures import Future

import numpy as np
from vllm.distributed.kv_transfer.kv_connector.v1.offloading.common import (
    OffloadingWorkerMetadata,
)
from vllm.v1.executor.abstract import Executor
from vllm.v1.outputs import KVConnectorOutput, ModelRunnerOutput

from stub_gpu.layers import layer_configs

FIRST_PLAIN_TOKEN = 16


class Step(Future):
    def __init__(self, output, end_s):
        super().__init__()
        self.end_s = end_s
        self.set_result(output)

    def result(self, timeout=None):
        if (wait_s := self.end_s - time.monotonic()) > 0:
            time.sleep(wait_s)
        return super().result()


class StubExecutor(Executor):
    @classmethod
    def supports_async_scheduling(cls):
        return True

    def _init_executor(self):
        self.ranks = self.parallel_config.world_size
        path = os.environ.get("STUB_STEP_TIMES")
        self.times = path and {name: table.tolist() for name, table in np.load(path).items()}
        self.requests, self.loads, self.stores, self.step = {}, {}, [], None
        self.busy_until_s = self.link_free_s = 0.0

    def check_health(self):
        pass

    def collective_rpc(self, method, timeout=None, args=(), kwargs=None, non_block=False):
        if method == "compile_or_warm_up_model":
            return []
        answer = {
            "determine_available_memory": int(os.environ["STUB_KV_BYTES"]) // self.ranks,
            "get_supported_kv_cache_layouts": ["LBHNC"],
            "get_supported_tasks": ("generate",),
        }.get(method)
        if method == "get_kv_cache_layer_configs":
            answer = layer_configs(self.vllm_config)
        return Step([answer] * self.ranks, 0) if non_block else [answer] * self.ranks

    def execute_model(self, scheduler_output, non_block=False):
        for request_id in scheduler_output.finished_req_ids:
            self.requests.pop(request_id, None)
        cached = scheduler_output.scheduled_cached_reqs
        starts = dict(zip(cached.req_ids, cached.num_computed_tokens, strict=True))
        for request in scheduler_output.scheduled_new_reqs:
            self.requests[request.req_id] = request
            starts[request.req_id] = request.num_computed_tokens
        chunks = {
            request_id: (starts[request_id], starts[request_id] + tokens)
            for request_id, tokens in scheduler_output.num_scheduled_tokens.items()
        }
        self.busy_until_s = max(self.busy_until_s, time.monotonic()) + self.step_s(chunks.values())
        output = ModelRunnerOutput(
            req_ids=list(chunks),
            sampled_token_ids=[self.sample(name, stop) for name, (_, stop) in chunks.items()],
            kv_connector_output=self.transfer(
                scheduler_output.kv_connector_metadata, self.busy_until_s
            ),
        )
        self.step = Step(output, self.busy_until_s)
        answer = Step(None, 0) if chunks else self.step
        return answer if non_block else answer.result()

    def sample_tokens(self, grammar_output, non_block=False):
        return self.step if non_block else self.step.result()

    def sample(self, request_id, computed_tokens):
        request = self.requests[request_id]
        if computed_tokens < len(request.prefill_token_ids):
            return []
        answer = (request.sampling_params.extra_args or {}).get("answer", [])
        if (position := computed_tokens - len(request.prompt_token_ids)) < len(answer):
            return [answer[position]]
        plain_tokens = self.model_config.get_vocab_size() - FIRST_PLAIN_TOKEN
        return [FIRST_PLAIN_TOKEN + zlib.crc32(request_id.encode(), position) % plain_tokens]

    def transfer(self, jobs, end_s):
        """Loads take their turns on one link. Stores end in the step after their own."""
        if not hasattr(jobs, "load_jobs"):
            return None
        for number, job in jobs.load_jobs.items():
            load_s = len(job.dst_spec.block_ids) * self.times["slot_load_s"] if self.times else 0
            self.link_free_s = max(self.link_free_s, time.monotonic()) + load_s
            self.loads[number] = (job.req_id, self.link_free_s if load_s else 0)
        loaded = [number for number, (_, done_s) in self.loads.items() if done_s <= end_s]
        done, self.stores = [*self.stores, *loaded], list(jobs.store_jobs)
        return KVConnectorOutput(
            finished_recving={self.loads.pop(number)[0] for number in loaded},
            kv_connector_worker_meta=OffloadingWorkerMetadata(
                completed_jobs=dict.fromkeys(done, self.ranks), ready_ranks=set(range(self.ranks))
            ),
        )

    def step_s(self, chunks):
        if not (self.times and chunks):
            return 0.0
        times, tokens = self.times, sum(stop - start for start, stop in chunks)
        step_s = times["weights_s"][tokens] + sum(
            times["decode_s"][stop]
            if stop - start == 1
            else times["attention_s"][stop] - times["attention_s"][start]
            for start, stop in chunks
        )
        if tokens == len(chunks):
            return step_s
        least_s = times["launch_s"] * (tokens > times["graph_tokens"])
        return max(step_s + times["prefill_overhead_s"], least_s)
