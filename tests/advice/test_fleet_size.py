"""`size` on loads that can be sized by hand. A new prompt takes 0.27 s and 1 GiB of KV."""

import pytest

import kvtune as api
from tests.support.advice import COLD_S, cycle
from tests.support.html_reports import Report
from tests.support.traces import trace_of

MODEL = "--model llama-3.1-8b --utilization 0.5 --front-end-time 0s"
SMALL = f"{MODEL} --tp 1 --kv-dtype bf16 --hbm 90blocks"
GPU_MONTH = 3 * 730


def words(done):
    return " ".join(done.out.split())


@pytest.fixture
def all_new(stored):
    """Ten new prompts a second keep 2.7 replicas busy."""
    return stored(cycle(300, 0.1))


@pytest.fixture
def recurring(stored):
    """As many, but 60 prompts come round, so 60 GiB of DRAM leave only the first round cold."""
    return stored(cycle(60, 0.1, requests=600, extra_tokens=1))


def test_without_reuse_the_fleet_follows_the_work(kvtune, all_new):
    done = kvtune("size", all_new, SMALL, "--slo ttft-p99=1s --gpu-price 3 --json")
    best, fewer = done.document["best"], done.document["one_fewer"]
    assert (done.code, best["replicas"], best["cost_per_month"]) == (0, 3, 3 * GPU_MONTH)
    assert (best["dram_bytes"], best["ssd_bytes"], best["prefill_replicas"]) == (0, 0, 0)
    # Two replicas take 150 prompts each, and the last arrives after 30 s.
    assert fewer["ttft_p99_s"] == pytest.approx(150 * COLD_S - 30, rel=0.1)
    assert done.document["limit"]["bottleneck"] == "queueing"


@pytest.mark.parametrize(("users", "replicas"), [(0.5, 2), (2, 6)])
def test_the_fleet_follows_the_users(kvtune, stored, users, replicas):
    trace = stored(cycle(600, 0.1, requests=600))
    options = f"{SMALL} --slo ttft-p90=4s --router least-load --users {users} --json"
    assert kvtune("size", trace, options).document["best"]["replicas"] == replicas


@pytest.mark.parametrize(("dram_price", "replicas"), [(1, 1), (1000, 3)])
def test_prices_decide_between_memory_and_gpus(kvtune, recurring, dram_price, replicas):
    options = f"{SMALL} --slo ttft-p50=1s --gpu-price 3 --dram-price {dram_price} --max-ssd 0"
    report = kvtune("size", recurring, options, "--json").document
    best, dram_gib = report["best"], report["best"]["dram_bytes"] / 2**30
    assert best["replicas"] == replicas
    assert (30 < dram_gib <= 72) if replicas == 1 else dram_gib == 0
    assert best["cost_per_month"] == replicas * (GPU_MONTH + dram_gib * dram_price)
    assert sum(item["cost_per_month"] for item in report["order"]) == best["cost_per_month"]


def test_without_prices_gpus_come_before_memory(kvtune, recurring):
    report = kvtune("size", recurring, SMALL, "--slo ttft-p50=1s --json").document
    assert (report["best"]["gpus"], report["best"]["cost_per_month"]) == (1, None)
    assert report["without_memory"]["replicas"] == 3


def test_what_is_given_is_fixed(kvtune, recurring):
    options = "--slo ttft-p50=1s --replicas 4 --dram 20GiB --router random --prefill-replicas 0"
    fleets = kvtune("size", recurring, SMALL, options, "--json").document["candidates"]
    fixed = {(c["replicas"], c["dram_bytes"], c["router"], c["prefill_replicas"]) for c in fleets}
    assert fixed == {(4, 20 * 2**30, "random", 0)}


@pytest.mark.parametrize(("prices", "gpu"), [("h100=2,h200=3", "h100"), ("h100=3,h200=2", "h200")])
def test_of_gpus_that_prefill_alike_the_cheaper_is_picked(kvtune, all_new, prices, gpu):
    done = kvtune("size", all_new, SMALL, f"--slo ttft-p99=1s --gpu-price {prices} --json")
    assert (done.document["best"]["gpu"], done.document["best"]["replicas"]) == (gpu, 3)


def test_a_goal_below_one_gpus_prefill_takes_two(kvtune, stored):
    done = kvtune("size", stored(cycle(30, 1.0, requests=30)), MODEL, "--slo ttft-p99=220ms --json")
    assert (done.document["best"]["tp"], done.document["best"]["replicas"]) == (2, 1)


def test_stalls_by_prefill_call_for_a_split(kvtune, stored):
    """Beside a prompt every 0.4 s, an answer stalls for most of its time on few replicas."""
    trace = stored(cycle(100, 0.4, requests=100, output_tokens=100))
    options = f"{MODEL} --tp 1 --kv-dtype bf16 --slo tpot-p99=9ms --max-replicas 2 --json"
    report = kvtune("size", trace, options).document
    assert (report["best"]["replicas"], report["best"]["prefill_replicas"]) == (2, 1)
    assert "kv_consumer" in " ".join(report["decode_launch"]["args"])
    assert not kvtune("size", trace, options, "--prefill-replicas 0").document["reachable"]


