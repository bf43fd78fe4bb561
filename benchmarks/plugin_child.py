"""Drive vLLM's real `CPUOffloadingManager`. Run by the Python that has vLLM, from `plugin.py`."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import vllm
from plugin_driver import TraceClock, serve
from vllm.v1.kv_offload.base import ReqContext, StoreTrigger
from vllm.v1.kv_offload.cpu.manager import CPUOffloadingManager

from kvtune.engines.vllm_plugin import ForecastPolicy

CLOCK = TraceClock()


class OnTraceTime(ForecastPolicy):
    def __init__(self, cache_capacity: int) -> None:
        super().__init__(cache_capacity, CLOCK)


@dataclass(slots=True)
class Request(ReqContext):
    """The scheduler's own subclass reads these two counts from the live request."""

    input_tokens: int = 0
    output_tokens: int = 0

    @property
    def num_prompt_tokens(self) -> int:
        return self.input_tokens

    @property
    def num_tokens(self) -> int:
        return self.input_tokens + self.output_tokens


def new_request(request_id: str, input_tokens: int, output_tokens: int) -> Request:
    return Request(request_id, input_tokens=input_tokens, output_tokens=output_tokens)


def run(workload: str, policy: str, capacity_blocks: int, store_threshold: int) -> dict[str, Any]:
    manager = CPUOffloadingManager(
        capacity_blocks,
        cache_policy=OnTraceTime.__name__ if policy == "plug-in" else policy,
        cache_policy_module_path=__name__,
        store_threshold=store_threshold,
    )
    arrays = dict(np.load(workload))
    loaded, times_s = serve(manager, new_request, StoreTrigger.ON_COMPUTE, CLOCK, arrays)
    return {"loaded_blocks": loaded, "times_s": times_s, "version": vllm.__version__}


if __name__ == "__main__":
    jobs, results = map(Path, sys.argv[1:])
    results.write_text(json.dumps([run(**job) for job in json.loads(jobs.read_text())]))
