import gzip
import json
import math
import re
import subprocess
import sys
from collections import Counter, OrderedDict
from itertools import count, pairwise, takewhile
from pathlib import Path

import numpy as np
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from kvtune.errors import InputError
from kvtune.traces.load import load_trace
from kvtune.traces.synth.conversations import SCRIPTS, Agent
from kvtune.traces.synth.draws import LogNormal, Zipf, seeded_uniforms
from kvtune.traces.synth.generate import generate
from kvtune.traces.synth.output import write_trace
from kvtune.traces.synth.prompts import EMPTY, Prompt, PromptTree

SAMPLES = Path(__file__).resolve().parents[3] / "sample_traces"
DRAM_TOKENS = 64 * 2**30 // 131_072  # Llama-3.1-8B in 64 GiB

each_workload = pytest.mark.parametrize("workload", SCRIPTS)


def block_lists(tree, last_runs):
    def path(run):
        if run < 0:
            return []
        return [*path(tree.parent[run]), *range(tree.first_block[run], tree.first_block[run + 1])]

    return [path(run) for run in last_runs]


def lru_hits(prompts, capacity):
    cache, hits = OrderedDict(), 0
    for blocks in prompts:
        hits += len(list(takewhile(cache.__contains__, blocks)))
        for block in reversed(blocks):
            cache[block] = None
            cache.move_to_end(block)
        while len(cache) > capacity:
            cache.popitem(last=False)
    return hits


def follow_ups(trace):
    """Yield each request of a conversation with the next."""
    for conversation in np.unique(trace.conversation):
        yield from pairwise(np.flatnonzero(trace.conversation == conversation))


@given(
    st.lists(st.tuples(st.integers(0, 99), st.integers(0, 12), st.booleans()), min_size=1),
    st.integers(1, 8),
)
def test_blocks_equal_those_of_spelled_out_tokens(steps, block_tokens):
    prompts, fresh = PromptTree(), count()
    spelled, sent = [(EMPTY, [])], []
    for choice, tokens, is_sent in steps:
        prefix, text = spelled[choice % len(spelled)]
        prompt = prompts.fork(prefix, tokens)
        text = text + [next(fresh) for _ in range(tokens)]
        halfway = prompt.tokens - tokens // 2
        spelled += [(prompt, text), (Prompt(prompt.chain, halfway), text[:halfway])]
        sent += spelled[-2:] if is_sent else []
    sent.append(spelled[-1])

    numbers = {}
    expected = [
        [
            numbers.setdefault(tuple(text[:end]), len(numbers))
            for end in range(block_tokens, len(text) + 1, block_tokens)
        ]
        for _, text in sent
    ]
    chain, tokens = np.array([prompt for prompt, _ in sent]).T
    tree, last_run = prompts.to_blocks(chain, tokens, block_tokens)
    assert block_lists(tree, last_run) == expected
    assert tree.first_block[-1] == len(numbers)
    children = Counter(tree.parent.tolist())
    assert all(children[run] > 1 or run in last_run for run in range(len(tree.parent)))


def test_draws_follow_their_distributions():
    uniforms = seeded_uniforms(0)
    zipf = Zipf(3, 1.0)
    ranks = Counter(zipf.draw(uniforms) for _ in range(22_000))
    assert ranks == pytest.approx({0: 12_000, 1: 6000, 2: 4000}, rel=0.05)

    sizes = LogNormal(100, 0.5, 10_000)
    mean = 100 * math.exp(0.5**2 / 2) + 0.5  # rounding up adds a half
    assert sizes.mean() == pytest.approx(mean, rel=1e-4)
    assert np.mean([sizes.draw(uniforms) for _ in range(20_000)]) == pytest.approx(mean, rel=0.02)
    assert max(LogNormal(100, 2, 150).draw(uniforms) for _ in range(100)) == 150


