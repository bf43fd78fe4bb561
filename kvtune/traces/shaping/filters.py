"""Which requests to keep: by time, model or tenant, or a sample of the conversations."""

import math
from collections.abc import Sequence

import numpy as np

from kvtune.errors import InputError, unknown_name
from kvtune.records.common import Settings
from kvtune.traces.shaping.selection import Mask, select
from kvtune.traces.shaping.steps import step_values, with_step, with_warning
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Int64s
from kvtune.units import format_duration


def matching(
    trace: Trace,
    *,
    from_s: float | None = None,
    until_s: float | None = None,
    models: Sequence[str] = (),
    tenants: Sequence[str] = (),
) -> Trace:
    """Keep the requests in [from_s, until_s) that have one of the models and one of the tenants.

    One function does all, since a selection restarts the clock and renumbers the tenants.
    """
    in_window = _in_window(trace, from_s or 0.0, math.inf if until_s is None else until_s)
    mask = in_window.copy()
    step: Settings = {"from_s": from_s, "until_s": until_s}
    if models:
        mask &= _of_models(trace, models)
        step["only_models"] = list(dict.fromkeys(models))
    if tenants:
        mask &= _of_tenants(trace, tenants)
        step["only_tenants_count"] = len(set(tenants))  # raw ids must not leave the machine
    if not mask.any():
        raise InputError(
            "no request passes --from, --until, --only-model and --only-tenant together. "
            "Widen or drop one of them."
        )
    step = {key: value for key, value in step.items() if value is not None}
    kept = with_step(select(trace, mask), step)
    if not in_window[0]:
        kept = with_warning(
            kept,
            "starts_cold",
            "The cache starts empty at --from, so what earlier requests left in it is missed.",
        )
    if (in_window & ~mask).any():
        kept = with_warning(
            kept,
            "traffic_left_out",
            "The requests of other models or tenants are left out. If they use the same cache, "
            "it has less room than these results assume, and may hold prefixes that they share.",
        )
    if tenants and not trace.tenant_ids:
        kept = with_warning(
            kept,
            "tenants_by_number",
            "A store keeps no tenant ids, so --only-tenant was read as numbers in its tenant "
            "column, which counts from 0 by first arrival.",
        )
    return kept


def sample(trace: Trace, conversation: Int64s, share: float, seed: int = 0) -> Trace:
    """Keep whole conversations, numbered from 0. Under one seed, a larger share only adds some."""
    count = int(conversation.max()) + 1
    wanted = round(share * count)
    if not wanted:
        raise InputError(
            f"--sample {share:g} leaves none of the trace's {count:,} conversations. "
            "Give a larger share."
        )
    # numpy promises the same raw stream in every version, but not the same shuffles.
    chosen = np.argsort(np.random.PCG64(seed).random_raw(count), kind="stable")[:wanted]
    kept = select(trace, np.isin(conversation, chosen))
    token_ratio = float(kept.input_tokens.sum() / trace.input_tokens.sum())
    step = {"sample_ratio": share, "sample_seed": seed, "sample_token_ratio": token_ratio}
    kept = with_step(kept, step)
    if wanted == count:
        return kept
    shares, tokens = (
        100 * math.prod(step_values(kept, key)) for key in ("sample_ratio", "sample_token_ratio")
    )
    return with_warning(
        kept,
        "sampled",
        f"This is {shares:.3g}% of the conversations, with {tokens:.3g}% of the input tokens. "
        "A cache of a given size hits more here than under the whole load, and what "
        "conversations share is reused less. Size hardware on the whole trace.",
    )


def _in_window(trace: Trace, from_s: float, until_s: float) -> Mask:
    mask = (from_s <= trace.arrival_s) & (trace.arrival_s < until_s)
    if not mask.any():
        raise InputError(
            "no request arrives in the window of --from and --until. Both count from the first "
            f"request, and the last comes at {format_duration(trace.arrival_s[-1])}."
        )
    return mask


def _of_models(trace: Trace, models: Sequence[str]) -> Mask:
    if trace.model is None:
        raise InputError("--only-model: this trace names no models. Drop the option.")
    names = trace.model.names
    for model in models:
        if model not in names:
            raise InputError(f"--only-model: {unknown_name('model', model, names)}")
    return np.isin(trace.model.codes, [names.index(model) for model in models])


def _of_tenants(trace: Trace, tenants: Sequence[str]) -> Mask:
    if trace.tenant is None:
        raise InputError("--only-tenant: this trace names no tenants. Drop the option.")
    if names := trace.tenant_ids:  # mixed traces may each have a tenant of one name
        remedy = "Write the id as the trace does."
    else:
        names = tuple(map(str, range(trace.tenant.max() + 1)))
        remedy = (
            f"A store keeps no ids, only numbers from 0 to {trace.tenant.max()}. "
            "Give one of those, or filter the raw trace."
        )
    for tenant in tenants:
        if tenant not in names:
            raise InputError(f"--only-tenant: no request has the tenant {tenant!r}. {remedy}")
    return np.isin(trace.tenant, [number for number, name in enumerate(names) if name in tenants])
