"""vLLM's real parser, on the flags that a stubbed GPU can't serve."""

import json
from importlib.metadata import PathDistribution, requires
from pathlib import Path

from packaging.requirements import Requirement

from kvtune.advice.fleet_spec import FleetSpec
from kvtune.advice.launches import launches
from kvtune.models.catalog import load_model
from kvtune.models.replica import Replica
from kvtune.records.choices import EngineName, RouterName
from kvtune.units import parse_size
from tests.support.advice import COST
from tests.support.servers import PYTHON, run_in_vllm
from tests.support.traces import trace_of


def printed_flags(*tiers, model="llama-3.1-8b", replica=(), **fleet):
    """Those of the default plan, and of each plan one step of the search away."""
    spec = FleetSpec(
        cost=COST.resharded(Replica(load_model(model), COST.replica.gpu, **dict(replica))),
        sizes=dict.fromkeys(tiers, parse_size("100GiB")) | {"hbm": parse_size("10GiB")},
        **fleet,
    )
    found = spec.deploy(trace_of([[1, 2]], block_tokens=64))
    default = found.deployment.plan
    others = (p for level in range(len(tiers) + 1) for p in found.engine.variants(default, level))
    sides = (side for plan in (default, *others) for side in launches(found, plan)[:2])
    return [tuple(side.args) for side in sides if side]


def test_its_parser_accepts_every_kind_of_flag_that_is_printed(tmp_path):
    tiered = [("dram",), ("dram", "ssd"), ("dram", "shared"), ("ssd",), ("shared",)]
    quantized = {"kv_dtype": "fp8", "weight_dtype": "fp8", "memory_share": 0.8}
    cases = {
        *(flags for tiers in tiered for flags in printed_flags(*tiers)),
        *printed_flags("dram", engine=EngineName.LMCACHE, model="gpt-oss-120b"),
        *printed_flags("dram", servers=2, prefill_servers=1),
        *printed_flags(servers=2, router=RouterName.LLM_D_PRECISE),
        *printed_flags(model="gpt-oss-120b"),
        *printed_flags(model="qwen3-next-80b-a3b", replica={"state_dtype": "float32"}),
        *printed_flags(
            model="deepseek-v3", replica={"tp": 8, "ep": 16, "attention_dp": 2, "dcp": 2}
        ),
        *printed_flags(replica=quantized),
    }
    listed = [("--kv-offloading-size", "lots"), *sorted(cases)]
    printed = run_in_vllm(tmp_path, "parse_flags", [json.dumps(listed)], "llama-3.1-8b", 0)
    accepted = json.loads(printed.splitlines()[-1])
    assert [flags for flags, ok in zip(listed, accepted, strict=True) if not ok] == listed[:1]


def test_what_kvtune_needs_is_within_vllms_pins():
    (folder,) = Path(PYTHON).parents[1].glob("lib/*/site-packages/vllm-*.dist-info")
    theirs = map(Requirement, PathDistribution(folder).requires)
    pins = {each.name: next(iter(each.specifier)) for each in theirs if len(each.specifier) == 1}
    ours = [each for each in map(Requirement, requires("kvtune")) if not each.marker]
    pinned = [each for each in ours if each.name in pins and pins[each.name].operator == "=="]
    assert "numba" in [each.name for each in pinned]
    assert all(pins[each.name].version in each.specifier for each in pinned)
