"""What the recorder costs a request. Run it with a Python that can import vLLM and kvtune."""

import hashlib
import tempfile
import time
from typing import Any

from vllm import SamplingParams
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import Request, RequestStatus

from kvtune.plugins.vllm.recording_scheduler import RecordingScheduler
from kvtune.plugins.vllm.recording_settings import FOLDER_VARIABLE, RecordingSettings
from kvtune.plugins.vllm.recording_writer import Hashing, RecordingWriter

REQUESTS, BLOCK_TOKENS = 300, 64


class Idle(Scheduler):  # type: ignore[misc]
    """Takes the place of vLLM's own work."""

    def add_request(self, request: Any) -> None:
        pass

    def _free_request(self, request: Any) -> None:
        pass


class Timed(RecordingScheduler, Idle):
    def __init__(self, recording: RecordingWriter) -> None:
        self._recording, self._has_hashes = recording, True
        self.requests: dict[str, Any] = {}
        self._arrivals, self._latest_us = {}, 0


def finished_request(number: int, tokens: int) -> Any:
    hashes = [hashlib.sha256(b"%d" % block).digest() for block in range(tokens // BLOCK_TOKENS)]
    request = Request(str(number), [1] * tokens, SamplingParams(), None, block_hashes=hashes)
    request.append_output_token_ids(1)
    request.status = RequestStatus.FINISHED_STOPPED
    return request


def measure(tokens: int, folder: str) -> None:
    requests = [finished_request(number, tokens) for number in range(REQUESTS)]
    settings = RecordingSettings.of({FOLDER_VARIABLE: folder})
    recording = RecordingWriter(settings, Hashing(BLOCK_TOKENS, ""), "model", {})
    scheduler, hooks_s = Timed(recording), 0.0
    others_s = time.process_time() - time.thread_time()
    for request in requests:
        time.sleep(0.01)  # as between steps, which leaves the CPU's caches cold
        started_s = time.thread_time()
        scheduler.add_request(request)
        scheduler._free_request(request)
        hooks_s += time.thread_time() - started_s
    recording.close()
    writer_s = time.process_time() - time.thread_time() - others_s
    row_bytes = sum(path.stat().st_size for path in settings.folder.iterdir()) // REQUESTS
    print(
        f"{tokens:,} tokens: scheduler {hooks_s / REQUESTS * 1e3:.3f} ms, "
        f"writer {writer_s / REQUESTS * 1e3:.3f} ms, {row_bytes:,} bytes a request"
    )


if __name__ == "__main__":
    for prompt_tokens in (4096, 65_536):
        with tempfile.TemporaryDirectory() as scratch:
            measure(prompt_tokens, scratch)
