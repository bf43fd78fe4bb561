import json

import numpy as np
import pytest

from kvtune.errors import InputError
from kvtune.traces.load import load_trace
from kvtune.traces.shaping import with_output, with_users
from kvtune.traces.store import write_store
from tests.support.recordings import finished, header, reset
from tests.support.replays import hits
from tests.traces.samples import prompts, warnings


def test_hashes_say_whether_an_answer_came_back(load):
    rows = [finished(2, "acd", local_hit_tokens=64), finished(0, "ab", 70, 60)]
    trace = load([header(), *rows, finished(3, "abe", local_hit_tokens=64, external_hit_tokens=64)])
    assert prompts(trace) == [[0, 1], [0, 2, 3], [0, 1, 4]]
    assert (trace.arrival_s.tolist(), trace.duration_s.tolist()) == ([0, 2, 3], [0.5] * 3)
    assert trace.served_hit_tokens.tolist() == [0, 64, 128]
    assert trace.origin.settings["recorded_servers"] == [header()["server"]]
    assert with_output(trace, reused=True) is trace
    assert warnings(trace) == {}


def test_an_answer_given_again_is_no_hit_even_for_more_users(load, tmp_path):
    trace = load(
        [header(), finished(0, "ab", 70, 60), finished(1, "ab", 70, 60), finished(2, "abc")]
    )
    assert prompts(trace) == [[0, 1], [0, 2], [0, 1, 3]]
    for shaped in (trace, with_users(trace, np.arange(3), 3)):
        write_store(shaped, tmp_path / "t.parquet")
        assert prompts(load_trace([tmp_path / "t.parquet"])) == prompts(shaped)


@pytest.mark.parametrize(("output_tokens", "hit_blocks"), [(1, 1), (2, 0)])
def test_the_block_that_an_answer_has_begun_takes_a_slot(load, output_tokens, hit_blocks):
    rows = [finished(0, "a"), finished(1, "b", 64, output_tokens), finished(2, "a")]
    assert hits(load([header(), *rows]), "vllm-lru", 2) == [0, 0, hit_blocks]


@pytest.mark.parametrize(
    ("other", "second", "codes"),
    [
        ({}, [0], []),
        ({"key_id": "k2", "hashing_id": "h2"}, [1], ["different_keys"]),
        ({"hashing_id": "h2"}, [1], ["different_hashing"]),
        ({"model": "n"}, [1], []),
        ({"server": {"tp": 2}}, [0], ["servers_differ"]),
        ({"file_number": 2}, [0], ["files_missing"]),
        ({"replica": "r1"}, [0], ["repeated_recordings"]),
    ],
)
def test_replicas_share_what_they_hash_alike(load, other, second, codes):
    trace = load([header(), finished(0, "a"), header(replica="r2") | other, finished(1, "a")])
    assert (prompts(trace), list(warnings(trace))) == ([[0], second], codes)


def test_only_a_reset_of_all_tiers_ends_sharing(load):
    rows = [finished(time_s, "a") for time_s in (1, 3, 5, 7)]
    trace = load([header(), reset(0), reset(2, all_tiers=False), reset(4), reset(9), *rows])
    assert prompts(trace) == [[0], [0], [1], [1]]


def test_aborted_and_dropped_requests_are_counted(load):
    early = finished(0, "", 500, 0, prefilled_tokens=0)
    midway = finished(1, "ab", 500, 0, prefilled_tokens=128)
    trace = load([header(), {"dropped_requests": 3}, early, midway, {"dropped_requests": 4}])
    assert trace.input_tokens.tolist() == [128]
    assert list(warnings(trace)) == ["never_scheduled", "prefill_aborted", "requests_dropped"]
    assert "dropped 7 requests and kept 1" in warnings(trace)["requests_dropped"]


def test_a_server_without_prefix_caching_gives_lengths(load):
    trace = load([header(), finished(0, "", 70, 200, block_hashes=None)])
    assert (trace.origin.has_ids, prompts(trace)) == (False, [[0, 1, 2, 3]])


def test_a_last_line_that_a_kill_cut_can_be_skipped(load):
    text = "\n".join(map(json.dumps, [header(), finished(0, "a"), finished(1, "a")]))[:-9]
    with pytest.raises(InputError, match=r"line 3: not valid JSON.*--skip-bad-lines"):
        load(text)
    assert list(warnings(load(text, skip_bad_lines=True))) == ["skipped_lines"]


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([finished(0, "a")], "line 1: no sound header"),
        ([header(kvtune_recording=2)], "version 2.*Upgrade"),
        ([header(), finished(0, "a", 200)], "line 2: .* 1 block hashes, but its lengths make 3"),
        ([header(), finished(0, "a"), header(block_size=16)], "line 3: block_size is 16"),
        ([header()], "holds no requests"),
    ],
)
def test_bad_files_are_refused(load, records, message):
    with pytest.raises(InputError, match=message):
        load(records)


@pytest.mark.parametrize(
    ("pool", "differs"), [("--hbm 9GiB", True), ("--num-gpu-blocks 1024", False)]
)
def test_simulate_says_when_its_pool_is_not_the_recorded_one(kvtune, tmp_path, pool, differs):
    rows = [header(), finished(0, "ab", 70, 60), finished(9, "abc")]
    (path := tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    report = kvtune("simulate", path, "--model llama-3.1-8b --json", pool).document
    assert ("recorded_pool_differs" in {each["code"] for each in report["warnings"]}) == differs
    assert report["results"][0]["token_hit_ratio"] == pytest.approx(128 / (70 + 193))
