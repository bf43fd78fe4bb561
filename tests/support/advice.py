"""A short way to ask for a recommendation."""

from kvtune.advice.fleet_spec import FleetSpec
from kvtune.advice.question import Question
from kvtune.advice.recommend import recommend
from kvtune.models.catalog import load_model
from kvtune.models.cost import CostModel
from kvtune.models.gpus import load_gpu
from kvtune.models.replica import Replica
from kvtune.records.choices import EngineName, RouterName
from kvtune.records.sizing import SizingGoals
from kvtune.units import parse_size

COST = CostModel.for_replica(Replica(load_model("llama-3.1-8b"), load_gpu("h100")))


def advise(trace, engine="any", cost=COST, replicas=1, router="prefix", min_gain=0.01, **asked):
    """`asked` has the tiers' sizes as text, and other fields of the Question."""
    sizes = {tier: parse_size(asked.pop(tier)) for tier in ("hbm", "dram", "ssd") if tier in asked}
    fleet = FleetSpec(
        cost=cost,
        sizes=sizes,
        engine=EngineName(engine),
        replicas=replicas,
        router=RouterName(router),
    )
    return recommend(trace, Question(fleet, **{"goals": SizingGoals(min_gain=min_gain)} | asked))
