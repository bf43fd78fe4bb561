"""vLLM's settings for a hybrid model: their meaning, their limits and their flags."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import wraps
from typing import Annotated, Any

from msgspec import Meta

from kvtune.cache.hybrid.setup import HybridSetup, PointRules
from kvtune.engines.engine import Batching
from kvtune.engines.vllm.layout import slot_layout
from kvtune.errors import InputError
from kvtune.models.replica import Replica

_Tokens = Annotated[int, Meta(ge=0, le=2**30)]

_FLAGS = {
    "retention_interval": "--prefix-cache-retention-interval",
    "match_unit": "--prefix-match-unit",
    "max_num_batched_tokens": "--max-num-batched-tokens",
}
_TRIED_INTERVALS_TOKENS = (2048, 8192, 32_768)
_TRIED_STEPS_TOKENS = (2048, 4096)
_NOTABLE_SHARE = 0.01  # of the pool, that the windows of one step take


def slot_pool_setup(
    replica: Replica,
    page_tokens: int,
    batching: Batching,
    *,
    retention_interval: _Tokens | None = 0,
    match_unit: _Tokens = 0,
    max_num_batched_tokens: Annotated[int, Meta(ge=0, le=2**22)] = 0,
    hybrid_manager: bool = True,
) -> HybridSetup:
    """The keyword arguments are the parameters of `vllm-lru`. 0 is vLLM's default."""
    setup = HybridSetup(
        layout=slot_layout(replica, page_tokens, hybrid_manager=hybrid_manager),
        page_tokens=page_tokens,
        engine_page_tokens=page_tokens,
        token_bytes=replica.capacity_bytes_per_token,
        step_tokens=max_num_batched_tokens or batching.max_num_batched_tokens,
        is_async=batching.async_scheduling,
        has_slot_pool=True,
    )
    name, block_tokens = replica.model.name, setup.block_tokens
    interval, unit = retention_interval, match_unit
    if interval and not _has_resume_points(setup):
        raise InputError(f"{name} keeps every block here, so vLLM refuses a retention interval.")
    if interval and interval % block_tokens:
        raise InputError(
            f"a retention interval of {interval:,} tokens isn't a multiple of the {block_tokens:,} "
            f"in a block of {name}. Give one that is, 0 or None."
        )
    if unit and unit not in (units := match_units(setup)):
        choices = f"Choose from: {', '.join(map(str, units))}." if units else "Leave it out."
        raise InputError(f"{name} can't match prefixes in units of {unit:,} tokens. {choices}")
    if 0 < unit < block_tokens and interval != 0:
        raise InputError("a match unit isn't simulated beside a retention interval. Drop one.")
    retention_tokens = block_tokens if interval is None else interval
    only_states = all(group.kind == "recurrent" for group in setup.sparse_groups)
    points = PointRules(retention_tokens, answer_tokens=block_tokens * only_states)
    return replace(setup, points=points, match_tokens=unit % block_tokens)


@wraps(slot_pool_setup)
def plugin_pool_setup(*settings: Any, **knobs: Any) -> HybridSetup:
    """The plug-in evicts a block's slots in all groups together, so they needn't be counted."""
    return replace(slot_pool_setup(*settings, **knobs), has_slot_pool=False)


def knob_choices(setup: HybridSetup, pool_tokens: int) -> Iterator[dict[str, int]]:
    """The single changes worth a trial."""
    if _has_resume_points(setup):
        intervals = {in_whole_blocks(tokens, setup) for tokens in _TRIED_INTERVALS_TOKENS}
        for tokens in (0, *sorted(intervals)):
            yield {"retention_interval": tokens, "match_unit": 0}
    for unit in match_units(setup)[:-1][:1]:  # the finest, which resumes nearest a prompt's end
        yield {"retention_interval": 0, "match_unit": unit}
    windows = (group for group in setup.layout.groups if group.kind == "windowed")
    if setup.step_tokens * sum(map(setup.weight, windows)) >= _NOTABLE_SHARE * pool_tokens:
        smaller = [tokens for tokens in _TRIED_STEPS_TOKENS if tokens < setup.step_tokens]
        for step_tokens in (0, *smaller):
            yield {"max_num_batched_tokens": step_tokens}


def refitted_knobs(knobs: Mapping[str, Any], setup: HybridSetup) -> dict[str, int]:
    """The values nearest to `knobs` that suit a block other than the one they were chosen for."""
    interval, unit = knobs.get("retention_interval", 0), knobs.get("match_unit", 0)
    if interval:
        return {"retention_interval": in_whole_blocks(interval, setup), "match_unit": 0}
    if unit and interval is not None:
        return {"match_unit": max(each for each in match_units(setup) if each <= unit)}
    return {"match_unit": 0}


def in_whole_blocks(tokens: int, setup: HybridSetup) -> int:
    """The nearest such length, which is at least one block."""
    return max(round(tokens / setup.block_tokens), 1) * setup.block_tokens


def knob_args(knobs: Mapping[str, Any]) -> list[str]:
    given = [(flag, knobs.get(name, 0)) for name, flag in _FLAGS.items()]
    args = [text for flag, value in given if value != 0 for text in (flag, str(value))]
    return args + ["--disable-hybrid-kv-cache-manager"] * (not knobs.get("hybrid_manager", True))


def _has_resume_points(setup: HybridSetup) -> bool:
    return any(group.kind in ("windowed", "recurrent") for group in setup.layout.groups)


def match_units(setup: HybridSetup) -> list[int]:
    groups, block_tokens = setup.layout.groups, setup.block_tokens
    if {group.kind for group in groups} != {"full", "recurrent"} or not setup.has_equal_blocks:
        return []
    pages = range(setup.engine_page_tokens, block_tokens + 1, setup.engine_page_tokens)
    return [tokens for tokens in pages if not block_tokens % tokens]
