import json
from contextlib import ExitStack

import pytest

from kvtune.traces.store import write_store
from tests.support.mock_openai import serving
from tests.support.traces import trace_of


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


@pytest.fixture
def mock():
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(serving(**settings))


@pytest.fixture(scope="session")
def rounds(tmp_path_factory):
    """Five rounds over 12 documents of 10 blocks. Each prompt has 20 more tokens of its own.

    LRU hits all of the later rounds in 121 pages or more, and nothing in fewer than 112.
    """
    prompts = [[100 * (n % 12) + block for block in range(10)] for n in range(60)]
    times_s = [n / 50 for n in range(60)]
    path = tmp_path_factory.mktemp("live") / "rounds.parquet"
    sizes = {"block_tokens": 64, "extra_tokens": 20, "output_tokens": 4}
    write_store(trace_of(prompts, times_s=times_s, **sizes), path)
    return path


@pytest.fixture
def plan(kvtune, rounds, tmp_path):
    def write(pages, policy="vllm-lru", **settings):
        options = f"--model llama-3.1-8b --hbm {pages}blocks --ignore-load --json"
        document = kvtune("recommend", rounds, options).document
        document["tiers"][0]["policy"] = policy
        document["settings"] |= settings
        (tmp_path / "plan.json").write_text(json.dumps(document))
        return f"--plan {tmp_path / 'plan.json'}"

    return write


@pytest.fixture
def validate(kvtune, rounds):
    def run(server, *options, pace="--one-at-a-time"):
        return kvtune("validate", rounds, "--url", server.url, pace, *options)

    return run
