"""`sglang-forecast`: kvtune's plug-in, with a page of one trace block."""

from kvtune.engines.plugin_forecast import plugin_forecast
from kvtune.policies.core.interface import Policy, Setup


class SglangForecast(Policy):
    @staticmethod
    def build_variant(setup: Setup) -> Policy:
        return plugin_forecast(setup, int(setup.trace.block_tokens))
