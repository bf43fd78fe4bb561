"""`--slo` in `simulate` and `recommend`, and costs that include memory."""

import math

import numpy as np
import pytest

from kvtune.advice.latency import goal_result
from kvtune.records.latency import Goal
from tests.support.advice import cycle

SERVER = "--model llama-3.1-8b --utilization 0.5 --front-end-time 0s --hbm 90blocks"


@pytest.mark.parametrize(
    ("goal", "refused", "value_s"),
    [
        ("ttft-p50=2s", 0, 2),
        ("ttft-p75=2s", 0, 3),
        ("ttft-p75.1=2s", 0, 4),
        ("ttft-mean=2s", 0, 2.5),
        ("ttft-p50=2s", 1, 3),
        ("ttft-p90=2s", 1, None),
        ("ttft-mean=2s", 1, None),
    ],
)
def test_a_refused_request_is_never_answered(goal, refused, value_s):
    result = goal_result(Goal.parse(goal), np.array([4.0, 1.0, 3.0, 2.0]), refused)
    assert (result.value_s, result.met) == (value_s, (value_s or math.inf) <= 2)


@pytest.mark.parametrize("command", ["simulate", "recommend"])
@pytest.mark.parametrize(("limit", "code"), [("250ms", 1), ("300ms", 0)])
def test_a_goal_is_a_gate(kvtune, stored, command, limit, code):
    """Every prompt is new, finds the replica idle and takes 0.27 s."""
    arguments = (command, stored(cycle(30, 1.0, requests=30)), SERVER, f"--slo ttft-p99={limit}")
    done = kvtune(*arguments, "--json")
    assert done.code == code
    assert [(g["name"], g["passed"]) for g in done.document["gates"]] == [("ttft-p99", not code)]
    if code:
        text = " ".join(kvtune(*arguments).out.split())
        assert "keeps up" not in text.lower()
        assert "250 ms" in text


def test_a_missed_target_is_not_keeping_up(kvtune, stored):
    done = kvtune("simulate", stored(cycle(30, 1.0, requests=30)), SERVER, "--ttft-target 250ms")
    assert "misses the target of 250 ms" in " ".join(done.out.split())
    assert "keeps up" not in done.out


def test_only_what_helps_is_a_remedy(kvtune, stored):
    """Nothing recurs, so only further replicas shorten the queue."""
    report = kvtune("simulate", stored(cycle(300, 0.2)), SERVER, "--json").document
    assert [remedy["remedy"] for remedy in report["remedies"]] == ["replicas"]
    assert report["unhelpful_changes"]


def test_a_month_costs_gpus_memory_and_disks(kvtune, stored):
    fleet = "--replicas 3 --prefill-replicas 2 --dram 10GiB --ssd 100GiB --engine any --shared 1TiB"
    prices = "--gpu-price 2 --dram-price 1 --ssd-price 0.1 --shared-price 0.5 --json"
    (result,) = kvtune("simulate", stored(cycle(9, 1.0, 9)), SERVER, fleet, prices).document[
        "results"
    ]
    assert result["cost_per_month"] == pytest.approx(3 * 2 * 730 + 2 * (10 + 10) + 512)
