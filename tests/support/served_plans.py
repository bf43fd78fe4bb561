"""A plan as kvtune predicts it, beside what vLLM's engine core does with the printed flags."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kvtune.advice.fleet_spec import FleetSpec
from kvtune.analysis.conversations import is_last_turn
from kvtune.cache.plan import TierSpec
from kvtune.models.catalog import load_model
from kvtune.models.cost import CostModel
from kvtune.models.gpus import load_gpu
from kvtune.models.replica import Replica
from kvtune.policies.spec import PolicySpec
from kvtune.sim.fleet import run_fleet
from kvtune.units import parse_size
from tests.support.servers import serve_on_virtual_clock, write_step_times

PLUGINS = {"hbm": "vllm-forecast", "dram": "vllm-offload-forecast"}


class Comparison(NamedTuple):
    predicted_ratio: float
    served_ratio: float
    predicted: object  # the fleet's run
    served: dict


def deployed(trace, preset, sizes, plugins=(), tp=1, host_bytes_per_s=None, **settings):
    """`plugins` names the tiers that run one."""
    replica = Replica(load_model(preset), load_gpu("h100"), tp=tp)
    spec = FleetSpec(
        cost=CostModel.for_replica(replica, host_bytes_per_s=host_bytes_per_s),
        sizes={tier: parse_size(size) for tier, size in sizes.items()},
        policies={tier: TierSpec(PolicySpec.parse(PLUGINS[tier]), 0) for tier in plugins},
        **settings,
    )
    return spec.deploy(trace)


def compare(folder, trace, preset, sizes, plugins=(), tp=1, flags=(), hints=False, **settings):
    deployment, engine, *_ = deployed(trace, preset, sizes, plugins, tp, **settings)
    plan = engine.with_hints(deployment.plan)[0] if hints else deployment.plan
    run, launch = run_fleet(trace, replace(deployment, plan=plan)), engine.launch(deployment.plan)
    cost, hybrid = deployment.cost, deployment.hybrid
    slot_bytes = hybrid.layout.groups[0].slot_bytes if hybrid else 0
    slot_tokens = slot_bytes / cost.replica.capacity_bytes_per_token or 64
    times = write_step_times(
        folder / "times.npz", cost, slot_load_s=slot_tokens * cost.token_load_s("dram")
    )
    kv_bytes = deployment.tier_bytes(trace.block_tokens)["hbm"]
    server = (preset, kv_bytes, [*launch.args, *flags], launch.environment | times)
    last_turns = np.flatnonzero(is_last_turn(trace) & hints)
    served = serve_on_virtual_clock(folder, trace, *server, last_turns=last_turns)
    hit_tokens = run.requests.hit_tokens, served["hbm_hit_tokens"] + served["loaded_tokens"]
    ratios = (float(np.sum(tokens) / trace.input_tokens.sum()) for tokens in hit_tokens)
    return Comparison(*ratios, run, served)
