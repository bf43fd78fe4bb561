"""How a trace remembers its shaping: a list of steps in its settings, and warnings."""

from dataclasses import replace
from typing import Any

from kvtune.records.common import Notice, Settings
from kvtune.traces.trace import SHAPING_STEPS, Trace

ID_TOKENS = "id_tokens"


def with_settings(trace: Trace, settings: Settings) -> Trace:
    return replace(trace, origin=replace(trace.origin, settings=trace.origin.settings | settings))


def with_step(trace: Trace, step: Settings) -> Trace:
    """A step applies to the result of those before it, which a store may have brought along."""
    return with_settings(
        trace, {SHAPING_STEPS: [*trace.origin.settings.get(SHAPING_STEPS, ()), step]}
    )


def step_values(trace: Trace, key: str) -> list[Any]:
    return [step[key] for step in trace.origin.settings.get(SHAPING_STEPS, ()) if key in step]


def with_warning(trace: Trace, code: str, message: str | None) -> Trace:
    """Replace what an earlier step said under `code`. None withdraws it."""
    warnings = [notice for notice in trace.origin.warnings if notice.code != code]
    if message is not None:
        warnings.append(Notice(code, message))
    return replace(trace, origin=replace(trace.origin, warnings=tuple(warnings)))


def id_tokens(trace: Trace) -> int:
    """The steps in which shared prefixes are known: a block, or more once blocks were split."""
    return int(trace.origin.settings.get(ID_TOKENS, trace.block_tokens))
