"""Run vLLM's engine core on a load, with a clock that skips every wait.

    python -m virtual_clock LOAD.npz SERVED.npz MODEL FLAGS...

It leaves out HTTP and the tokenizer, and lets an hour of traffic run in a minute or two.
"""

import sys
import time
from functools import partial

import numpy as np
from vllm import SamplingParams
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.usage.usage_lib import UsageContext
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.v1.engine import EngineCoreRequest
from vllm.v1.engine.core import EngineCore
from vllm.v1.executor.abstract import Executor

FIRST_PLAIN_TOKEN, TOKEN_BASE = 16, 2**15
IDLE_STEP_S = 1e-3  # of a step that only waits for a transfer


class Clock:
    def __init__(self):
        self.now_s = 0.0
        time.monotonic, time.sleep = lambda: self.now_s, self.sleep

    def sleep(self, seconds):
        self.now_s += max(seconds, 0)


class CacheTimer:
    """The CPU time of each step inside the calls that reach a cache's policy, whichever it is."""

    def __init__(self, scheduler):
        self.steps_s = [0.0]
        self.wrap(scheduler.kv_cache_manager.block_pool, "get_new_blocks", "touch", "free_blocks")
        self.wrap(getattr(scheduler, "_evictor", None), "observe", "hold")
        if scheduler.connector:
            manager = scheduler.connector.connector_scheduler.manager
            stages = [
                f"{end}_{job}" for end in ("prepare", "complete") for job in ("load", "store")
            ]
            self.wrap(manager, "on_request_finished", *stages)

    def wrap(self, owner, *names):
        for name in names if owner else ():
            setattr(owner, name, partial(self.timed, getattr(owner, name)))

    def timed(self, method, *arguments, **options):
        start_s = time.thread_time()
        result = method(*arguments, **options)
        self.steps_s[-1] += time.thread_time() - start_s
        return result


def start_core(argv):
    parser = AsyncEngineArgs.add_cli_args(FlexibleArgumentParser())
    arguments = AsyncEngineArgs.from_cli_args(parser.parse_args(["--model", *argv]))
    config = arguments.create_engine_config(UsageContext.OPENAI_API_SERVER)
    clock = Clock()
    return EngineCore(config, Executor.get_class(config), False), clock


def prompt_of(load, request):
    """Each block repeats the two digits of its number. A partial block is the request's own."""
    blocks = load["blocks"][load["first_block"][request] : load["first_block"][request + 1]]
    numbers = np.append(blocks, TOKEN_BASE**2 - 1 - request)
    digits = FIRST_PLAIN_TOKEN + np.stack(np.divmod(numbers, TOKEN_BASE), axis=1)
    tokens = np.tile(digits, int(load["block_tokens"]) // 2).ravel()
    return tokens[: load["input_tokens"][request]].tolist()


def submit(core, name, prompt, output_tokens, arrival_s=0.0, is_last_turn=False):
    """Return the record in which the scheduler will note the request's hits."""
    sampling = SamplingParams(max_tokens=max(int(output_tokens), 1), ignore_eos=True)
    sampling.extra_args = {"kvtune_last_turn": 1} if is_last_turn else None
    message = EngineCoreRequest(name, prompt, None, sampling, None, arrival_s, None, None, None)
    request, _ = core.preprocess_add_request(message)
    stats = request.prefill_stats
    core.add_request(request)
    return stats


def step(core, clock):
    outputs, has_run = core.step_fn()
    clock.sleep(0 if has_run else IDLE_STEP_S)
    return [output for batch in (outputs or {}).values() for output in batch.outputs]


def is_busy(core):
    return core.scheduler.has_requests() or bool(core.batch_queue)


def serve(core, clock, load):
    arrival_s, one_at_a_time = load["arrival_s"], bool(load["one_at_a_time"])
    first_token_s, stats, sent = np.full(len(arrival_s), np.nan), [], 0
    timer, last_turns = CacheTimer(core.scheduler), set(load["last_turns"].tolist())
    while sent < len(arrival_s) or is_busy(core):
        timer.steps_s.append(0.0)
        if not is_busy(core):
            clock.sleep(arrival_s[sent] - clock.now_s)
            clock.now_s = max(clock.now_s, arrival_s[sent])
        while sent < len(arrival_s) and arrival_s[sent] <= clock.now_s:
            if one_at_a_time and is_busy(core):
                break
            prompt, output_tokens = prompt_of(load, sent), load["output_tokens"][sent]
            arrival = float(arrival_s[sent]), sent in last_turns
            stats.append(submit(core, str(sent), prompt, output_tokens, *arrival))
            sent += 1
        for output in step(core, clock):
            if output.new_token_ids and np.isnan(first_token_s[int(output.request_id)]):
                first_token_s[int(output.request_id)] = clock.now_s
    return {
        "hbm_hit_tokens": [s.num_local_cached_tokens for s in stats],
        "loaded_tokens": [s.num_external_cached_tokens for s in stats],
        "cache_steps_s": timer.steps_s,
        "ttft_s": first_token_s - arrival_s,
    }


if __name__ == "__main__":
    load_path, served_path, *flags = sys.argv[1:]
    engine_core, virtual_clock = start_core(flags)
    np.savez(served_path, **serve(engine_core, virtual_clock, dict(np.load(load_path))))
    engine_core.scheduler.shutdown()
