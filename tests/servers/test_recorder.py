"""A real vLLM records its requests, and a replay of the recording gives the hits that it served."""

import csv
import json
import random
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from functools import cache

import pytest

from kvtune.traces.load import load_trace
from tests.support.servers import VOCABULARY, call, vllm_server
from tests.traces.samples import prompts, warnings

FLAGS = [
    *("--scheduler-cls", "kvtune.engines.vllm_plugin.Recorder"),
    *("--served-model-name", "stub", "--max-model-len", "16384"),
    "--enable-prompt-tokens-details",
]
KEY = "a key for the tests only"
END_OF_TEXT = 2
MIB = 2**20
DENSE = "llama-3.1-8b"
# The pool, vLLM's block, and the typical length of a turn.
SIZES = {
    DENSE: (2100 * MIB, 64, 400),
    "gpt-oss-120b": (1200 * MIB, 64, 600),
    "qwen3-next-80b-a3b": (1200 * MIB, 576, 800),
}


@contextmanager
def recording_server(folder, preset, *flags):
    variables = {
        "KVTUNE_RECORD_DIR": str(folder / "recording"),
        "KVTUNE_RECORD_KEY": KEY,
        "VLLM_WORKER_SHUTDOWN_TIMEOUT_SECONDS": "20",  # or vLLM kills its engine at once
    }
    with vllm_server(folder, preset, SIZES[preset][0], [*FLAGS, *flags], variables) as url:
        yield url


def complete(url, prompt, answer, **more):
    """Return the hit that the client is told of."""
    max_tokens = len(answer) + 100 * (answer[-1] == END_OF_TEXT)
    body = {"prompt": prompt, "max_tokens": max_tokens, "vllm_xargs": {"answer": answer}} | more
    usage = json.loads(call(f"{url}/v1/completions", body))["usage"]
    return (usage["prompt_tokens_details"] or {}).get("cached_tokens", 0)


def tokens(rng, count):
    return rng.choices(range(16, VOCABULARY), k=count)


def chats(preset, requests=160):
    """Prompts and answers, of which many end at a block's edge. Most answers come back."""
    rng, (_, block_tokens, turn_tokens) = random.Random(0), SIZES[preset]
    systems = [tokens(rng, turn_tokens * size) for size in (1, 2, 3)]
    histories = [rng.choice(systems) for _ in range(8)]
    for _ in range(requests):
        chat = min(rng.randrange(8), rng.randrange(8))
        if len(histories[chat]) > 10 * turn_tokens:
            histories[chat] = rng.choice(systems)
        prompt = histories[chat] + tokens(rng, rng.randint(1, 2 * turn_tokens))
        if rng.random() < 0.2:
            prompt += tokens(rng, -len(prompt) % block_tokens)
        answer = tokens(rng, rng.randint(1, 150))
        if rng.random() < 0.3:
            answer += tokens(rng, (rng.randrange(2) - len(prompt) - len(answer)) % 64)
        if rng.random() < 0.3:
            answer[-1] = END_OF_TEXT
        histories[chat] = prompt + answer if rng.random() < 0.8 else prompt
        yield prompt, answer


@pytest.fixture(scope="module")
def recorded_chats(tmp_path_factory):
    @cache
    def recorded_chats(preset):
        folder = tmp_path_factory.mktemp(preset)
        with recording_server(folder, preset) as url:
            served = [complete(url, *turn) for turn in chats(preset)]
        return folder / "recording", served

    return recorded_chats


@pytest.mark.parametrize("preset", SIZES)
def test_a_replay_gives_the_servers_hits_on_every_request(recorded_chats, kvtune, tmp_path, preset):
    recording, served = recorded_chats(preset)
    trace = load_trace([recording])
    assert (trace.served_hit_tokens.tolist(), warnings(trace)) == (served, {})
    (server,) = trace.origin.settings["recorded_servers"]
    assert 0.98 * SIZES[preset][0] < server["hbm_bytes"] <= SIZES[preset][0]

    def replayed_hits(capacity):
        hybrid = "" if preset == DENSE else "--async-scheduling"
        options = f"--model {preset} --policy vllm-lru --capacity {capacity} {hybrid}"
        done = kvtune("replay", recording, options, "--per-request", table := tmp_path / "hits.csv")
        assert done.code == 0, done.err
        return [int(row["hit_tokens"]) for row in csv.DictReader(table.read_text().splitlines())]

    pool = f"{server['gpu_blocks'] - 1}blocks" if preset == DENSE else f"{server['hbm_bytes']}B"
    assert replayed_hits(pool) == served
    assert 0 < sum(served) < 0.95 * sum(replayed_hits("100GiB")), "nothing was evicted"


def abort_while_decoding(url, prompt):
    body = {"prompt": prompt, "max_tokens": 15_000, "stream": True}
    request = urllib.request.Request(
        f"{url}/v1/completions", json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as stream:
        stream.readline()


def reset_cache(url, recording, external):
    """vLLM declines while any block is in use."""
    mark = f'"all_tiers":{json.dumps(external)}'
    for _ in range(50):
        call(f"{url}/reset_prefix_cache?reset_external={external}", {})
        time.sleep(1)
        if any(mark in path.read_text() for path in recording.iterdir()):
            return
    pytest.fail("no reset was recorded")


def test_unusual_requests_and_a_second_replica(recorded_chats, tmp_path):
    recording, prompt = tmp_path / "recording", next(chats(DENSE))[0][:330]
    with recording_server(tmp_path, DENSE, "--kv-offloading-size", "4") as url:
        complete(url, prompt, [20])
        complete(url, prompt, [20], n=2)
        complete(url, prompt, [20], cache_salt="a-secret-salt")
        with pytest.raises(urllib.error.HTTPError, match="400"):
            complete(url, prompt * 60, [20])
        reset_cache(url, recording, external=False)
        complete(url, prompt, [20])
        reset_cache(url, recording, external=True)
        abort_while_decoding(url, prompt)

    trace = load_trace([recording])
    assert trace.served_hit_tokens.tolist() == [0, 320, 320, 0, 320, 0]
    assert [blocks[0] for blocks in prompts(trace)] == [0, 0, 0, 5, 0, 10]
    assert [trace.stop_reason.names[code] for code in trace.stop_reason.codes[-2:]] == [
        "length",
        "abort",
    ]
    assert list(warnings(trace)) == ["hbm_resets", "cache_resets"]
    (server,) = trace.origin.settings["recorded_servers"]
    assert (server["dram_bytes"], server["dram_policy"]) == (4096 * MIB, "lru")
    (text,) = (path.read_text() for path in recording.iterdir())
    assert text.count('"local_hit_tokens":0,"external_hit_tokens":320') == 1
    assert "secret" not in text
    assert KEY not in text + (tmp_path / "vllm.log").read_text()

    # Each replica served this prompt first, and the other server may have started later.
    other, _ = recorded_chats(DENSE)
    first_rows = [next(each.iterdir()).read_text().splitlines()[:2] for each in (recording, other)]
    (tmp_path / "both.jsonl").write_text("\n".join(first_rows[0] + first_rows[1]))
    both = load_trace([tmp_path / "both.jsonl"])
    assert [blocks[:5] for blocks in prompts(both)] == [[0, 1, 2, 3, 4]] * 2
