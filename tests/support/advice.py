"""A short way to ask for a recommendation."""

from kvtune.advice.question import Question
from kvtune.advice.recommend import recommend
from kvtune.models.catalog import load_model
from kvtune.models.cost import CostModel
from kvtune.models.gpus import load_gpu
from kvtune.models.replica import Replica
from kvtune.records.choices import EngineName
from kvtune.units import parse_size

COST = CostModel.for_replica(Replica(load_model("llama-3.1-8b"), load_gpu("h100")))


def advise(trace, engine="any", cost=COST, **asked):
    """`asked` has the tiers' sizes as text, and other fields of the Question."""
    sizes = {tier: parse_size(asked.pop(tier)) for tier in ("hbm", "dram", "ssd") if tier in asked}
    return recommend(trace, cost, Question(sizes, EngineName(engine), **asked))
