import json
from dataclasses import replace

import msgspec
import numpy as np
import pytest

from kvtune.commands.hardware import ServerOptions
from kvtune.errors import InputError
from kvtune.models.cost import CostModel, Link
from kvtune.records.calibration import Calibration

PRESET = ServerOptions(model="llama-3.1-8b").fleet().cost
TOKEN_FLOPS = 2 * 6_979_321_856


def calibration(**changes):
    """Synthetic rates."""
    fields = {
        "device": "NVIDIA H100 80GB HBM3",
        "measured_on_gpu": True,
        "model": "llama-3.1-8b",
        "tp": 1,
        "kv_dtype": "bf16",
        "weight_flops_per_s": 6e14,
        "attention_flops_per_s": 4e14,
        "request_overhead_s": 0.003,
        "segment_overhead_s": 0.002,
        "dram_load_bytes_per_s": 25e9,
    }
    return Calibration(**fields | changes)


@pytest.mark.parametrize(
    ("model", "tp", "weights"),
    [("llama-3.1-8b", 1, 6_979_321_856), ("qwen3-coder-30b-a3b", 2, 2_730_491_904)],
)
def test_by_default_a_hole_costs_one_read_of_the_active_weights(model, tp, weights):
    cost = ServerOptions(model=model, tp=tp).fleet().cost
    extra_s = cost.compute_time_s(64, 1e12, holes=3) - cost.compute_time_s(64, 1e12)
    assert extra_s == pytest.approx(
        3 * 2 * weights / (tp * cost.constants.weight_read_share * 3.35e12)
    )


def test_calibrated_times_and_no_overhead_for_a_full_hit():
    cost = PRESET.calibrated(calibration())
    flops = np.array([0, 100 * TOKEN_FLOPS + 4e12])
    times_s = cost.compute_time_s(np.array([0, 100]), flops, np.array([0, 2], np.int32))
    assert times_s.tolist() == pytest.approx([0, 100 * TOKEN_FLOPS / 6e14 + 0.01 + 0.003 + 0.004])
    assert cost.load_time_s("dram", 1000) == pytest.approx(1000 * 131_072 / 25e9)


def test_what_was_not_measured_stays_but_the_host_link_bounds_the_ssd():
    cost = PRESET.calibrated(calibration())
    assert cost.links["ssd"] == PRESET.links["ssd"]
    assert cost.memory_bytes_per_s == PRESET.memory_bytes_per_s
    assert PRESET.calibrated(calibration(dram_load_bytes_per_s=2e9)).links["ssd"].bytes_per_s == 2e9


@pytest.mark.parametrize("change", [{"model": "qwen3-32b"}, {"tp": 2}, {"kv_dtype": "fp8"}])
def test_a_calibration_of_another_replica(change):
    with pytest.raises(InputError, match=r"not for llama-3\.1-8b at --tp 1 with bf16"):
        PRESET.calibrated(calibration(**change))


@pytest.mark.parametrize(
    ("change", "codes"),
    [
        ({}, []),
        ({"device": "NVIDIA H100-SXM5"}, []),
        ({"device": "NVIDIA H200"}, ["calibration_other_gpu"]),
        ({"device": "cpu", "measured_on_gpu": False}, ["calibration_not_gpu"]),
    ],
)
def test_warnings(change, codes):
    assert [notice.code for notice in PRESET.calibrated(calibration(**change)).warnings()] == codes


def test_given_rates_win_over_the_file(tmp_path):
    path = tmp_path / "c.json"
    path.write_bytes(msgspec.json.encode(calibration(ssd_load_bytes_per_s=3e9)))
    options = ServerOptions(model="llama-3.1-8b", calibration=str(path))
    assert options.fleet().cost.attention_flops_per_s == 4e14
    cost = replace(options, utilization=0.25, host_bandwidth="10GB/s").fleet().cost
    assert cost.weight_flops_per_s == cost.attention_flops_per_s == 989e12 / 4
    assert cost.links == {
        "dram": Link(10e9, 10e-6, 256),
        "ssd": Link(3e9, 0, 256),
        "shared": Link(40e9, 0, 256),
    }
    assert cost.request_overhead_s == 0.003


@pytest.mark.parametrize("cost", [PRESET, PRESET.calibrated(calibration(memory_bytes_per_s=2e12))])
def test_settings_survive_json(cost):
    assert CostModel.from_settings(cost.replica, json.loads(json.dumps(cost.settings()))) == cost


@pytest.mark.parametrize("value", [-1, "fast", None])
@pytest.mark.parametrize("key", ["weight_flops_per_s", "segment_overhead_s", "ssd_chunk_tokens"])
def test_edited_settings_are_checked(key, value):
    with pytest.raises(InputError, match=key):
        CostModel.from_settings(PRESET.replica, PRESET.settings() | {key: value})