@each_workload
@pytest.mark.parametrize(("requests", "block_tokens"), [(1, 16), (300, 48), (20, 65_536)])
def test_rows_are_consistent(workload, requests, block_tokens):
    trace = generate(workload, requests=requests, block_tokens=block_tokens)
    assert len(trace) == requests
    assert trace.arrival_s[0] == 0
    assert (np.diff(trace.arrival_s) >= 0).all()
    assert np.array_equal(trace.arrival_s, np.rint(trace.arrival_s * 1000) / 1000)
    lengths = [len(blocks) for blocks in block_lists(trace.tree, trace.last_run)]
    assert lengths == (trace.input_tokens // block_tokens).tolist()
    turns = Counter()
    for conversation, turn in zip(trace.conversation, trace.turn, strict=True):
        assert turn == turns[conversation]
        turns[conversation] += 1
    assert list(turns) == list(range(len(turns)))


def test_origin_records_every_setting():
    origin = generate("rag", requests=5, seed=3, one_off_share=0).origin
    assert origin.synthetic
    assert origin.settings == {
        "workload": "rag",
        "requests": 5,
        "seed": 3,
        "block_tokens": 16,
        "requests_per_s": 5.0,
        "one_off_share": 0,
    }


@each_workload
def test_the_seed_decides_the_trace_and_more_requests_extend_it(workload):
    short, long = (generate(workload, requests=n, block_tokens=64) for n in (200, 400))
    assert block_lists(short.tree, short.last_run) == block_lists(long.tree, long.last_run[:200])
    assert np.array_equal(short.arrival_s, long.arrival_s[:200])
    other = generate(workload, requests=200, block_tokens=64, seed=1)
    assert other.fingerprint != short.fingerprint


@each_workload
def test_rate_and_one_off_share_are_as_asked(workload):
    trace = generate(
        workload, requests=20_000, block_tokens=1, requests_per_s=0.5, one_off_share=0.25
    )
    assert len(trace) / trace.arrival_s[-1] == pytest.approx(0.5, rel=0.1)
    is_root = trace.tree.parent[trace.last_run] < 0  # a one-off is a run of its own from the top
    assert is_root.mean() == pytest.approx(0.25, abs=0.025)


def test_one_offs_share_nothing():
    trace = generate("chat", requests=200, one_off_share=1)
    assert trace.unique_blocks == trace.blocks.sum()


def test_a_chat_feeds_its_answers_back_after_they_end():
    trace = generate("chat", requests=1000, requests_per_s=1)
    prompts = block_lists(trace.tree, trace.last_run)
    pairs = list(follow_ups(trace))
    assert len(pairs) > 500
    for before, after in pairs:
        answer_tokens = trace.output_tokens[before]
        assert prompts[after][: len(prompts[before])] == prompts[before]
        assert trace.input_tokens[after] > trace.input_tokens[before] + answer_tokens
        assert trace.arrival_s[after] - trace.arrival_s[before] > answer_tokens * 0.02


def test_compaction_keeps_only_the_system_prompt():
    trace = generate("agent", requests=2000, block_tokens=64, one_off_share=0)
    assert trace.input_tokens.max() <= Agent.CONTEXT_LIMIT_TOKENS
    prompts = block_lists(trace.tree, trace.last_run)
    kept = [
        len(set(prompts[before]) & set(prompts[after])) * 64
        for before, after in follow_ups(trace)
        if trace.input_tokens[after] < trace.input_tokens[before]
    ]
    assert 10 < len(kept) < 200
    assert all(0 < tokens <= Agent.SYSTEM_TOKENS.most for tokens in kept)


def test_agents_have_the_proportions_of_a_production_trace():
    trace = generate("agent", requests=42_500)  # a twentieth of 850,000
    assert trace.input_tokens.sum() * 20 == pytest.approx(20e9, rel=0.1)
    assert trace.unique_blocks * 20 == pytest.approx(150e6, rel=0.1)


def test_one_offs_flush_the_shared_prefixes_from_lru():
    trace = generate("shared-prefix", block_tokens=256)
    prompts = block_lists(trace.tree, trace.last_run)
    uses = Counter(blocks[0] for blocks in prompts)
    without_one_offs = [blocks for blocks in prompts if uses[blocks[0]] > 1]
    capacity = DRAM_TOKENS // 256
    assert lru_hits(prompts, capacity) < 0.7 * lru_hits(without_one_offs, capacity)


def test_an_unknown_workload_is_refused():
    with pytest.raises(InputError, match="Did you mean 'agent'"):
        generate("agents")


@each_workload
@pytest.mark.parametrize("name", ["t.jsonl", "t.jsonl.gz", "t.jsonl.zst", "t.parquet"])
def test_a_written_trace_reads_back_the_same(workload, name, tmp_path):
    trace = generate(workload, requests=200, block_tokens=48, requests_per_s=0.5)
    write_trace(trace, tmp_path / name)
    loaded = load_trace([tmp_path / name])
    assert loaded.fingerprint == trace.fingerprint
    assert loaded.origin.synthetic
    assert np.array_equal(loaded.conversation, trace.conversation)


def test_rows_are_mooncake_rows(capsysbinary):
    trace = generate("chat", requests=200, block_tokens=4)
    write_trace(trace, Path("-"))
    rows = [json.loads(line) for line in capsysbinary.readouterr().out.splitlines()]
    uses = Counter(block for row in rows for block in row["hash_ids"])
    assert [row["input_length"] for row in rows] == trace.input_tokens.tolist()
    for row in rows:
        assert len(row["hash_ids"]) == math.ceil(row["input_length"] / 4)
        assert row["input_length"] % 4 == 0 or uses[row["hash_ids"][-1]] == 1
        assert (type(row["timestamp"]), row["block_size"], row["synthetic"]) == (int, 4, True)


def test_compressed_files_are_reproducible(tmp_path):
    trace = generate("rag", requests=20)
    written = {}
    for name in ("a.jsonl", "a.gz", "b.gz", "a.zst", "b.zst"):
        write_trace(trace, tmp_path / name)
        written[name] = (tmp_path / name).read_bytes()
    assert written["a.gz"] == written["b.gz"]
    assert written["a.gz"][4:8] == bytes(4)  # the header's time
    assert written["a.zst"] == written["b.zst"]
    assert gzip.decompress(written["a.gz"]) == written["a.jsonl"]
    assert zstandard.decompress(written["a.zst"], max_output_size=2**24) == written["a.jsonl"]


def test_an_unwritable_path_is_refused(tmp_path):
    with pytest.raises(InputError, match="can't be written"):
        write_trace(generate("chat", requests=1), tmp_path / "missing" / "t.jsonl")


def test_the_workload_list_imports_no_numpy():
    check = "import sys, kvtune.traces.synth; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


@each_workload
def test_a_sample_is_what_its_command_makes(workload):
    command = (
        rf"kvtune synth {workload} -o (\S+) --requests (\d+) --seed (\d+) --block-size (\d+)\n"
    )
    file, *numbers = re.search(command, (SAMPLES / "README.md").read_text()).groups()
    requests, seed, block_tokens = map(int, numbers)
    made = generate(workload, requests=requests, seed=seed, block_tokens=block_tokens)
    assert load_trace([SAMPLES.parent / file]).fingerprint == made.fingerprint


@each_workload
def test_a_sample_is_tight_on_memory(workload):
    trace = load_trace([SAMPLES / f"{workload}.jsonl.gz"])
    capacity = DRAM_TOKENS // trace.block_tokens
    assert trace.unique_blocks > 5 * capacity
    unlimited_hits = trace.blocks.sum() - trace.unique_blocks
    assert lru_hits(block_lists(trace.tree, trace.last_run), capacity) < 0.75 * unlimited_hits
