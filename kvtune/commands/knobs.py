"""The engines' settings for hybrid models. Each is a parameter of an HBM policy."""

from typing import Any

from kvtune.commands.options import Options, option, share, switch

PAGE_SIZE = option(
    "TOKENS", "Of a KV page.", usual="the engine's, or the trace's block", at_least=1
)
STEP_TOKENS = option("N", "Per step.", usual="vLLM's", at_least=1, at_most=2**22)


class KnobOptions(Options, section="Hybrid models"):
    retention_interval: str | None = option(
        "TOKENS",
        "Between vLLM's periodic resume points; None keeps all.",
        usual=0,
        number_as_text=True,
    )
    match_unit: int | None = option(
        "TOKENS", "At which vLLM's hits can end.", usual="a block", at_least=1, at_most=2**30
    )
    hybrid_manager: bool | None = switch("Without it, vLLM keeps all layers whole.", usual="on")
    swa_ratio: float | None = share("SGLang's window tokens per full token.", usual=0.8, above=0)
    mamba_ratio: float | None = option(
        "RATIO", "SGLang's bytes of states per byte of KV.", usual=0.9, above=0, at_most=1000
    )

    def knobs(self) -> dict[str, Any]:
        return KnobOptions.from_values(vars(self)).given()
