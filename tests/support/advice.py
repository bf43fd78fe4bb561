"""A short way to ask for a recommendation."""

from dataclasses import replace

import msgspec

from kvtune.advice.fleet_spec import FleetSpec
from kvtune.advice.question import Question
from kvtune.advice.recommend import recommend
from kvtune.models.catalog import load_model
from kvtune.models.cost import CostModel
from kvtune.models.gpus import load_gpu
from kvtune.models.replica import Replica
from kvtune.models.step_time import shipped_constants
from kvtune.records.choices import EngineName, RouterName
from kvtune.records.sizing import SizingGoals
from kvtune.units import parse_size
from tests.support.traces import trace_of


def plain_cost(replica, **rates):
    """For hand arithmetic: half of peak FLOP/s, 0.8 of the bandwidth, and no fixed times."""
    fixed = (
        "layer_s",
        "expert_choice_s",
        "launch_layer_s",
        "sglang_moe_launch_layer_s",
        "front_end_s",
    )
    shares = {"weight_read_share": 0.8, "kv_read_share": 0.8}
    constants = msgspec.structs.replace(shipped_constants(), **dict.fromkeys(fixed, 0.0), **shares)
    cost = replace(CostModel.for_replica(replica), constants=constants)
    return cost.overridden(**{"utilization": 0.5, "host_bytes_per_s": 40e9} | rates)


COST = plain_cost(Replica(load_model("llama-3.1-8b"), load_gpu("h100")))
READ_S = 2 * (6_979_321_856 + 128_256 * 4096) / (0.8 * 3.35e12)  # of the weights, in each step
COLD_S = 0.2668 + READ_S  # a step that prefills 8,192 tokens


def cycle(prompts, gap_s, requests=300, **more):
    """Prompts of 8,192 tokens that come round in turn."""
    ids = [[n % prompts] * 16 for n in range(requests)]
    return trace_of(ids, times_s=[n * gap_s for n in range(requests)], block_tokens=512, **more)


def advise(trace, engine="any", cost=COST, replicas=1, router="prefix", min_gain=0.01, **asked):
    """`asked` has the tiers' sizes as text, and other fields of the Question."""
    sizes = {tier: parse_size(asked.pop(tier)) for tier in ("hbm", "dram", "ssd") if tier in asked}
    fleet = FleetSpec(
        cost=cost,
        sizes=sizes,
        engine=EngineName(engine),
        servers=replicas,
        router=RouterName(router),
    )
    return recommend(trace, Question(fleet, **{"goals": SizingGoals(min_gain=min_gain)} | asked))
