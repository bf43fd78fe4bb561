"""Turn finished requests into the rows of a recording, away from the scheduler's thread."""

import hashlib
import logging
import secrets
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from kvtune.plugins.vllm.recording_files import RecordingFiles, json_line
from kvtune.plugins.vllm.recording_settings import KEY_VARIABLE, RecordingSettings

FORMAT_VERSION = 1
MOST_PENDING_HASHES = 2**20  # about 80 MiB

_ROW_WEIGHT = 8  # what a row's other values take, in hashes
_DIGEST_BYTES = 8
_FLUSH_S = 0.1  # by default, vLLM kills its engine at shutdown and doesn't wait for `close`
_CLOSE_S = 5.0
_WARN_EVERY_S = 60.0
_BATCH_BYTES = 2**20
# Python lets a busy thread keep the interpreter for 5 ms, so this one rests much sooner.
_WORK_S, _REST_S, _HASHES_PER_CHECK = 0.0003, 0.00005, 128

_log = logging.getLogger("vllm.kvtune")  # vLLM prints only its own loggers


class Finished(NamedTuple):
    arrival_us: int
    duration_s: float
    input_tokens: int
    prefilled_tokens: int  # under `input_tokens` if the request was given up early
    output_tokens: int
    finish_reason: str
    local_hit_tokens: int
    external_hit_tokens: int
    block_hashes: Sequence[bytes] | None  # the server's own, which are never written


class CacheReset(NamedTuple):
    cache_reset_us: int
    all_tiers: bool


@dataclass(frozen=True)
class Hashing:
    block_tokens: int
    recipe: str  # all that must be equal for two servers to give a prompt the same hashes


class RecordingWriter:
    """`offer` never waits or fails. What can't be written is dropped, and counted."""

    def __init__(
        self, settings: RecordingSettings, hashing: Hashing, model: str, server: dict[str, Any]
    ) -> None:
        self._keyed = hashlib.blake2s(key=settings.key, digest_size=_DIGEST_BYTES)
        self._block_tokens, self._folder = hashing.block_tokens, settings.folder
        header = {
            "kvtune_recording": FORMAT_VERSION,
            "key_id": self._digest(b"key id"),
            "hashing_id": self._digest(hashing.recipe.encode()),
            "block_size": hashing.block_tokens,
            "model": model,
            "server": server,
        }
        self._files = RecordingFiles(settings.folder, settings.most_bytes, header)
        self._pending: deque[tuple[Finished | CacheReset, int]] = deque()
        # Each count is changed by one thread only, so there is no lock to wait for.
        self._offered_hashes = self._refused = 0
        self._taken_hashes = self._unwritten = self._drops_in_files = self._drops_in_log = 0
        self._cause, self._warn_at_s, self._rest_at_s = "", 0.0, 0.0
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="kvtune-recorder", daemon=True)
        self._thread.start()
        _log.info("kvtune records requests in %s.", settings.folder)
        if not settings.is_key_given:
            _log.warning(
                "%s is unset, so this recording will share no prefix with those of other "
                "replicas or restarts.",
                KEY_VARIABLE,
            )

    def offer(self, event: Finished | CacheReset) -> None:
        weight = _ROW_WEIGHT + (len(event.block_hashes or ()) if isinstance(event, Finished) else 0)
        if self._offered_hashes - self._taken_hashes + weight > MOST_PENDING_HASHES:
            self.drop("requests end faster than they can be written")
        else:
            self._offered_hashes += weight
            self._pending.append((event, weight))

    def drop(self, cause: str) -> None:
        self._cause = cause
        self._refused += 1

    def close(self) -> None:
        """Write what is left, unless the disk hangs."""
        self._closing.set()
        self._thread.join(_CLOSE_S)
        self._warn_of_drops()
        if self._pending:
            _log.warning("kvtune stops with %d requests still unwritten.", len(self._pending))

    def _run(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._closing.wait(_FLUSH_S)
            while self._write_batch():
                pass

    def _write_batch(self) -> bool:
        """Return whether the batch was full, so that another is due at once."""
        lines, rows = bytearray(), 0
        batch_bytes = min(_BATCH_BYTES, self._files.file_bytes // 4)
        self._rest_at_s = time.monotonic() + _WORK_S
        while self._pending and len(lines) < batch_bytes:
            event, weight = self._pending.popleft()
            self._taken_hashes += weight
            lines += json_line(self._row(event))
            rows += 1
            self._rest_if_due()
        dropped = self._dropped
        if dropped > self._drops_in_files:
            lines += json_line({"dropped_requests": dropped - self._drops_in_files})
        try:
            if lines:
                self._files.append(bytes(lines))
            self._drops_in_files = dropped
        except OSError as error:
            self._cause = f"{self._folder}: {error.strerror or error}"
            self._unwritten += rows
        if time.monotonic() >= self._warn_at_s:
            self._warn_of_drops()
        return len(lines) >= batch_bytes

    def _row(self, event: Finished | CacheReset) -> dict[str, Any]:
        row = event._asdict()
        if isinstance(event, Finished) and event.block_hashes is not None:
            # The last generated token is never fed to the model, so it has no KV.
            kept_tokens = event.prefilled_tokens + max(event.output_tokens - 1, 0)
            blocks = kept_tokens // self._block_tokens
            row["block_hashes"] = self._digests(event.block_hashes[:blocks], blocks)
        return row

    def _digests(self, hashes: Sequence[bytes], blocks: int) -> list[str]:
        digests: list[str] = []
        for start in range(0, len(hashes), _HASHES_PER_CHECK):
            digests += map(self._digest, hashes[start : start + _HASHES_PER_CHECK])
            self._rest_if_due()
        # A draft model's hashes look ahead, so a last block may have none. Nothing can hit it.
        return digests + [secrets.token_hex(_DIGEST_BYTES) for _ in range(blocks - len(hashes))]

    def _digest(self, content: bytes) -> str:
        digest = self._keyed.copy()
        digest.update(content)
        return digest.hexdigest()

    def _rest_if_due(self) -> None:
        if time.monotonic() > self._rest_at_s:
            time.sleep(_REST_S)
            self._rest_at_s = time.monotonic() + _WORK_S

    @property
    def _dropped(self) -> int:
        return self._refused + self._unwritten

    def _warn_of_drops(self) -> None:
        if (dropped := self._dropped) > self._drops_in_log:
            _log.warning("kvtune's recording lacks %d requests so far: %s.", dropped, self._cause)
            self._drops_in_log, self._warn_at_s = dropped, time.monotonic() + _WARN_EVERY_S
