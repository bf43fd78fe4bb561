"""A load for SGLang's plug-in, and what kvtune predicts for it."""

from dataclasses import replace

import numpy as np

from kvtune.advice.fleet_spec import FleetSpec
from kvtune.records.choices import EngineName
from kvtune.sim.fleet import run_fleet
from kvtune.traces.load import load_trace
from kvtune.traces.shaping.selection import select
from kvtune.units import parse_size
from tests.support.advice import COST
from tests.support.servers import ROOT

POOL_PAGES = 512


def chat(page_tokens, requests):
    """The sample, shrunk so that each of its blocks is one page."""
    trace = load_trace([ROOT / "sample_traces/chat.jsonl.gz"])
    trace = select(trace, np.arange(len(trace)) < requests)
    input_tokens = np.maximum(trace.input_tokens * page_tokens // trace.block_tokens, 1)
    ones = np.ones_like(input_tokens)
    return replace(trace, block_tokens=page_tokens, input_tokens=input_tokens, output_tokens=ones)


def deployed(trace, policy, cost=COST):
    """A step fills a few percent of the pool, as it does on a GPU."""
    spec = FleetSpec(
        cost=cost,
        engine=EngineName.SGLANG,
        sizes={"hbm": parse_size(f"{POOL_PAGES * trace.block_tokens}tokens")},
        batching={"max_num_batched_tokens": 1024},
    )
    deployment, engine, *_ = spec.deploy(trace)
    return replace(deployment, plan=deployment.plan.with_policy(0, policy)), engine


def predicted_ratio(trace, policy):
    """On GPUs fast enough to finish each request or group before the next is sent."""
    deployment, _ = deployed(trace, policy, COST.resharded(replace(COST.replica, tp=8)))
    return run_fleet(trace, deployment).requests.hit_tokens.sum() / trace.input_tokens.sum()
