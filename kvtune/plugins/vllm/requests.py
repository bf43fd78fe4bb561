"""What the plug-ins read from one of vLLM's requests."""

from typing import Any

from kvtune.plugins.core.evictor import Evictor

LAST_TURN_HINT = "kvtune_last_turn"  # clients send it in `vllm_xargs`


def observe(evictor: Evictor[Any], request: Any) -> int:
    """Forecast a request that has arrived, and return its number."""
    extra_args = (request.sampling_params and request.sampling_params.extra_args) or {}
    is_last_turn = extra_args.get(LAST_TURN_HINT) in (1, "1", "true")
    prompt = request.block_hashes, request.num_prompt_tokens
    return evictor.observe(*prompt, request.arrival_time, is_last_turn)
