"""`vllm-forecast` and `vllm-offload-forecast`: kvtune's plug-ins, in vLLM's chunks."""

from kvtune.engines.plugin_forecast import plugin_forecast
from kvtune.engines.vllm.rules import VLLM_OFFLOAD
from kvtune.policies.core.interface import Policy, Setup


class PluginForecast(Policy):
    @staticmethod
    def build_variant(setup: Setup, hints: bool = False) -> Policy:
        return plugin_forecast(setup, VLLM_OFFLOAD.chunk_tokens, hints)
