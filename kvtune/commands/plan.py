"""`--plan`: a plan brings how its trace was read and shaped. Given options win."""

from dataclasses import replace
from itertools import takewhile
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from kvtune.commands.goals import LatencyOptions
from kvtune.commands.options import FileUse, Options, option
from kvtune.commands.parsing import parsed_document
from kvtune.commands.progress import Progress
from kvtune.commands.shaping import ShapingOptions
from kvtune.commands.source import ReadingOptions, TraceSource
from kvtune.errors import InputError
from kvtune.records.common import Document, Notice, Settings
from kvtune.records.latency import Goal
from kvtune.records.plan import StoredPlan
from kvtune.records.prices import Prices

if TYPE_CHECKING:
    from kvtune.traces.trace import Trace

Record = TypeVar("Record", bound=Options)

PLAN = option("FILE", "From `recommend --json` or `size --json`, or -.", file=FileUse.INPUT)

# A trace's settings list its shaping steps. These are their keys, in the order of one command line.
_OPTION_OF_KEY = {
    "from_s": "from_time",
    "until_s": "until",
    "only_models": "only_model",
    "only_tenants_count": "only_tenant",
    "sample_ratio": "sample",
    "sample_seed": "sample_seed",
    "users_factor": "users",
    "generated_tokens": "count_generated",
    "reblock_tokens": "reblock",
    "rate_factor": "rate",
}


def read_plan(given: str | Document | None) -> StoredPlan | None:
    return None if given is None else parsed_document("--plan", given, StoredPlan)


def planned_trace(source: TraceSource, plan: StoredPlan | None, progress: Progress) -> "Trace":
    from kvtune.traces.options import no_effect_notice

    if plan is None:
        return source.load(progress)
    given = source.reading.given()
    reading = _planned(ReadingOptions, plan.reading | given)
    if reading != source.reading:
        source = replace(source, reading=reading, in_memory={})
    trace = replace(source, shaping=ShapingOptions()).load(progress)
    # An ingested trace has no use for the options that its raw files were read with.
    unasked = plan.reading.keys() - given.keys()
    idle = [
        no_effect_notice(each.flag) for name, each in reading.DECLARED.items() if name in unasked
    ]
    warnings = tuple(warning for warning in trace.origin.warnings if warning not in idle)
    trace = replace(trace, origin=replace(trace.origin, warnings=warnings))

    *earlier, last = _shapings(
        plan.settings.get("shaping", []), trace.origin.settings.get("shaping", [])
    )
    for values in (*earlier, last | source.shaping.given()):
        if isinstance(values.get("only_tenant"), int):
            raise InputError(
                "--plan was made for some tenants, and doesn't name them. Add --only-tenant."
            )
        trace = _planned(ShapingOptions, values).shaper()(trace)
    return trace


def planned_prices(plan: StoredPlan) -> Prices:
    try:
        return msgspec.convert(plan.settings, Prices)
    except msgspec.ValidationError as error:
        raise InputError(f"--plan: its prices are broken: {error}.") from None


def planned_goals(plan: StoredPlan) -> list[Goal]:
    return _planned(LatencyOptions, {"slo": plan.settings.get("slo")}).latency_goals()


def other_trace_notices(
    source: TraceSource, trace: "Trace", plan: StoredPlan | None
) -> list[Notice]:
    """A user who shapes the trace knows that it is no longer the plan's."""
    if plan and not source.shaping.given() and (message := other_trace_message(trace, plan)):
        return [Notice("plan_for_another_trace", message)]
    return []


def other_trace_message(trace: "Trace", plan: StoredPlan) -> str | None:
    describes_one_replica = (
        plan.load and plan.load.replicas > 1 and not (plan.default and plan.default.input_tokens)
    )
    if describes_one_replica or plan.trace.fingerprint == trace.fingerprint:
        return None
    return (
        f"--plan was made for another trace ({plan.trace.requests:,} requests, fingerprint "
        f"{plan.trace.fingerprint}; this one has {len(trace):,} and {trace.fingerprint})."
    )


def _shapings(steps: Any, done: list[Settings]) -> list[dict[str, Any]]:
    """The steps that a store hasn't been through yet, as the command lines that made them."""
    if not isinstance(steps, list) or not all(isinstance(step, dict) for step in steps):
        raise InputError("--plan: its shaping is no list of steps. Run recommend again.")
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(steps, done, strict=False))))
    shapings: list[dict[str, Any]] = [{}]
    order = list(_OPTION_OF_KEY.values())
    for step in steps[shared:]:
        for key in filter(step.__contains__, _OPTION_OF_KEY):
            name, value = _OPTION_OF_KEY[key], step[key]
            if any(order.index(earlier) >= order.index(name) for earlier in shapings[-1]):
                shapings.append({})
            if key.endswith("_s") and isinstance(value, int | float):
                value = f"{value:.9f}s"
            shapings[-1][name] = True if name == "count_generated" else value
    return shapings


def _planned(record: type[Record], values: dict[str, Any]) -> Record:
    try:
        return record.from_values(values)
    except InputError as error:
        raise InputError(f"--plan: its {error}") from None