@pytest.mark.parametrize(
    "options", ["--slo ttft-p50=1s", "--slo ttft-p90=20s --users 1.5 --prefill-replicas 2"]
)
def test_the_plan_reproduces_the_pick(kvtune, recurring, tmp_path, options):
    plan = tmp_path / "plan.json"
    done = kvtune("size", recurring, SMALL, options, "--gpu-price 3 --dram-price 1 --json")
    plan.write_text(done.out)
    best = done.document["best"]
    (result,) = kvtune("simulate", recurring, "--json --plan", plan).document["results"]
    for key in ("router", "token_hit_ratio", "ttft_p90_s", "ttft_p99_s", "cost_per_month", "goals"):
        assert result[key] == best[key]


def test_one_replica_fewer_fails_the_gate(kvtune, all_new, tmp_path):
    plan, goal = tmp_path / "plan.json", "--slo ttft-p99=1s"
    plan.write_text(kvtune("size", all_new, SMALL, goal, "--json").out)
    codes = [
        kvtune("simulate", all_new, goal, n, "--plan", plan).code for n in ("", "--replicas 2")
    ]
    assert codes == [0, 1]


def test_a_goal_below_the_prefill_itself_is_out_of_reach(kvtune, all_new):
    done = kvtune("size", all_new, SMALL, "--slo ttft-p99=100ms --json")
    report, (floor,) = done.document, done.document["floors"]
    assert (done.code, report["reachable"], report["best"]) == (1, False, None)
    assert floor["goal"]["value_s"] == pytest.approx(COLD_S, rel=0.02)
    assert floor["over_limit_ratio"] == 1
    # Half of 989 TFLOP/s for the 94 ms that reading the weights leaves, at 14.8 GFLOP a token.
    assert floor["least_new_tokens"] == pytest.approx(3140, rel=0.03)
    assert report["engine_args"] == []
    text = words(kvtune("size", all_new, SMALL, "--slo ttft-p99=100ms"))
    assert text.startswith("No number of replicas keeps p99 TTFT within 100 ms. The floor")


def test_a_limit_on_the_search_is_not_blamed_on_the_prompts(kvtune, all_new):
    done = kvtune("size", all_new, SMALL, "--slo ttft-p99=1s --max-replicas 2")
    assert done.code == 1
    assert words(done).startswith("No searched fleet keeps p99 TTFT within 1 s.")
    assert "behind other requests" in words(done)


def test_refused_requests_miss_the_goal(kvtune, stored):
    trace = stored(trace_of([[1], [2] * 100], block_tokens=512))
    done = kvtune("size", trace, SMALL, "--slo ttft-p90=1h")
    assert done.code == 1
    assert "don't fit in the HBM" in words(done)


@pytest.mark.parametrize(("goal", "is_safe"), [("290ms", False), ("1s", True)])
def test_a_pick_within_the_time_error_is_called_so(kvtune, stored, goal, is_safe):
    done = kvtune("size", stored(cycle(30, 1.0, requests=30)), SMALL, f"--slo ttft-p99={goal}")
    assert ("enough to miss the goal" in words(done)) != is_safe


def test_longer_times_also_lengthen_the_queue(kvtune, stored):
    """A prompt every 0.29 s never waits. At 17% longer it takes 0.32 s, and the queue grows."""
    trace = stored(cycle(300, 0.29, requests=300))
    report = kvtune("size", trace, SMALL, "--slo ttft-p99=1s --json").document
    assert (report["best"]["replicas"], report["safe"]["replicas"]) == (1, 2)
    text = words(kvtune("size", trace, SMALL, "--slo ttft-p99=1s --gpu-price 0"))
    assert "The safe fleet has more GPUs." in text
    text = words(kvtune("size", trace, SMALL, "--slo ttft-p99=1s --replicas 1"))
    assert "No searched fleet like it has that margin." in text


@pytest.mark.parametrize(("goal", "is_overloaded"), [("1s", False), ("2min", True)])
def test_a_pick_that_only_outlasts_the_trace_is_called_so(kvtune, all_new, goal, is_overloaded):
    """One replica clears the 30 s of arrivals in 81 s."""
    report = kvtune("size", all_new, SMALL, f"--slo ttft-p99={goal} --json").document
    assert ("overloaded" in [each["code"] for each in report["warnings"]]) == is_overloaded


def test_an_ssd_is_searched_where_dram_is_ruled_out(kvtune, recurring):
    options = f"{SMALL} --slo ttft-p50=1s --max-dram 0 --ssd-bandwidth 40GB/s --json"
    report = kvtune("size", recurring, options).document
    assert (report["best"]["replicas"], report["best"]["dram_bytes"]) == (1, 0)
    assert report["settings"]["searched"]["tiers"] == ["ssd"]


