"""What `recommend`, `simulate` and `analyze` say of hybrid models."""

import json

import pytest

from kvtune.models.catalog import load_model
from kvtune.models.replica import Replica
from tests.support.advice import COST
from tests.support.serving import deployment
from tests.support.shared_data import GOLDEN

AGENT = GOLDEN / "generated_agent.jsonl.gz"
QWEN = "--model qwen3-next-80b-a3b --tp 2 --gpu h200"


def codes(document):
    return [warning["code"] for warning in document["warnings"]]


def written(path, prompts, block_tokens=64):
    rows = (
        {
            "timestamp": 1000 * second,
            "input_length": block_tokens * len(ids),
            "output_length": 1,
            "hash_ids": ids,
        }
        for second, ids in enumerate(prompts)
    )
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_a_shared_prefix_under_a_block_gets_no_hits_and_the_report_says_why(kvtune):
    trace = GOLDEN / "prefix-under-a-block.jsonl.gz"
    done = kvtune("recommend", trace, QWEN, "--min-hit-ratio 0.5 --json")
    assert done.code == 1
    assert done.document["recommended"]["token_hit_ratio"] == 0
    assert "holds 576 tokens" in done.err
    assert "at most 480" in done.err

    # Each prompt has 520 tokens, so with this unit it leaves a state at 384, in the shared part.
    assert "--match-unit 192" in done.err
    (tuned,) = kvtune("simulate", trace, QWEN, "--match-unit 192 --json").document["results"]
    assert tuned["hit_tokens"] == 63 * 384


@pytest.mark.parametrize(
    ("gpu", "token_bytes"), [("b200", 81_920 + 0.8 * 425_984), ("h100", 507_904)]
)
def test_sglangs_dram_holds_its_window_pool_too(kvtune, gpu, token_bytes):
    """Of Gemma's 62 layers, at 8,192 bytes each, 52 have windows. Hopper gets no pool for them."""
    options = f"--model gemma-3-27b --gpu {gpu} --hbm 8GiB --dram 100GB --engine sglang --json"
    advice = kvtune("recommend", GOLDEN / "window-host-pool.jsonl.gz", options).document
    dram = advice["default"]["tiers"][1]
    tokens = dram["capacity_blocks"] * advice["trace"]["block_tokens"]
    assert tokens == pytest.approx(100e9 / token_bytes, rel=0.003)
    assert dram["capacity_bytes"] == pytest.approx(100e9, rel=0.003)


def test_a_retention_interval_is_recommended_where_prompts_fork_deep(kvtune, tmp_path):
    """Each document is asked about twice, so its junction comes too late."""
    prompts = [
        [1000 * document + page + (page >= 200) * 500 * question for page in range(220)]
        for document in range(60)
        for question in (0, 1)
    ]
    trace, plan = written(tmp_path / "t.jsonl", prompts), tmp_path / "plan.json"
    done = kvtune("recommend", trace, "--block-size 64 --model gpt-oss-120b --tp 2 --json")
    advice = done.document
    assert advice["default"]["token_hit_ratio"] == 0
    assert advice["recommended"]["token_hit_ratio"] == pytest.approx(6 * 2048 / (2 * 220 * 64))
    assert advice["engine_args"][-2:] == ["--prefix-cache-retention-interval", "2048"]

    plan.write_text(done.out)
    (planned,) = kvtune("simulate", trace, "--json --plan", plan).document["results"]
    assert planned["token_hit_ratio"] == advice["recommended"]["token_hit_ratio"]
    assert planned["ttft_p99_s"] == advice["recommended"]["ttft_p99_s"]
    undone = kvtune("simulate", trace, "--json --retention-interval 0 --plan", plan).document
    assert undone["results"][0]["token_hit_ratio"] == 0


