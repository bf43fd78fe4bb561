"""SGLang's settings for a hybrid model: where it keeps resume points, and its flags."""

from collections.abc import Iterator, Mapping
from math import lcm
from typing import Annotated, Any, Literal

from msgspec import Meta

from kvtune.cache.hybrid.setup import HybridSetup, PointRules
from kvtune.engines.engine import Batching
from kvtune.engines.sglang.layout import DEFAULT_MAMBA_RATIO, DEFAULT_SWA_RATIO, pool_layout
from kvtune.models.replica import Replica

_FLAGS = {
    "swa_ratio": "--swa-full-tokens-ratio",
    "mamba_ratio": "--mamba-full-memory-ratio",
    "checkpoints_level": "--hybrid-cache-checkpoints-level",
}
_TRIED_RATIOS = (0.05, 0.1, 0.2, 0.4)
_TRACK_TOKENS = 256  # --mamba-track-interval: decoding saves a state at its multiples


def pools_setup(
    replica: Replica,
    page_tokens: int,
    batching: Batching,
    *,
    swa_ratio: Annotated[float, Meta(gt=0, le=1)] = DEFAULT_SWA_RATIO,
    mamba_ratio: Annotated[float, Meta(gt=0, le=1000)] = DEFAULT_MAMBA_RATIO,
    checkpoints_level: Literal[2, 3] = 2,
) -> HybridSetup:
    """The keyword arguments are parameters of the `sglang-*` policies in HBM."""
    layout = pool_layout(replica, page_tokens, swa_ratio=swa_ratio, mamba_ratio=mamba_ratio)
    has_states = any(group.kind == "recurrent" for group in layout.groups)
    keeps_one_state = has_states and checkpoints_level == 2
    points = PointRules(
        answer_tokens=lcm(_TRACK_TOKENS, page_tokens) if has_states else page_tokens,
        before_last_token=False,
        at_step_ends=not keeps_one_state,
        replaces_earlier=keeps_one_state,
        running_states=3 if batching.async_scheduling else 2,
    )
    return HybridSetup(
        layout=layout,
        page_tokens=page_tokens,
        engine_page_tokens=page_tokens,
        token_bytes=replica.capacity_bytes_per_token,
        step_tokens=batching.max_num_batched_tokens,
        is_async=batching.async_scheduling,
        points=points,
    )


def knob_choices(setup: HybridSetup) -> Iterator[Mapping[str, float]]:
    """The single changes worth a trial."""
    kinds = {group.kind for group in setup.sparse_groups}
    if "windowed" in kinds:
        yield from ({"swa_ratio": ratio} for ratio in (*_TRIED_RATIOS, DEFAULT_SWA_RATIO))
    if "recurrent" in kinds:
        yield from ({"mamba_ratio": ratio} for ratio in (*_TRIED_RATIOS, DEFAULT_MAMBA_RATIO, 2.0))
        yield from ({"checkpoints_level": level} for level in (2, 3))


def knob_args(knobs: Mapping[str, Any]) -> list[str]:
    return [text for name, value in knobs.items() for text in (_FLAGS[name], str(value))]
