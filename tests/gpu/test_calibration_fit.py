"""The samples are synthetic: their times come from rates that the tests choose."""

import math
import random

import pytest

from kvtune.errors import InputError
from kvtune.gpu.calibration import DecodeSample, LoadSample, fit_calibration
from kvtune.gpu.coverage import Coverage
from kvtune.models.catalog import load_model
from kvtune.models.gpus import load_gpu
from kvtune.models.prefill_fit import PrefillSample
from kvtune.models.replica import Replica

REPLICA = Replica(load_model("llama-3.1-8b"), load_gpu("h100"))
TOKEN_FLOPS = 2 * 6_979_321_856
SHAPES = [(512, 1e11, 1), (4096, 5e12, 1), (1024, 3e13, 2), (8192, 2e13, 4), (2048, 6e13, 1)]


def timed(shapes, overhead_s=0.002):
    return [
        PrefillSample(n, flops, parts, n * TOKEN_FLOPS / 6e14 + flops / 4e14 + parts * overhead_s)
        for n, flops, parts in shapes
    ]


def fit(prefills, loads=(), decodes=()):
    return fit_calibration(Coverage(REPLICA), "synthetic", False, prefills, loads, decodes)


def test_recovers_the_rates_behind_exact_times():
    found = fit(timed(SHAPES))
    assert (found.weight_flops_per_s, found.attention_flops_per_s) == pytest.approx((6e14, 4e14))
    assert found.request_overhead_s == found.segment_overhead_s == pytest.approx(0.002)
    assert found.warnings == []


def test_recovers_the_rates_through_noise():
    rng = random.Random(1)
    noisy = [
        PrefillSample(s.tokens, s.attention_flops, s.segments, s.time_s * rng.gauss(1, 0.02))
        for s in timed(SHAPES * 40)
    ]
    found = fit(noisy)
    rates = found.weight_flops_per_s, found.attention_flops_per_s
    assert rates == pytest.approx((6e14, 4e14), rel=0.03)


def test_a_negative_overhead_is_held_at_zero():
    assert fit(timed(SHAPES, overhead_s=-0.001)).segment_overhead_s == 0


@pytest.mark.parametrize("repeats", [1, 6])
def test_one_shape_gives_one_rate_and_no_overhead(repeats):
    found = fit([PrefillSample(1000, 1e12, 1, 0.5)] * repeats)
    expected = (1000 * TOKEN_FLOPS + 1e12) / 0.5
    assert found.weight_flops_per_s == found.attention_flops_per_s == pytest.approx(expected)
    assert found.segment_overhead_s is None
    assert [notice.code for notice in found.warnings] == ["calibration_one_rate"]


def test_collinear_terms_share_a_rate_and_keep_the_overhead():
    found = fit(timed([(n, n * TOKEN_FLOPS, 1) for n in (100, 200, 400, 800, 1600)]))
    # Equal FLOPs at 600 and at 400 TFLOP/s average 480.
    assert found.weight_flops_per_s == found.attention_flops_per_s == pytest.approx(4.8e14)
    assert found.request_overhead_s == pytest.approx(0.002)


@pytest.mark.parametrize("seed", range(40))
def test_times_that_ignore_the_work_still_give_usable_rates(seed):
    rng = random.Random(seed)
    samples = [
        PrefillSample(
            rng.randint(1, 9000),
            rng.choice([0, rng.uniform(0, 1e13)]),
            rng.randint(1, 1 + seed % 3),
            rng.uniform(0.001, 1) if seed % 2 else 0.01,
        )
        for _ in range(rng.randint(1, 12))
    ]
    found = fit(samples)
    assert 0 < found.weight_flops_per_s < 1e18
    assert 0 < found.attention_flops_per_s < 1e18
    assert 0 <= (found.segment_overhead_s or 0) < math.inf


def test_transfer_rates_are_total_bytes_over_total_time():
    loads = [LoadSample("dram", 1000, 0.01), LoadSample("dram", 3000, 0.01)]
    found = fit(timed(SHAPES), loads, [DecodeSample(10**9, 0.001), DecodeSample(10**9, 0.003)])
    assert found.dram_load_bytes_per_s == pytest.approx(4000 * 131_072 / 0.02)
    assert found.ssd_load_bytes_per_s is None
    assert found.memory_bytes_per_s == pytest.approx(5e11)


@pytest.mark.parametrize("prefills", [[], [PrefillSample(0, 0, 0, 0.1), PrefillSample(9, 0, 1, 0)]])
def test_nothing_to_calibrate_on(prefills):
    with pytest.raises(InputError, match="no prefill"):
        fit(prefills)