def test_sglangs_window_pool_is_shrunk_where_it_is_wasted(kvtune, tmp_path):
    """At 0.8, 30 prompts of 100 pages need 5,400 pages' worth. Their windows take only 90."""
    prompts = [[1000 * user + page for page in range(100)] for _ in range(6) for user in range(30)]
    size_bytes = 4000 * 64 * 36_864
    options = f"--block-size 64 --model gpt-oss-120b --tp 2 --hbm {size_bytes}B --engine sglang"
    done = kvtune("recommend", written(tmp_path / "t.jsonl", prompts), options, "--json")
    args = done.document["engine_args"]
    assert done.document["default"]["token_hit_ratio"] < 0.05
    assert done.document["recommended"]["token_hit_ratio"] > 0.8
    assert float(args[args.index("--swa-full-tokens-ratio") + 1]) < 0.33
    assert args[args.index("--page-size") + 1] == "64"


def test_lmcache_turns_the_hybrid_manager_off(kvtune):
    options = "--model gemma-3-27b --tp 2 --dram 200GiB --json --engine"
    own, lmcache = (kvtune("simulate", AGENT, options, e).document for e in ("vllm", "lmcache"))
    assert lmcache["results"][0]["token_hit_ratio"] < own["results"][0]["token_hit_ratio"] - 0.1
    assert "hybrid_manager_off" in codes(lmcache)
    assert "hybrid_manager_off" not in codes(own)

    refused = kvtune("simulate", AGENT, QWEN, "--dram 200GiB --engine lmcache")
    assert refused.code == 2
    assert "can't start without it. Use --engine vllm" in refused.err


@pytest.mark.parametrize(
    ("model", "pages"),
    [("--model llama-3.1-8b", 2999 * 64 // 512), (QWEN, 3000 * 9)],  # of 64 tokens
)
def test_the_pool_that_vllm_reports_replaces_the_estimate(kvtune, model, pages):
    report = kvtune("simulate", AGENT, model, "--num-gpu-blocks 3000 --json").document
    assert report["settings"]["hbm_pages"] == pages
    assert "hbm_estimated" not in codes(report)


def test_analyze_pays_for_resume_points(kvtune, tmp_path):
    """Ten prompts of a block and a token. Each takes a slot and three states, of 14,155,776 B."""
    prompts = [[100 * user + page for page in range(10)] for _ in range(3) for user in range(10)]
    trace = written(tmp_path / "t.jsonl", prompts)
    options = "--block-size 64 --model qwen3-next-80b-a3b --tp 2 --json"
    report = kvtune("analyze", trace, options).document
    assert report["unlimited"]["hit_tokens"] == 20 * 576
    slots = report["capacity_needed"][-1]["for_hits"]["capacity_bytes"] / 14_155_776
    assert 40 <= slots <= 44


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ("--model llama-3.1-8b --retention-interval 512", "only with a --model that has windowed"),
        ("--model qwen3-next-80b-a3b --retention-interval 1000", "multiple of the 576"),
        ("--model qwen3-next-80b-a3b --retention-interval often", "retention_interval can't be"),
        ("--model qwen3-next-80b-a3b --match-unit 128", "Choose from: 64, 192, 576"),
        ("--model qwen3-next-80b-a3b --no-hybrid-manager", "can't start"),
        ("--model gpt-oss-120b --match-unit 64", "Leave it out"),
        ("--model gpt-oss-120b --swa-ratio 0.5", "a setting of sglang-lru"),
        ("--model llama-4-scout --retention-interval 512", "refuses a retention interval"),
    ],
)
def test_a_setting_that_the_engine_would_refuse_is_an_error(kvtune, options, remedy):
    done = kvtune("replay", AGENT, "--policy vllm-lru --capacity 20GiB", options)
    assert done.code == 2
    assert remedy in done.err


def test_a_cache_smaller_than_a_resume_point_gets_no_hits(kvtune):
    """A block of 576 tokens takes 13.5 MiB, and its three states 40.5 MiB."""
    options = "--model qwen3-next-80b-a3b --policy lru,belady,vllm-lru --capacity 40MiB --json"
    results = kvtune("replay", AGENT, options).document["results"]
    assert [result["hit_tokens"] for result in results] == [0, 0, 0]


