"""The commands of docs/getting-a-trace.md, on files that the producers' own code wrote.

`producers/` holds what came of invented requests. LiteLLM 1.114.2 ran the page's callback and its
OpenTelemetry exporter against a mock server: a chat, the same streamed, the same with a salt, and
the same twice through Anthropic's API with unlike billing headers. LMCache 0.5.7.post1's log writer
was given a lookup of two chunks twice, and one of three chunks after eight hours.
The files of vLLM and SGLang are invented here, and written by those servers in tests/servers.
"""

import gzip
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from kvtune.traces.load import load_trace
from kvtune.traces.prefixes import prefixes_of
from tests.support.recordings import finished, header
from tests.traces.formats.text.samples import save_tokenizer
from tests.traces.samples import warnings

PRODUCERS = Path(__file__).with_name("producers")
PAGE = Path(__file__).parents[2] / "docs/getting-a-trace.md"


@pytest.fixture
def run_recipe(kvtune, tmp_path, monkeypatch):
    def run(title):
        monkeypatch.chdir(tmp_path)
        section = PAGE.read_text().partition(f"\n## {title}\n")[2]
        words = shlex.split(re.search(r"^kvtune (ingest .*)", section, re.MULTILINE)[1])
        expanded = [name for word in words for name in list(Path().glob(word)) or [word]]
        assert kvtune(*expanded).code == 0
        return load_trace([tmp_path / "trace.parquet"])

    return run


def test_vllm(run_recipe, tmp_path):
    rows = [header(), finished(0, "ab"), finished(1, "ac")]
    (tmp_path / "kvtune-recording").mkdir()
    (tmp_path / "kvtune-recording/0.jsonl").write_text("".join(json.dumps(r) + "\n" for r in rows))
    assert prefixes_of(run_recipe("vLLM")).blocks.tolist() == [0, 1]


def test_sglang(run_recipe, tmp_path):
    (tmp_path / "sglang-logs").mkdir()
    log = Path(__file__).parent / "formats/text/logs/sglang-salts.log"
    shutil.copy(log, tmp_path / "sglang-logs")
    assert run_recipe("SGLang").input_tokens.tolist() == [64] * 4


def test_litellm(run_recipe, tmp_path):
    log = gzip.decompress((PRODUCERS / "litellm.jsonl.gz").read_bytes())
    (tmp_path / "litellm.jsonl").write_bytes(log)
    (tmp_path / "Qwen").mkdir()
    save_tokenizer(tmp_path / "Qwen/Qwen3-32B")  # a folder goes before an id of that name
    trace = run_recipe("LiteLLM")
    assert (prefixes_of(trace).blocks == trace.blocks).tolist() == [False, True, False, True, True]
    assert trace.output_tokens.tolist() == [3] * 5


def test_litellms_spans_lose_anthropics_system_blocks():
    trace = load_trace([PRODUCERS / "litellm-spans.jsonl.gz"])
    assert len(trace) == 5
    assert "2 in all" in warnings(trace)["blank_instructions"]


def test_lmcache(run_recipe, tmp_path):
    shutil.copytree(PRODUCERS / "lookups", tmp_path / "lookups")
    trace = run_recipe("LMCache")
    assert (trace.arrival_s.tolist(), prefixes_of(trace).blocks.tolist()) == ([0, 30_000], [0, 2])


def test_dynamo(run_recipe, tmp_path, shared):
    written = shared / "traces/formats/dynamo_request_trace.jsonl.gz"
    shutil.copy(written, tmp_path / "request-trace.000000.jsonl.gz")
    assert len(run_recipe("Dynamo")) == 17
