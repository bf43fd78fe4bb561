"""What the plug-ins read from the environment, since engines pass them no settings."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from kvtune.errors import InputError
from kvtune.estimator.plugin_rules import doubling_depth

if TYPE_CHECKING:
    from kvtune.models.model import Model

DOUBLING_VARIABLE = "KVTUNE_COST_DOUBLING_TOKENS"
DEFAULT_DOUBLING_TOKENS = 16_384  # between Qwen3-Coder-30B-A3B's 6,944 and Llama-3.1-8B's 26,624


def environment_for(model: "Model") -> dict[str, str]:
    """The variables that tell the plug-in what a hit saves on `model`."""
    # From here on, only the full layers and indexers get dearer.
    depth = max(g.window_tokens or g.selected_entries * g.tokens_per_entry for g in model.kv_groups)
    return {DOUBLING_VARIABLE: str(doubling_depth(model.prefill_flops, depth, step=1))}


def doubling_tokens(environment: Mapping[str, str]) -> float:
    """The depth at which a token's attention costs as much as its weights."""
    text = environment.get(DOUBLING_VARIABLE, "").strip()
    try:
        tokens = float(text or DEFAULT_DOUBLING_TOKENS)
    except ValueError:
        tokens = math.nan
    if not tokens >= 1:
        raise InputError(
            f"{DOUBLING_VARIABLE} is {text!r}, but must be a number of tokens, 1 or more, or "
            "'inf'. Unset it, or copy its value from `kvtune recommend`."
        )
    return tokens
