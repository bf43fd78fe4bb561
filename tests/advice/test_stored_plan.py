import json
from dataclasses import replace

import msgspec
import pytest

from kvtune.advice.stored_plan import plan_of, planned_fleet
from kvtune.commands.hardware import ServerOptions
from kvtune.errors import InputError
from kvtune.records.recommendation import Recommendation
from kvtune.records.stored import read_stored
from kvtune.reports.json_document import to_json
from tests.support import advice
from tests.support.traces import trace_of

COST = ServerOptions(model="Llama-3.1-8B", tp=2, kv_dtype="fp8", utilization=0.4).fleet().cost
CONFIG = {
    "model_type": "llama",
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "vocab_size": 1000,
}
TRACE = trace_of([[key] for key in range(6)] * 2, block_tokens=512)


def advise(cost=COST):
    return advice.advise(TRACE, "any", cost, hbm="4blocks", dram="2blocks")


@pytest.fixture
def report(tmp_path):
    (tmp_path / "plan.json").write_bytes(to_json(advise()))
    return read_stored(str(tmp_path / "plan.json"), Recommendation, "--plan")


def described(plan):
    tiers = zip(plan.names, plan.tiers, strict=True)
    return [(name, t.policy.text, t.capacity_blocks, t.placement) for name, t in tiers]


def test_plans_and_costs_come_back(report):
    hbm = ("hbm", "lru", 4, "write-through")
    assert described(plan_of(report.tiers)) == [hbm, ("dram", "lru", 2, "exclusive")]
    assert described(plan_of(report.default.tiers)) == [hbm, ("dram", "lru", 2, "write-through")]
    assert report.settings["model_source"] == "Llama-3.1-8B"
    assert planned_fleet(report).cost == COST


def test_an_edited_policy_counts(report):
    report.tiers[0].policy = "fifo"
    assert plan_of(report.tiers).tiers[0].policy.text == "fifo"


@pytest.mark.parametrize(
    ("level", "change", "words"),
    [
        (1, {"tier": "tape"}, "unknown tier 'tape'"),
        (1, {"tier": "hbm"}, "once each"),
        (0, {"tier": "ssd"}, "List hbm, then"),
        (1, {"policy": "lur"}, "dram tier: unknown policy"),
        (0, {"capacity_blocks": 0}, "capacity_blocks"),
        (1, {"capacity_blocks": 2**63}, "capacity_blocks"),
        (0, {"placement": "exclusive"}, "no tier above"),
    ],
)
def test_bad_edits(report, level, change, words):
    fields = msgspec.to_builtins(report)
    fields["tiers"][level] |= change
    with pytest.raises(InputError, match=words):
        plan_of(msgspec.convert(fields, Recommendation).tiers)


def test_another_model_gets_the_plans_bytes(report):
    """A token takes 65,536 bytes of the plan's model in fp8, and 131,072 of Qwen3-32B."""
    deployment = planned_fleet(report, "qwen3-32b").deploy(TRACE).deployment
    assert deployment.plan.capacities_blocks == {"hbm": 2, "dram": 1}


def test_a_config_that_has_moved(tmp_path):
    config = tmp_path / "mine.json"
    config.write_text(json.dumps(CONFIG))
    report = advise(ServerOptions(model=str(config)).fleet().cost)
    assert planned_fleet(report).cost.replica.model.hidden_size == 256
    moved = config.rename(tmp_path / "moved.json")
    with pytest.raises(InputError, match="--model"):
        planned_fleet(report)
    assert planned_fleet(report, str(moved)).cost.replica.model.hidden_size == 256


def test_a_trial_charges_each_request_its_overhead():
    """LRU misses all 12 requests of the loop."""
    slower = advise(replace(COST, stated=COST.stated | {"request_overhead_s": 0.5}))
    assert slower.default.prefill_time_s - advise().default.prefill_time_s == pytest.approx(6)


def test_a_plan_carries_how_the_model_is_served():
    options = ServerOptions(
        model="qwen3-next-80b-a3b",
        tp=4,
        ep=8,
        attention_dp=2,
        dcp=2,
        weight_dtype="fp8",
        state_dtype="float32",
        gpu_memory_utilization=0.9,
    )
    report, cost = advise(), options.fleet().cost
    settings = report.settings | cost.replica.settings() | cost.settings() | {"replicas": 6}
    report = msgspec.structs.replace(report, settings=settings, model=cost.replica.summary())
    assert (planned_fleet(report).cost, planned_fleet(report).servers) == (cost, 3)
    assert ServerOptions(attention_dp=4).fleet(report).servers == 3


def test_a_plan_keeps_the_sizes_that_a_user_stated(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(
        "layers = 2\nhidden_size = 256\nvocab_size = 1000\nparameters = 1e7\n"
        "attention = { query_heads = 4, kv_heads = 2, head_size = 64 }"
    )
    report = advise(ServerOptions(model=str(path)).fleet().cost)
    path.unlink()
    assert planned_fleet(report).cost.replica.kv_bytes_per_token == 2 * 2 * 2 * 64 * 2
