"""The recorder's files, without vLLM."""

import hashlib
import json
import resource
import subprocess
import sys
import time

import pytest

from kvtune.errors import InputError
from kvtune.plugins.vllm import recording_writer
from kvtune.plugins.vllm.recording_files import RecordingFiles
from kvtune.plugins.vllm.recording_settings import RecordingSettings
from kvtune.plugins.vllm.recording_writer import Finished, Hashing, RecordingWriter
from kvtune.traces.load import load_trace
from tests.traces.samples import prompts, warnings

KEY = "sixteen letters or more"


def writer_in(folder, key=KEY, size=""):
    variables = {"KVTUNE_RECORD_DIR": str(folder), "KVTUNE_RECORD_KEY": key}
    settings = RecordingSettings.of(variables | {"KVTUNE_RECORD_SIZE": size})
    return RecordingWriter(settings, Hashing(4, "sha256"), "m", {"tp": 1})


def request(number, blocks=2):
    hashes = [b"block %d" % block for block in range(blocks)]
    return Finished(10**15 + number, 0.1, 4 * blocks, 4 * blocks, 1, "stop", 0, 0, hashes)


def record(folder, requests, **settings):
    writer = writer_in(folder, **settings)
    for each in requests:
        writer.offer(each)
    writer.close()


def wait_until(condition):
    deadline_s = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.01)


def test_a_row_has_keyed_hashes_of_the_blocks_that_have_kv(tmp_path):
    hashes = [b"one", b"two", b"three"]
    full, short = (request(0)._replace(output_tokens=n, block_hashes=hashes) for n in (4, 9))
    record(tmp_path, [full, short])
    (path,) = tmp_path.iterdir()
    _, full_row, short_row = map(json.loads, path.read_text().splitlines())
    key = hashlib.sha256(KEY.encode()).digest()
    expected = [hashlib.blake2s(each, key=key, digest_size=8).hexdigest() for each in hashes]
    assert full_row["block_hashes"] == expected[:2]
    assert (short_row["block_hashes"][:3], len(short_row["block_hashes"])) == (expected, 4)


@pytest.mark.parametrize(
    ("keys", "shares"), [((KEY, KEY), True), ((KEY, KEY + "!"), False), (("", ""), False)]
)
def test_replicas_merge_under_the_same_key(tmp_path, keys, shares):
    for number, key in enumerate(keys):
        record(tmp_path, [request(number)], key=key)
    trace = load_trace([tmp_path])
    assert prompts(trace) == [[0, 1], [0, 1] if shares else [2, 3]]
    assert list(warnings(trace)) == ([] if shares else ["different_keys"])


def test_the_folder_keeps_the_latest_rows_within_its_bound_over_restarts(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for start in (0, 700):
        record(tmp_path, (request(start + n, blocks=100) for n in range(700)), size="1MiB")
        assert 0.85 * 2**20 < sum(path.stat().st_size for path in tmp_path.glob("*.jsonl")) <= 2**20
    trace = load_trace([tmp_path])
    assert (trace.arrival_s * 1e6).round().tolist() == list(range(len(trace)))
    assert (
        str(10**15 + 1399)
        in max(tmp_path.glob("*.jsonl"), key=lambda p: p.stat().st_mtime_ns).read_text()
    )
    assert list(warnings(trace)) == ["files_missing", "files_passed_over"]


def test_rows_are_written_without_a_close_and_a_moved_file_is_replaced(tmp_path):
    writer = writer_in(folder := tmp_path / "live")
    for number in range(2):
        writer.offer(request(number))
        wait_until(lambda: any(path.stat().st_size for path in folder.glob("*")))
        folder.rename(tmp_path / str(number))
    writer.close()
    assert len(load_trace([tmp_path / "0", tmp_path / "1"])) == 2


def test_rows_that_cannot_be_written_are_counted_in_the_log_and_the_trace(tmp_path, caplog):
    (folder := tmp_path / "recording").write_text("a file is in the way")
    writer = writer_in(folder)
    writer.offer(request(0))
    wait_until(lambda: "lacks 1 requests so far" in caplog.text)
    folder.unlink()
    writer.offer(request(1))
    writer.close()
    assert "dropped 1 requests and kept 1" in warnings(load_trace([folder]))["requests_dropped"]


def test_a_stuck_disk_drops_rows_past_the_queues_bound(tmp_path, monkeypatch, caplog):
    calls, append = [], RecordingFiles.append

    def stuck_append(files, lines):
        calls.append(lines)
        wait_until(lambda: None in calls)
        append(files, lines)

    monkeypatch.setattr(RecordingFiles, "append", stuck_append)
    monkeypatch.setattr(recording_writer, "MOST_PENDING_HASHES", 3 * 1100)
    writer = writer_in(tmp_path)
    writer.offer(request(0))
    wait_until(lambda: calls)
    for number in range(1, 11):
        writer.offer(request(number, blocks=1000))
    calls.append(None)
    writer.close()
    assert "dropped 7 requests and kept 4" in warnings(load_trace([tmp_path]))["requests_dropped"]
    assert "lacks 7 requests so far: requests end faster" in caplog.text


def test_a_full_disk_leaves_no_half_line(tmp_path):
    script = """
import contextlib, pathlib, sys
from kvtune.plugins.vllm.recording_files import RecordingFiles
files = RecordingFiles(pathlib.Path(sys.argv[1]), 2**20, {})
for line in (b"x" * 2000, b"first", b"x" * 2000, b"second"):
    with contextlib.suppress(OSError):
        files.append(line + b"\\n")
"""
    subprocess.run(
        [sys.executable, "-B", "-c", script, tmp_path],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
        check=True,
    )
    (path,) = tmp_path.iterdir()
    assert path.read_text().splitlines()[1:] == ["first", "second"]


@pytest.mark.parametrize(
    ("name", "value"), [("KEY", "short"), ("SIZE", "4"), ("SIZE", "9Mtokens"), ("SIZE", "1KiB")]
)
def test_bad_settings_stop_the_start(name, value):
    with pytest.raises(InputError, match=f"KVTUNE_RECORD_{name}"):
        RecordingSettings.of({f"KVTUNE_RECORD_{name}": value})
