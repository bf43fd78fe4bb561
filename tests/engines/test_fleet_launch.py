"""The flags of prefill and decode replicas, of a shared store and of routers."""

import json

import pytest

from kvtune.advice.fleet_spec import FleetSpec
from kvtune.advice.launches import launches
from kvtune.engines.router_launch import router_launch
from kvtune.errors import InputError
from kvtune.models.catalog import load_model
from kvtune.models.gpus import load_gpu
from kvtune.models.replica import Replica
from kvtune.records.choices import EngineName, RouterName
from kvtune.units import parse_size
from tests.engines.test_engine_flags import value_of
from tests.support.advice import COST
from tests.support.traces import trace_of

MASTER = ["mooncake_master", "--eviction_high_watermark_ratio=0.95", "--eviction_ratio=0.05"]


def launched(engine, *tiers, router="round-robin", **fleet):
    """Four servers, and 100 GiB of each lower tier."""
    spec = FleetSpec(
        cost=COST,
        sizes=dict.fromkeys(tiers, parse_size("100GiB")) | {"hbm": parse_size("10GiB")},
        engine=EngineName(engine),
        router=RouterName(router),
        **{"servers": 4} | fleet,
    )
    deployed = spec.deploy(trace_of([[1, 2]]))
    return launches(deployed, deployed.deployment.plan)


def connector(launch):
    return json.loads(value_of("--kv-transfer-config", launch.args))


@pytest.mark.parametrize("engine", ["vllm", "lmcache"])
def test_vllm_sends_kv_through_nixl(engine):
    prefill, decode, _ = launched(engine, prefill_servers=1, decode_sharding={"tp": 2})
    assert connector(prefill) == {"kv_connector": "NixlConnector", "kv_role": "kv_producer"}
    assert connector(decode) == {"kv_connector": "NixlConnector", "kv_role": "kv_consumer"}
    assert "--tensor-parallel-size" not in prefill.args
    assert value_of("--tensor-parallel-size", decode.args) == "2"


def test_only_prefill_replicas_get_dram_and_keep_their_nixl_connector():
    prefill, decode, _ = launched("vllm", "dram", prefill_servers=1)
    nixl, offloading = connector(prefill)["kv_connector_extra_config"]["connectors"]
    assert connector(prefill)["kv_connector"] == "MultiConnector"
    assert nixl["kv_connector"] == connector(decode)["kv_connector"] == "NixlConnector"
    assert offloading["kv_connector_extra_config"] == {"cpu_bytes_to_use": 100 * 2**30}
    assert "--kv-offloading-size" not in prefill.args + decode.args


def test_sglang_names_each_role():
    prefill, decode, router = launched("sglang", "dram", prefill_servers=1)
    modes = [value_of("--disaggregation-mode", launch.args) for launch in (prefill, decode)]
    assert modes == ["prefill", "decode"]
    assert "--enable-hierarchical-cache" in set(prefill.args) - set(decode.args)
    assert "--pd-disaggregation" in router.command


@pytest.mark.parametrize(
    ("engine", "above", "client"),
    [
        ("vllm", [], "MooncakeStoreConnector"),
        ("sglang", ["dram"], "--hicache-storage-backend mooncake"),
        ("lmcache", ["dram"], '"type":"mooncake_store"'),
    ],
)
def test_a_mooncake_store_has_one_master_and_the_fleets_size(engine, above, client):
    launch = launched(engine, *above, "shared").replica
    assert client in " ".join(launch.args + launch.sidecar)
    assert launch.shared_store == MASTER
    assert any("global_segment_size: make that 100 GiB" in note for note in launch.notes)


def test_below_dram_vllm_shares_a_folder():
    launch = launched("vllm", "dram", "ssd", "shared").replica
    below = connector(launch)["kv_connector_extra_config"]["secondary_tiers"]
    assert [tier["root_dir"] for tier in below] == ["/path/to/ssd", "/path/to/shared"]
    assert not launch.shared_store


@pytest.mark.parametrize(
    ("engine", "tiers", "remedy"),
    [
        ("vllm", "ssd shared", "Add --dram"),
        ("sglang", "dram ssd shared", "Leave out --ssd or --shared"),
    ],
)
def test_tiers_that_an_engine_cannot_combine_are_refused(engine, tiers, remedy):
    with pytest.raises(InputError, match=remedy):
        launched(engine, *tiers.split())


