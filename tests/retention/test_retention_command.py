import os
import subprocess
import sys

import pytest

from kvtune.retention.request import Budget
from tests.support.tiny_model import save_tiny_model

QUICK = "--tokens 64 --device cpu --json"


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return f"--model {save_tiny_model(tmp_path_factory.mktemp('tiny'))}"


@pytest.mark.parametrize("text", ["0.25", "25%", "16", "16tokens"])
def test_budgets(text):
    assert Budget.parse(text).tokens_of(64) == 16


def test_the_smallest_cache_within_the_limit_is_carried_to_the_target(kvtune, tiny):
    done = kvtune("retention --method full,window,fp8 --budget 0.25,1", tiny, QUICK)
    results = done.document["results"]
    rows = [(r["method"], r["budget"], r["size_ratio"]) for r in results]
    assert rows == [("full", 1, 1), ("window", 0.25, 0.25), ("window", 1, 1), ("fp8", 1, 0.5)]
    loose = kvtune("retention --method window,fp8 --budget 0.25 --max-quality-loss 1", tiny, QUICK)
    choice = loose.document["choice"]
    assert (loose.code, choice["method"], choice["shares_prefixes"]) == (0, "window", False)
    assert choice["request_bytes"] == 8192 * 131_072 // 4
    assert choice["concurrent_requests"] // 4 == choice["full_concurrent_requests"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--method h20", "h2o"),
        ("--method int8+fp8", "one of each"),
        ("--budget 1.5", "256tokens"),
        ("--budget 65", "fewer than the budget"),
        ("--budget 0.01", "Raise --budget"),
        ("--max-quality-loss 5", "share"),
        ("--text missing.txt", "missing.txt"),
        ("--model ./missing", "save_pretrained"),
    ],
)
def test_bad_input(kvtune, tiny, options, words):
    done = kvtune("retention", tiny, options, QUICK)
    assert (done.code, words in done.err) == (2, True)


@pytest.mark.parametrize(("kind", "words"), [("mistral", "sliding window"), ("gemma", "gemma")])
def test_an_unsupported_model_is_refused_by_name(kvtune, tmp_path, kind, words):
    done = kvtune("retention --model", save_tiny_model(tmp_path, kind), QUICK)
    assert (done.code, words in done.err) == (2, True)


def test_a_model_that_cannot_be_downloaded():
    argv = [sys.executable, "-m", "kvtune", "retention", "--model", "example/absent"]
    done = subprocess.run(argv, env=os.environ | {"HF_HUB_OFFLINE": "1"}, capture_output=True)
    assert (done.returncode, b"can't be downloaded" in done.stderr) == (3, True)


def test_saved_text_reads_like_clean_text(kvtune, tiny, tmp_path):
    text, perplexities = "One line,\nand then a second one that is longer.\n", set()
    for saved in (text.encode(), text.replace("\n", "\r\n").encode("utf-16")):
        (tmp_path / "text").write_bytes(saved)
        done = kvtune("retention --method full --text", tmp_path / "text", tiny, QUICK)
        perplexities.add(done.document["full"]["perplexity"])
    assert len(perplexities) == 1


def test_the_real_model_needs_its_first_tokens_and_loses_evicted_facts(kvtune):
    options = "--tokens 320 --budget 0.3 --recall-prompts 1 --chunk-tokens 64"
    done = kvtune("retention --method window,sinks --max-quality-loss 0.05 --json", options)
    if done.code == 3 and not os.environ.get("CI"):
        pytest.skip(done.err)
    full, (window, sinks) = done.document["full"], done.document["results"]
    assert sinks["kl_divergence_nats"] < window["kl_divergence_nats"] / 2
    assert sinks["perplexity"] < window["perplexity"]
    assert sum(depth["recalled"] for depth in full["recall"]) >= 9
    assert [depth["recalled"] for depth in sinks["recall"]] == [0, 0, 0, 0, 2]
    assert (done.code, done.document["choice"]) == (1, None)