def test_a_traces_odd_blocks_stay_out_of_the_flags(kvtune, tmp_path):
    trace = written(tmp_path / "t.jsonl", [list(range(20 + turn)) for turn in range(9)], 100)
    advice = kvtune("recommend", trace, "--block-size 100", QWEN, "--json").document
    assert advice["settings"]["page_tokens"] == 64
    assert "100" not in advice["engine_args"]


def test_sglangs_state_pool_limits_the_requests_that_run(kvtune):
    """A state takes 77,266,944 B, and a request four of them. 20 GiB at 0.05 make room for 13."""
    options = f"{QWEN} --engine sglang --hbm 20GiB --concurrency 50 --json --mamba-ratio"
    (result,) = kvtune("simulate", AGENT, options, "0.05").document["results"]
    assert result["peak_running_requests"] == 3
    assert "no request fits" in kvtune("simulate", AGENT, options, "0.01").err


def test_pinned_memory_is_a_share_of_the_pool(kvtune):
    report = kvtune("simulate", AGENT, QWEN, "--hbm 4GiB --json").document
    pool_tokens = report["settings"]["hbm_pages"] * report["settings"]["page_tokens"]
    assert pool_tokens == pytest.approx(4 * 2**30 / 24_576, rel=0.01)
    assert (
        0 < max(level["pinned_tokens"] for level in report["results"][0]["timeline"]) <= pool_tokens
    )


@pytest.fixture
def turns_that_cross_a_block(tmp_path):
    """A prompt of 10 pages, whose answer fills the second block of 9. Then one that extends it."""
    rows = [
        {"timestamp": 0, "input_length": 641, "output_length": 600, "hash_ids": [*range(10), 99]},
        {"timestamp": 60_000, "input_length": 1280, "output_length": 1, "hash_ids": [*range(20)]},
    ]
    (path := tmp_path / "t.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_a_point_inside_a_block_outlasts_the_answer(kvtune, turns_that_cross_a_block):
    options = f"{QWEN} --block-size 64 --match-unit 64 --json"
    (result,) = kvtune("simulate", turns_that_cross_a_block, options).document["results"]
    assert result["hit_tokens"] == 640


@pytest.mark.parametrize(
    ("given", "change"),
    [
        ("", "--match-unit 64"),
        ("--retention-interval 576", "--match-unit 64 --retention-interval 0"),
        ("--retention-interval None", "--match-unit 64 --retention-interval 0"),
    ],
)
def test_explain_offers_a_match_unit_for_rounding(kvtune, tmp_path, given, change):
    """Each prompt of 17 pages is sent twice. A block has 9 pages, and the last token must run."""
    prompts = [[100 * user + page for page in range(17)] for _ in range(2) for user in range(10)]
    path = written(tmp_path / "t.jsonl", prompts)
    options = f"{QWEN} --block-size 64 --hbm 8GiB --json {given}"
    report = kvtune("explain", path, options).document
    (remedy,) = report["remedies"]
    assert report["hit_tokens"] == 10 * 576
    assert remedy["change"] == change
    assert remedy["token_hit_ratio"] == pytest.approx(16 / 34)
    assert kvtune("explain", path, options, change).document["hit_tokens"] == 10 * 16 * 64


@pytest.mark.parametrize(
    ("tuned", "in_fp8"),
    [
        ("match_unit=64", "match_unit=64"),
        ("match_unit=192", "match_unit=64"),
        ("retention_interval=2304", "retention_interval=2176"),
        ("retention_interval=None", "retention_interval=None"),
    ],
)
def test_fp8_keeps_the_nearest_settings_that_suit_its_block(tuned, in_fp8):
    """The block grows from 576 tokens to 1,088, which is 17 pages."""
    cost = COST.resharded(Replica(load_model("qwen3-next-80b-a3b"), COST.replica.gpu, tp=2))
    fleet = deployment((f"vllm-lru:{tuned}", 1000), page_tokens=64, cost=cost)
    assert fleet.in_fp8().plan.tiers[0].policy.text == f"vllm-lru:{in_fp8}"
