"""`sglang-forecast`: kvtune's plug-in, with a page of one trace block."""

from kvtune.engines.vllm.plugin_forecast import PluginForecast
from kvtune.policies.core.interface import Policy, Setup


class SglangForecast(Policy):
    @staticmethod
    def build_variant(setup: Setup) -> Policy:
        return PluginForecast.seeing_chunks_of(setup, int(setup.trace.block_tokens))
