"""The plug-ins inside vLLM's real engine core, started with the flags that kvtune prints."""

import json
from dataclasses import replace

import numpy as np
import pytest

from kvtune.sim.fleet import run_fleet
from kvtune.traces.synth.generate import generate
from tests.support.served_plans import compare, deployed
from tests.support.servers import run_in_vllm

POINT = 0.01
DENSE, WINDOWED, RECURRENT = "llama-3.1-8b", "gpt-oss-120b", "qwen3-next-80b-a3b"


def chat(requests_per_s):
    """In vLLM's own blocks, as a recording is. Answers are scaled down to save vLLM's time."""
    trace = generate("chat", requests=1500, block_tokens=64, requests_per_s=requests_per_s)
    return replace(trace, output_tokens=trace.output_tokens // 20 + 1)


@pytest.mark.parametrize(
    ("preset", "tp", "sizes", "plugins", "requests_per_s"),
    [
        (DENSE, 1, {"hbm": "8GiB", "dram": "32GiB"}, [], 20),
        (DENSE, 1, {"hbm": "8GiB", "dram": "32GiB"}, ["dram"], 20),
        (DENSE, 1, {"hbm": "8GiB", "dram": "32GiB"}, ["hbm", "dram"], 2),
        (DENSE, 1, {"hbm": "24GiB"}, ["hbm"], 20),
        (WINDOWED, 2, {"hbm": "8GiB"}, ["hbm"], 6),
        (RECURRENT, 4, {"hbm": "4GiB", "dram": "16GiB"}, ["dram"], 6),
    ],
)
def test_the_served_hit_ratio_is_the_predicted_one(
    tmp_path, preset, tp, sizes, plugins, requests_per_s
):
    found = compare(tmp_path, chat(requests_per_s), preset, sizes, plugins, tp)
    assert found.served_ratio == pytest.approx(found.predicted_ratio, abs=POINT)


@pytest.mark.parametrize(
    ("sizes", "knobs"),
    [
        ({"hbm": "6GiB"}, {"match_unit": 64}),
        ({"hbm": "4GiB", "dram": "16GiB"}, {"match_unit": 64}),
        ({"hbm": "6GiB"}, {"retention_interval": 1152}),
    ],
)
def test_tuned_resume_points_hit_as_predicted_with_long_answers(tmp_path, sizes, knobs):
    trace = generate("chat", requests=300, block_tokens=64, requests_per_s=6)
    found = compare(tmp_path, trace, RECURRENT, sizes, tp=2, knobs=knobs)
    assert found.served_ratio == pytest.approx(found.predicted_ratio, abs=POINT)


@pytest.mark.parametrize("sizes", [{"hbm": "24GiB"}, {"hbm": "8GiB", "dram": "32GiB"}])
def test_hints_gain_what_is_predicted(tmp_path, sizes):
    trace, plugins = chat(6), list(sizes)[-1:]
    found = compare(tmp_path, trace, DENSE, sizes, plugins, hints=True)
    unhinted = run_fleet(trace, deployed(trace, DENSE, sizes, plugins).deployment)
    unhinted_ratio = unhinted.requests.hit_tokens.sum() / trace.input_tokens.sum()
    assert found.served_ratio == pytest.approx(found.predicted_ratio, abs=POINT)
    assert found.served_ratio > unhinted_ratio + 2 * POINT


def test_it_hardly_matters_that_a_loading_request_takes_no_seat_and_is_never_preempted(tmp_path):
    """kvtune gives it a seat and may preempt it. Here seats are few, and the link is slow."""
    sizes, seats = {"hbm": "6GiB", "dram": "64GiB"}, {"max_num_seqs": 16}
    options = {"flags": ["--max-num-seqs", "16"], "batching": seats, "host_bytes_per_s": 5e9}
    found = compare(tmp_path, chat(8), DENSE, sizes, **options)
    assert found.served_ratio == pytest.approx(found.predicted_ratio, abs=POINT)
    p90s_s = [
        np.percentile(ttft_s, 90) for ttft_s in (found.served["ttft_s"], found.predicted.ttft_s)
    ]
    assert p90s_s[0] == pytest.approx(p90s_s[1], rel=0.15)


@pytest.mark.parametrize(("preset", "hbm"), [(DENSE, "1GiB"), (RECURRENT, "1GiB")])
def test_a_burst_with_preemptions_aborts_and_a_reset_leaks_no_block(tmp_path, preset, hbm):
    sizes = {"hbm": hbm, "dram": "2GiB"}
    deployment, engine, *_ = deployed(chat(1), preset, sizes, ["hbm", "dram"], tp=4)
    launch = engine.launch(deployment.plan)
    printed = run_in_vllm(tmp_path, "burst", [], preset, 2**30, launch.args, launch.environment)
    report = json.loads(printed.splitlines()[-1])
    assert report["preempted"] > 0
    assert report["was_reset"]
    assert report["free"] == [report["blocks"]] * 3
    assert report["chunks"][0] == report["chunks"][1] > 0
    assert (report["in_use"], report["waiting"], report["held_back"]) == (0, [0, 0], [0, 0])
