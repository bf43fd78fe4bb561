"""Interleave a workload's conversations in time, and make a trace of them."""

from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import islice

import numpy as np

from kvtune.errors import InputError, unknown_name
from kvtune.records.choices import BreakKind
from kvtune.traces.synth import WORKLOADS
from kvtune.traces.synth.breaks import busiest_tenant, plant, tenants_of
from kvtune.traces.synth.conversations import SCRIPTS, Script, Turn
from kvtune.traces.synth.draws import Uniforms, exponential, seeded_uniforms
from kvtune.traces.synth.llm_d import llm_d_requests
from kvtune.traces.synth.prompts import PromptTree
from kvtune.traces.trace import Origin, Trace

DEFAULT_REQUESTS = 2000

_REQUEST = np.dtype(
    [
        ("arrival_ms", np.int64),
        ("conversation", np.int32),
        ("turn", np.int32),
        ("chain", np.int64),
        ("input_tokens", np.int64),
        ("output_tokens", np.int64),
    ]
)


def generate(
    workload: str,
    *,
    requests: int | None = None,
    seed: int = 0,
    block_tokens: int | None = None,
    requests_per_s: float | None = None,
    one_off_share: float | None = None,
    planted: BreakKind | None = None,
) -> Trace:
    """Return the first `requests` requests of a workload. None means the workload's default.

    The rate and the one-off share are long-run means: a trace starts with no conversation open.
    """
    if workload not in WORKLOADS:
        raise unknown_name("workload", workload, WORKLOADS)
    defaults = WORKLOADS[workload]
    block_tokens = defaults.block_tokens if block_tokens is None else block_tokens
    requests_per_s = defaults.requests_per_s if requests_per_s is None else requests_per_s
    one_off_share = defaults.one_off_share if one_off_share is None else one_off_share

    uniforms = seeded_uniforms(seed)
    if workload in SCRIPTS and requests_per_s is not None and one_off_share is not None:
        script = SCRIPTS[workload](uniforms)
        starts = _starts(script, uniforms, requests_per_s, one_off_share)
        prompts, stream = script.prompts, islice(_interleave(starts), requests or DEFAULT_REQUESTS)
    elif requests_per_s is None and one_off_share is None:
        prompts = PromptTree()
        stream = islice(llm_d_requests(prompts, uniforms), requests)
    else:
        raise InputError(
            f"{workload} fixes its own traffic. Drop --requests-per-s and --one-off-share."
        )
    rows = np.fromiter(stream, _REQUEST)
    if len(rows) < (requests or 0):
        raise InputError(f"{workload} has only {len(rows):,} requests. Drop --requests.")
    tenant, truth = None, {}
    if planted:
        tenant = tenants_of(rows, prompts)
        broken = busiest_tenant(tenant, rows, prompts)
        since_s, positions = plant(
            planted, rows, np.flatnonzero(tenant == broken), prompts, uniforms
        )
        place = set(positions)
        truth["planted"] = {
            "kind": planted.value,
            "tenant": f"t{broken}",
            "since_s": since_s,
            "position_tokens": int(place.pop()) if len(place) == 1 else None,
        }
    tree, last_run = prompts.to_blocks(rows["chain"], rows["input_tokens"], block_tokens)
    settings = {
        "workload": workload,
        "requests": len(rows),
        "seed": seed,
        "block_tokens": block_tokens,
        "requests_per_s": requests_per_s,
        "one_off_share": one_off_share,
    }
    return Trace(
        tree=tree,
        block_tokens=block_tokens,
        arrival_s=rows["arrival_ms"] / 1000,
        last_run=last_run,
        input_tokens=rows["input_tokens"].copy(),
        output_tokens=rows["output_tokens"].copy(),
        conversation=rows["conversation"].copy(),
        turn=rows["turn"].copy(),
        tenant=tenant,
        tenant_ids=() if tenant is None else tuple(f"t{n}" for n in range(tenant.max() + 1)),
        origin=Origin(settings | truth, synthetic=True),
    )


def _starts(
    script: Script, uniforms: Uniforms, requests_per_s: float, one_off_share: float
) -> Iterator[tuple[int, Iterator[Turn]]]:
    """Yield new conversations with their start in ms: a Poisson process, the first at zero."""
    one_offs_per_s = requests_per_s * one_off_share
    starts_per_s = one_offs_per_s + (requests_per_s - one_offs_per_s) / script.TURNS.mean()
    start_ms = 0.0
    while True:
        is_one_off = next(uniforms) < one_offs_per_s / starts_per_s
        yield round(start_ms), script.one_off() if is_one_off else script.conversation()
        start_ms += exponential(uniforms, 1000 / starts_per_s)


def _interleave(starts: Iterator[tuple[int, Iterator[Turn]]]) -> Iterator[tuple[int, ...]]:
    """Yield the requests of all conversations in arrival order, as `_REQUEST` rows."""
    waiting: list[tuple[int, int, int, Iterator[Turn]]] = []
    for newest, (start_ms, new_turns) in enumerate(starts):
        heappush(waiting, (start_ms, newest, 0, new_turns))
        while waiting and waiting[0][0] <= start_ms:
            arrival_ms, conversation, number, turns = heappop(waiting)
            if turn := next(turns, None):
                yield arrival_ms, conversation, number, *turn.prompt, turn.output_tokens
                heappush(waiting, (arrival_ms + turn.gap_ms, conversation, number + 1, turns))
