"""kvtune's plug-in in a real SGLang server, started with the flags that kvtune prints."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from kvtune.live.prompts import Prompts
from tests.support.servers import call
from tests.support.sglang_plans import POOL_PAGES, chat, deployed, predicted_ratio
from tests.support.sglang_server import complete, sglang_server

POINT = 0.01


def send_in_groups(url, prompts, size):
    """A group arrives at once, so it queues. Return when each prompt was sent, and all hits."""
    groups = [prompts[start : start + size] for start in range(0, len(prompts), size)]
    sent = [(time.monotonic(), complete(url, group)) for group in groups]
    sent_s, hit_tokens = np.array(sent).T
    return (sent_s - sent_s[0]).repeat(size), hit_tokens.sum()


@pytest.mark.parametrize(("page_tokens", "ranks", "at_once"), [(64, 1, 50), (16, 2, 1)])
def test_it_serves_the_predicted_hits_and_survives_a_burst(tmp_path, page_tokens, ranks, at_once):
    trace = chat(page_tokens, requests=800)
    prompts = [tokens.tolist() for tokens in map(Prompts(trace).of, range(len(trace)))]
    deployment, engine = deployed(trace, "sglang-forecast")
    launch, pool_tokens = engine.launch(deployment.plan), POOL_PAGES * page_tokens
    flags = [*launch.args, "--enable-cache-report", "--tp-size", ranks]
    flags += ["--chunked-prefill-size", deployment.batching.max_num_batched_tokens]
    variables = launch.environment | {"SGLANG_TEST_RETRACT": "1"}
    with sglang_server(tmp_path, pool_tokens, flags, variables) as url:
        sent_s, hit_tokens = send_in_groups(url, prompts, at_once)
        with ThreadPoolExecutor(16) as clients:
            list(clients.map(lambda prompt: complete(url, prompt, 20), prompts[:64]))
        # An idle SGLang stops if a page has leaked. A prompt of nearly the pool evicts all else.
        whole_pool = [7] * (pool_tokens - 4 * page_tokens)
        assert complete(url, whole_pool) == 0
        call(f"{url}/flush_cache?timeout=60", {})
        again = [complete(url, whole_pool) for _ in range(2)]
    assert again == [0, len(whole_pool) - page_tokens]
    assert "Testing retraction" in (tmp_path / "sglang.log").read_text()

    trace, served = replace(trace, arrival_s=sent_s), hit_tokens / trace.input_tokens.sum()
    assert served == pytest.approx(predicted_ratio(trace, "sglang-forecast"), abs=POINT)
    assert served > predicted_ratio(trace, "sglang-lru") + 2 * POINT
