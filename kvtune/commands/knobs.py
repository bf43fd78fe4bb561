"""The engines' settings for hybrid models. Each is a parameter of an HBM policy."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from kvtune.commands.options import Options, option, share, switch
from kvtune.errors import InputError

if TYPE_CHECKING:
    from kvtune.policies.spec import PolicySpec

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

    def with_knobs(self, policies: Sequence["PolicySpec"]) -> list["PolicySpec"]:
        """Each policy takes those that it has. It keeps its name as typed."""
        from kvtune.policies.spec import knobs_of

        knobs = self.knobs()
        for name in knobs.keys() - {key for p in policies for key in knobs_of(p.info)}:
            flag, names = name.replace("_", "-"), ", ".join(policy.text for policy in policies)
            raise InputError(f"--{flag} is a setting of another engine's HBM policy than {names}.")
        return [replace(p.with_knobs(knobs), text=p.text) if knobs else p for p in policies]
