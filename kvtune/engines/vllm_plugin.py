"""The classes that vLLM's flags name. docs/plugin.md says how to turn them on."""

import os
from typing import Any

from vllm.v1.kv_offload.cpu.policies.base import CachePolicy

from kvtune.plugins.core.settings import doubling_tokens
from kvtune.plugins.vllm.internals import check_release
from kvtune.plugins.vllm.policy import ChunkPolicy
from kvtune.plugins.vllm.recording_settings import FOLDER_VARIABLE


class ForecastPolicy(ChunkPolicy, CachePolicy):  # type: ignore[misc]
    """vLLM passes only `cache_capacity`, in chunks."""

    def __init__(self, cache_capacity: int) -> None:
        check_release()
        CachePolicy.__init__(self, cache_capacity)
        ChunkPolicy.__init__(self, cache_capacity, doubling_tokens(os.environ))


class Recorder:
    """vLLM's own scheduler, which also writes a trace of its requests."""

    def __new__(cls, **settings: Any) -> Any:
        return _scheduler(settings, records=True, forecasts=False)


class ForecastScheduler:
    """vLLM's own scheduler, with `forecast` in HBM. It records too if given a folder for that."""

    def __new__(cls, **settings: Any) -> Any:
        return _scheduler(settings, bool(os.environ.get(FOLDER_VARIABLE)), forecasts=True)


def _scheduler(settings: dict[str, Any], records: bool, forecasts: bool) -> Any:
    """The base class depends on vLLM's flags, so the class is put together only now."""
    check_release()
    from vllm.v1.core.sched.async_scheduler import AsyncScheduler
    from vllm.v1.core.sched.scheduler import Scheduler

    bases = [
        AsyncScheduler if settings["vllm_config"].scheduler_config.async_scheduling else Scheduler
    ]
    if forecasts:
        from kvtune.plugins.vllm.forecasting_scheduler import ForecastingScheduler

        bases.insert(0, ForecastingScheduler)
    if records:
        from kvtune.plugins.vllm.recording_scheduler import RecordingScheduler

        bases.insert(0, RecordingScheduler)
    return type("KvtuneScheduler", tuple(bases), {})(**settings)