@pytest.mark.parametrize(
    ("router", "ending"),
    [
        ("sglang", "--policy cache_aware --worker-urls URLS"),
        ("sticky", "--policy manual --assignment-mode min_load --worker-urls URLS"),
        ("least-load", "dynamo.frontend --router-mode least-loaded"),
        ("dynamo", "dynamo.frontend --router-mode kv"),
        (
            "dynamo-tuned",
            "--router-prefill-load-scale 16 --router-kv-overlap-score-credit 3 "
            "--router-host-cache-hit-weight 1",
        ),
    ],
)
def test_router_commands(router, ending):
    assert " ".join(launched("vllm", router=router).router.command).endswith(ending)


@pytest.mark.parametrize(
    ("router", "scorer", "weights"),
    [
        ("llm-d", "prefix-cache-scorer", [3, 2, 2]),
        ("llm-d-precise", "precise-prefix-cache-scorer", [3, 2, 2]),
        ("prefix-approx", "prefix-cache-scorer", [1, 1, 1]),
    ],
)
def test_llm_d_gets_a_profile_of_the_plugins_that_it_declares(router, scorer, weights):
    config = launched("vllm", router=router).router.config
    (profile,) = config["schedulingProfiles"]
    names = [scorer, "queue-scorer", "kv-cache-utilization-scorer"]
    assert [plugin["type"] for plugin in config["plugins"]] == names
    assert [plugin["pluginRef"] for plugin in profile["plugins"]] == names
    assert [plugin["weight"] for plugin in profile["plugins"]] == weights


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_replicas_publish_kv_events_for_the_routers_that_read_them(engine):
    readers = {
        router
        for router in RouterName
        if "--kv-events-config" in launched(engine, router=router).replica.args
    }
    assert readers == {"llm-d-precise", "dynamo", "dynamo-tuned"}


def test_only_prefix_is_in_no_product_and_one_replica_needs_no_router():
    assert [name for name in RouterName if not router_launch(name, 16, False)] == ["prefix"]
    assert launched("vllm", router="dynamo", servers=1).router is None


@pytest.mark.parametrize(("engine", "flag"), [("vllm", "--model"), ("sglang", "--model-path")])
def test_dynamo_starts_the_engine_itself(engine, flag):
    program = ["python", "-m", f"dynamo.{engine}", flag, "MODEL"]
    whole = launched(engine, router="dynamo").replica
    assert (whole.program, "--disaggregation-mode" in whole.args) == (program, False)
    *sides, _ = launched(engine, router="dynamo", prefill_servers=1)
    for side, mode in zip(sides, ("prefill", "decode"), strict=True):
        assert (side.program, side.args.count("--disaggregation-mode")) == (program, 1)
        assert value_of("--disaggregation-mode", side.args) == mode


@pytest.mark.parametrize("engine", ["vllm", "lmcache"])
@pytest.mark.parametrize(("hbm", "is_short"), [("16GiB", True), ("20GiB", False)])
def test_the_context_is_shortened_where_vllm_would_not_start(engine, hbm, is_short):
    """Llama-3.1-8B's 131,072 tokens take exactly 16 GiB, which leaves none for the null block."""
    cost = COST.resharded(Replica(load_model("llama-3.1-8b"), COST.replica.gpu))
    spec = FleetSpec(cost=cost, sizes={"hbm": parse_size(hbm)}, engine=EngineName(engine))
    deployed = spec.deploy(trace_of([[1, 2]]))
    args = launches(deployed, deployed.deployment.plan).replica.args
    assert args == ["--max-model-len", "auto"] * is_short


def test_vllms_dram_tier_needs_shared_memory_of_its_size():
    assert any("/dev/shm, which needs 100 GiB" in n for n in launched("vllm", "dram").replica.notes)


def test_vllms_ssd_without_dram_needs_gpudirect_storage_which_amd_lacks():
    assert any("GPUDirect Storage" in note for note in launched("vllm", "ssd").replica.notes)
    cost = COST.resharded(Replica(load_model("llama-3.1-8b"), load_gpu("mi300x")))
    spec = FleetSpec(cost=cost, sizes={"hbm": parse_size("20GiB"), "ssd": parse_size("1TiB")})
    with pytest.raises(InputError, match="GPUDirect Storage, which only NVIDIA's GPUs have"):
        spec.deploy(trace_of([[1, 2]]))
