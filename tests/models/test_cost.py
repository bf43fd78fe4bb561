from dataclasses import replace
from math import inf, nan

import numpy as np
import pytest

from kvtune.errors import InputError
from kvtune.models.catalog import load_model
from kvtune.models.cost import CostModel
from kvtune.models.gpus import load_gpu
from kvtune.models.replica import Replica

LLAMA = load_model("llama-3.1-8b")


def costs(tp=1, **options):
    return CostModel.for_replica(Replica(LLAMA, load_gpu("h100"), tp), **options)


def test_compute_scales_with_gpus_and_utilization():
    time_s = costs(tp=4, utilization=0.25).compute_time_s(8192, 131_943_542_816_768)
    assert time_s == pytest.approx(131_943_542_816_768 / 989e12)


def test_weights_and_attention_run_at_their_own_rates():
    calibrated = replace(
        costs(), stated={"weight_flops_per_s": 600e12, "attention_flops_per_s": 300e12}
    )
    tokens = np.array([0, 8192], np.int32)
    expected = 2 * 6_979_321_856 * 8192 / 600e12 + 2 * 32 * 32 * 128 * 8192 * 8193 / 300e12
    times_s = calibrated.compute_time_s(tokens, LLAMA.prefill_flops(tokens))
    assert times_s.tolist() == pytest.approx([0, expected])


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64])
@pytest.mark.parametrize(
    ("tier", "bytes_per_s", "latency_s"),
    [("hbm", inf, 0), ("dram", 86e9, 10e-6), ("ssd", 6e9, 110e-6)],
)
def test_loads_pay_for_bytes_and_for_each_started_chunk(tier, bytes_per_s, latency_s, dtype):
    chunks = {0: 0, 1: 1, 256: 1, 257: 2, 1_000_000: 3907}
    expected = [n * 131_072 / bytes_per_s + count * latency_s for n, count in chunks.items()]
    times_s = costs(tp=2).load_time_s(tier, np.array(list(chunks), dtype))
    assert times_s.tolist() == pytest.approx(expected)


def test_the_host_link_bounds_a_fast_ssd():
    settings = costs(tp=2, host_bytes_per_s=10e9, ssd_bytes_per_s=50e9).settings()
    assert settings["ssd_load_bytes_per_s"] == settings["dram_load_bytes_per_s"] == 20e9


@pytest.mark.parametrize("value", [0, -1, nan, inf])
@pytest.mark.parametrize(
    ("option", "word"),
    [("host_bytes_per_s", "host"), ("ssd_bytes_per_s", "SSD")],
)
def test_impossible_rates(option, word, value):
    with pytest.raises(InputError, match=word):
        costs(**{option: value})


def test_an_unknown_tier():
    with pytest.raises(InputError, match="hbm, dram, ssd"):
        costs().load_time_s("tape", 1)