def test_the_headline_counts_the_gpus_and_memory_of_a_split(kvtune, all_new):
    fleet = "--replicas 4 --prefill-replicas 3 --decode-tp 2 --dram 20GiB --router least-load"
    assert words(kvtune("size", all_new, SMALL, fleet, "--slo ttft-p99=2s")).startswith(
        "Use 4 replicas of 1 x h100 (3 for prefill, 5 GPUs in all) with 20 GiB of DRAM a prefill"
    )


@pytest.mark.parametrize(("tp", "warns"), [("1", False), ("1,2", True)])
def test_one_pool_for_several_kinds_of_replica_is_pointed_out(kvtune, stored, tp, warns):
    options = f"{MODEL} --hbm 90blocks --tp {tp} --slo ttft-p99=1s --json"
    report = kvtune("size", stored(cycle(30, 1.0, requests=30)), options).document
    assert ("one_hbm_size" in [each["code"] for each in report["warnings"]]) == warns


def test_headroom_is_where_the_replica_fills(kvtune, stored):
    """A prompt every 0.35 s leaves room for 28% more."""
    trace = stored(cycle(1000, 0.35, requests=1000))
    headroom = kvtune("size", trace, SMALL, "--slo ttft-p90=6s --json").document["users_headroom"]
    assert headroom == {"users_factor": 1.2, "is_lower_bound": False}


def test_the_answer_is_the_same_on_any_number_of_threads(kvtune, recurring):
    options = f"{SMALL} --slo ttft-p50=1s --gpu-price 3 --dram-price 1 --json"
    one, four = (kvtune("size", recurring, options, f"--jobs {jobs}").out for jobs in (1, 4))
    assert one == four != ""


def test_the_page_has_the_order_and_the_frontier(kvtune, all_new, tmp_path):
    page, gauges = tmp_path / "order.html", tmp_path / "size.prom"
    options = f"{SMALL} --slo ttft-p99=1s --gpu-price 3"
    done = kvtune("size", all_new, options, "--html", page, "--prometheus", gauges)
    assert len(done.out.splitlines()) <= 25
    report = Report(page.read_text(encoding="utf-8"))
    assert report.of("h1")[0].startswith("Use 3 replicas of 1 x h100")
    assert report.series("What latency costs")["The pick"]["x"] == [3 * GPU_MONTH]
    assert "kvtune_size_reachable" in gauges.read_text()


def test_from_python(all_new):
    trace = api.load(all_new)
    plan = trace.size("llama-3.1-8b", "ttft-p99=1s", tp=1, utilization=0.5)
    assert isinstance(plan, api.FleetSize)
    assert plan.best.replicas == 3
    assert trace.simulate(plan=plan).results[0].ttft_p99_s == plan.best.ttft_p99_s


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "--slo"),
        ("--slo fast", "is not a goal"),
        ("--slo ttft-p99=2", "unit"),
        ("--slo ttft-p101=2s", "at most 100"),
        ("--slo ttft-p99=0s", "above zero"),
        ("--slo ttft-p99=9d", "at most a day"),
        ("--slo ttft-p99=1s,ttft-p99=2s", "twice"),
        ("--slo ttft-p99=1s --max-replicas 1000000", "--max-replicas"),
        ("--slo ttft-p99=1s --replicas 9 --max-replicas 8", "--max-replicas"),
        ("--slo ttft-p99=1s --users 0", "--users"),
        ("--slo ttft-p99=1s --users 1e9", "--users"),
        ("--slo ttft-p99=1s --tp 3", "--tp"),
        ("--slo ttft-p99=1s --tp " + ",".join(map(str, range(1, 99))), "above the limit"),
        ("--slo ttft-p99=1s --gpu h200 --gpu-price h100=2", "no price for h200"),
        ("--slo ttft-p99=1s --gpu-price cheap", "is no price"),
        ("--slo ttft-p99=1s --gpu-price nan", "--gpu-price"),
        ("--slo ttft-p99=1s --dram-price 1", "Add --gpu-price"),
        ("--slo ttft-p99=1s --max-dram 9blocks", "not in bytes"),
        ("--slo ttft-p99=1s --dram 1TiB --max-dram 9GiB", "Keep one of them"),
        ("--slo ttft-p99=1s --ssd 0", "--max-ssd 0"),
        ("--slo ttft-p99=1s --gpu h200 --gpu-price 2,h20=3", "unknown GPU 'h20'"),
    ],
)
def test_absurd_questions_are_refused_before_the_trace_is_read(kvtune, options, message):
    done = kvtune("size missing.jsonl --model llama-3.1-8b", options)
    assert done.code == 2
    assert message in " ".join(done.err.split())


def test_the_search_finds_a_split_that_is_cheapest(kvtune, tmp_path):
    """The cheapest fleet in the benchmark's grid is this split. Another router suits it unsplit."""
    kvtune("synth chat --requests 400 --requests-per-s 25 -o", path := tmp_path / "chat.parquet")
    options = "--model qwen3-32b --tp 2 --slo ttft-p95=1s,tpot-p90=25ms --gpu-price h100=2.5,h200=3"
    best = kvtune("size", path, options, "--json").document["best"]
    assert (best["gpu"], best["replicas"], best["prefill_replicas"]) == ("h100", 3, 2)
