"""Sizing on small made-up traces, against hand arithmetic.

A block is 4,096 tokens of Llama-3.1-8B, so 0.5 GiB, on an H100 at half of 989 TFLOP/s.
"""

import io
import math
from dataclasses import replace

import msgspec
import pytest

from kvtune.advice.screen import Screen
from kvtune.advice.sizing.curve import SizeCurve
from kvtune.advice.sizing.size_up import size_up
from kvtune.advice.trials import Trials
from kvtune.commands.goals import SizingOptions
from kvtune.engines.unrestricted import Unrestricted
from kvtune.errors import InputError
from kvtune.models.catalog import load_model
from kvtune.models.gpus import load_gpu
from kvtune.models.replica import Replica
from kvtune.records.choices import Placement
from kvtune.records.sizing import Sizing, SizingGoals
from kvtune.reports.page import Page
from kvtune.reports.pages.sizing import sizing_sections, target_line
from kvtune.reports.terminal import render_page
from kvtune.sim.deployment import Deployment
from kvtune.sim.sweep import Sweeper
from tests.support.advice import plain_cost
from tests.support.serving import BATCHING
from tests.support.traces import letters, trace_of

GIB = 2**30
BLOCK_BYTES = GIB // 2
BLOCK_FLOPS = 2 * 6_979_321_856 * 4096 + 4 * 32 * 32 * 128 * (4096 * 4097 // 2)
COMPUTE_S = BLOCK_FLOPS / 494.5e12  # 0.1245
DRAM_LOAD_S = BLOCK_BYTES / 40e9 + 16 * 10e-6  # 0.0136
SSD_LOAD_S = BLOCK_BYTES / 6e9 + 16 * 110e-6  # 0.0912

LOOP = "ABCDEF" * 2  # 11 s long; six hits with room for six blocks, and none with less
LOOPS_PER_DAY = 86_400 / 11
# 19 reuses that need two blocks, then one that needs ten.
LONG_TAIL = "Z" + "AB" * 10 + "ACDEFGHI" + "Z"


def trials_of(text, *, tp=1, kv_dtype="bf16", times_s=None, **rates):
    trace = trace_of(letters(text), block_tokens=4096, times_s=times_s)
    replica = Replica(load_model("llama-3.1-8b"), load_gpu("h100"), tp, kv_dtype)
    base = Deployment(plain_cost(replica, **rates), None, BATCHING, page_tokens=4096)
    return Trials(Screen(trace, base.serving), base, Sweeper(1))


def sized(trials, blocks, *, engine=Unrestricted, change=lambda plan: plan, **goals):
    """Judged by replay, so that no request waits."""
    trials = trials_of(trials) if isinstance(trials, str) else trials
    engine = engine(trials.base.cost.replica, 4096)
    trials.base = replace(trials.base, plan=engine.default_plan(blocks))
    curve = SizeCurve(trials.runner.accounting, trials)
    return size_up(curve, engine, change(trials.base.plan), SizingGoals(**goals))


def exclusive(plan):
    return plan.changed(1, placement=Placement.EXCLUSIVE)


def verdicts(sizing):
    return {addition.tier: addition.verdict for addition in sizing.additions}


def report(sizing):
    page = Page(target_line(sizing.target) if sizing.target else "", sizing_sections(sizing))
    return " ".join(render_page(page, io.StringIO()).split())


def test_the_knee_leaves_out_the_last_tenth_of_the_saving():
    (hbm,) = sized(LONG_TAIL, {"hbm": 1}).knees
    assert (hbm.given_bytes, hbm.knee.capacity_bytes) == (BLOCK_BYTES, 2 * BLOCK_BYTES)
    assert hbm.knee.token_hit_ratio == 19 / 30
    assert hbm.knee.prefill_time_s == pytest.approx(11 * COMPUTE_S)


def test_a_lower_knee_counts_only_what_hbm_leaves_and_its_load_time():
    knee = sized(LONG_TAIL, {"hbm": 2, "dram": 3}).knees[1].knee
    assert knee.capacity_blocks == 10
    assert knee.prefill_time_s == pytest.approx(10 * COMPUTE_S + DRAM_LOAD_S)


def test_a_tier_that_no_size_would_help_has_no_knee():
    assert sized("ABCDEF", {"hbm": 2}).knees[0].knee is None
    assert sized(LOOP, {"hbm": 6, "dram": 9}).knees[1].knee is None
    slow = sized(trials_of(LOOP, ssd_bytes_per_s=1e9), {"hbm": 4, "ssd": 9})
    assert slow.knees[1].knee is None
    assert "no size helps" in report(slow)


@pytest.mark.parametrize(("rounds", "limited"), [(3, True), (4, False)])
def test_a_knee_is_flagged_if_over_a_quarter_of_the_trace_goes_to_filling_it(rounds, limited):
    sizing = sized("ABCDEF" * rounds, {"hbm": 4})
    assert sizing.knees[0].knee.trace_limited is limited
    assert ("longer trace" in report(sizing)) is limited


@pytest.mark.parametrize(
    ("blocks", "hits", "tier", "needed_blocks", "met"),
    [
        ({"hbm": 5}, 19, "hbm", 2, True),
        ({"hbm": 5, "dram": 20}, 19, "hbm", 2, True),
        ({"hbm": 5}, 20, "dram", 10, False),
        ({"hbm": 2, "dram": 4, "ssd": 6}, 20, "ssd", 10, False),
        ({"hbm": 2, "dram": 12, "ssd": 60}, 20, "dram", 10, True),
    ],
)
def test_the_smallest_size_for_a_target(blocks, hits, tier, needed_blocks, met):
    target = sized(LONG_TAIL, blocks, target_hit_ratio=hits / 30).target
    assert (target.tier, target.size.capacity_blocks) == (tier, needed_blocks)
    assert target.reached
    assert target.met_by_plan is met


def test_a_target_above_the_ceiling_gets_no_size():
    sizing = sized(LOOP, {"hbm": 4}, target_hit_ratio=0.51)
    assert (sizing.target.ceiling_hit_ratio, sizing.target.size) == (0.5, None)
    assert "51% is out of reach: an unlimited cache hits 50.00%" in report(sizing)


def test_a_target_is_reached_only_if_the_replay_says_so():
    """vLLM never hits a prompt's last block in HBM, though the LRU curve does."""

    class HbmOnly(Unrestricted):
        def default_plan(self, capacities_blocks):
            return super().default_plan(capacities_blocks).with_policy(0, "vllm-lru")

        def refusal(self, plan):
            return "It has only HBM." if len(plan.tiers) > 1 else None

    sizing = sized(LOOP, {"hbm": 4}, engine=HbmOnly, target_hit_ratio=0.5)
    assert (sizing.target.reached, sizing.target.size.token_hit_ratio) == (False, 0)
    assert verdicts(sizing) == {"dram": "unsupported", "ssd": "unsupported"}
    assert "wasn't reached" in report(sizing)
    assert "It has only HBM." in report(sizing)


def test_fp8_doubles_the_blocks_and_halves_the_bytes_loaded():
    sizing = sized(LOOP, {"hbm": 2, "dram": 3})
    load_s = 6 * (BLOCK_BYTES / 2 / 40e9 + 16 * 10e-6)
    assert (sizing.fp8.capacity_factor, sizing.fp8.token_hit_ratio) == (2, 0.5)
    assert sizing.fp8.load_time_s == pytest.approx(load_s)
    assert sizing.fp8.gain_ratio == pytest.approx(0.5 - load_s / (12 * COMPUTE_S))
    assert "quality isn't measured" in report(sizing)


@pytest.mark.parametrize("kv_dtype", ["fp8", "int8", "int4"])
def test_fp8_buys_nothing_at_eight_bits_or_less(kv_dtype):
    assert sized(trials_of(LOOP, kv_dtype=kv_dtype), {"hbm": 2}).fp8 is None


def test_an_ssd_reports_bytes_and_drive_writes_a_day():
    """Twelve blocks, or 6 GiB, go to a 2 GiB tier in an hour."""
    hour = trials_of(LOOP, times_s=[*range(11), 3600])
    sizing = sized(hour, {"hbm": 2, "ssd": 4})
    assert sizing.ssd_wear.written_bytes_per_day == 144 * GIB
    assert sizing.ssd_wear.drive_writes_per_day == 72
    assert sizing.ssd_wear.bandwidth_factor == pytest.approx(6 * GIB / 3600 / 6e9)
    assert "144 GiB of writes a day, or 72 drive writes a day" in report(sizing)
    assert sized(hour, {"hbm": 2, "dram": 4}).ssd_wear is None


def test_a_trace_too_busy_for_one_replica_says_so():
    sizing = sized(trials_of(LOOP, times_s=[0] * 11 + [0.5]), {"hbm": 2, "ssd": 4})
    assert sizing.savings.busy_replicas == pytest.approx(12 * COMPUTE_S / 0.5)
    assert "3.0 replicas busy" in report(sizing)
    assert "2.1x its bandwidth" in report(sizing)  # 6 GiB in 0.5 s, at 6 GB/s


def test_gpu_hours_count_every_gpu_of_the_replica():
    """Two GPUs halve the time of computing and of copying, but not the latency."""
    trials = trials_of(LOOP + "F", tp=2)
    savings = sized(trials, {"hbm": 4, "dram": 2}, change=exclusive).savings
    dram_gpu_s = 6 * (COMPUTE_S - DRAM_LOAD_S - 16 * 10e-6)
    assert savings.gpu_hours_per_day_vs_default == pytest.approx(dram_gpu_s * 24 / 12)
    assert savings.gpu_hours_per_day_vs_no_cache == pytest.approx((dram_gpu_s + COMPUTE_S) * 2)
    assert (savings.money_per_day_vs_default, savings.tiers) == (None, [])


def test_a_tier_is_priced_on_what_it_adds_to_those_above():
    prices = {"gpu_price_per_hour": 2, "dram_price_per_gib_month": 7.3}
    savings = sized(LOOP + "F", {"hbm": 4, "dram": 6, "ssd": 8}, **prices).savings
    dram, ssd = savings.tiers
    saved = 2 * 6 * (COMPUTE_S - DRAM_LOAD_S) * 24 / 12
    assert dram.cost_money_per_day == pytest.approx(0.72)  # 3 GiB at 0.01 an hour
    assert dram.net_money_per_day == pytest.approx(saved - 0.72)
    assert (ssd.saved_money_per_day, ssd.net_money_per_day) == (0, None)
    assert savings.money_per_day_vs_no_cache == pytest.approx(saved + 2 * COMPUTE_S * 2)


@pytest.mark.parametrize("text", ["A", LOOP])
def test_a_trace_without_duration_has_no_figures_per_day(text):
    trials = trials_of(text, times_s=[0] * len(text))
    sizing = sized(trials, {"hbm": 4, "ssd": 6}, gpu_price_per_hour=2, dram_price_per_gib_month=1)
    assert (sizing.savings, sizing.ssd_wear, sizing.additions[0].worth) == (None, None, None)
    assert msgspec.json.decode(msgspec.json.encode(sizing), type=Sizing) == sizing
    assert "no duration" in report(sizing)


def test_an_added_mirror_is_larger_than_what_it_mirrors():
    dram, ssd = sized(LOOP, {"hbm": 4}).additions
    assert (dram.size.capacity_blocks, ssd.size.capacity_blocks) == (6, 6)
    assert dram.gain_ratio == pytest.approx((1 - DRAM_LOAD_S / COMPUTE_S) / 2)
    saved_s = 6 * (COMPUTE_S - SSD_LOAD_S)
    assert ssd.gpu_hours_saved_per_day == pytest.approx(saved_s * LOOPS_PER_DAY / 3600)
    assert ssd.ssd_wear.drive_writes_per_day == pytest.approx(LOOPS_PER_DAY)


def test_dram_above_a_given_ssd_saves_only_load_time():
    (dram,) = sized(LOOP, {"hbm": 4, "ssd": 20}).additions
    assert dram.gain_ratio == pytest.approx((SSD_LOAD_S - DRAM_LOAD_S) / (COMPUTE_S + SSD_LOAD_S))


def test_no_tier_is_added_that_is_slow_or_has_nothing_to_serve():
    slow_ssd = trials_of(LOOP, ssd_bytes_per_s=1e9)
    assert verdicts(sized(slow_ssd, {"hbm": 4})) == {"dram": "pays", "ssd": "too_slow"}
    assert set(verdicts(sized(LOOP, {"hbm": 6})).values()) == {"little_to_gain"}
    # DRAM would save 44.5% and the SSD 13.4%.
    assert verdicts(sized(LOOP, {"hbm": 4}, min_gain=0.2))["ssd"] == "little_to_gain"


@pytest.mark.parametrize(("cost_in_hits", "blocks"), [(0.1, 10), (0.15, 2), (9, 2), (10, None)])
def test_prices_choose_the_size_that_nets_most(cost_in_hits, blocks):
    """Two blocks serve 19 hits, and eight more blocks one more."""
    hit_money_per_hour = (COMPUTE_S - DRAM_LOAD_S) / 29
    price = 2 * cost_in_hits * hit_money_per_hour * 730
    goals = {"gpu_price_per_hour": 1, "dram_price_per_gib_month": price}
    dram = sized(LONG_TAIL, {"hbm": 1}, **goals).additions[0]
    assert dram.verdict == ("pays" if blocks else "too_dear")
    assert (dram.size and dram.size.capacity_blocks) == blocks


def test_sizes_are_searched_without_replays():
    trials = trials_of(LONG_TAIL)
    sized(trials, {"hbm": 1, "dram": 3, "ssd": 5}, target_hit_ratio=0.65)
    assert len(trials.done) <= 1 + 5  # the default; three knees, fp8 and the target


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target_hit_ratio": 37}, "For 37%, write 0.37"),
        ({"target_hit_ratio": 0}, "above 0"),
        ({"target_hit_ratio": math.nan}, "--target-hit-ratio is nan"),
        ({"gpu_price": -1}, "--gpu-price is -1"),
        ({"gpu_price": math.inf}, "--gpu-price is inf"),
        ({"gpu_price": 2, "ssd_price": math.nan}, "--ssd-price is nan"),
        ({"dram_price": 1}, "Add --gpu-price"),
    ],
)
def test_a_bad_option_gets_one_clear_error(options, message):
    with pytest.raises(InputError, match=message):
        SizingOptions(**options).goals(0.01)


def test_options_become_goals():
    options = SizingOptions(target_hit_ratio=0.4, gpu_price=2.5, dram_price=1, ssd_price=0)
    prices = {"dram_price_per_gib_month": 1, "ssd_price_per_gib_month": 0}
    goals = SizingGoals(target_hit_ratio=0.4, min_gain=0.05, gpu_price_per_hour=2.5, **prices)
    assert options.goals(0.05) == goals


def test_a_replica_saves_no_more_than_the_day_that_it_has():
    """With no cache the loop takes 12 x 0.1245 s, thrice the trace's length. A cache halves it."""
    savings = sized(trials_of(LOOP, times_s=[0] * 11 + [0.5]), {"hbm": 6}).savings
    assert savings.gpu_hours_per_day_vs_no_cache == pytest.approx(12)
