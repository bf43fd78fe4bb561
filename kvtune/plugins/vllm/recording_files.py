"""One replica's files in a folder of recordings, which rotate and stay within a bound."""

import json
import os
import re
import secrets
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

_FILES_PER_BOUND = 16
_LISTINGS_PER_FILE = 16  # listing a shared folder for every write would be slow
_NAME = re.compile(r"kvtune-\d{8}T\d{6}Z-[0-9a-f]{8}-\d{6,}\.jsonl")


def json_line(record: dict[str, Any]) -> bytes:
    return json.dumps(record, separators=(",", ":"), default=str).encode() + b"\n"


class RecordingFiles:
    """The bound is the folder's, so that restarts and further replicas share it."""

    def __init__(self, folder: Path, most_bytes: int, header: dict[str, Any]) -> None:
        self.file_bytes = most_bytes // _FILES_PER_BOUND
        self._folder, self._most_bytes, self._header = folder, most_bytes, header
        self._replica = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{secrets.token_hex(4)}"
        self._number = self._written_bytes = self._room_bytes = 0

    def append(self, lines: bytes) -> None:
        """Write all of the lines, or none and raise OSError."""
        self._folder.mkdir(parents=True, exist_ok=True)
        if (needed_bytes := len(lines) + len(self._header_line())) > self._room_bytes:
            self._make_room(max(needed_bytes, self.file_bytes // _LISTINGS_PER_FILE))
        if self._written_bytes and not self._can_continue(len(lines)):
            self._number, self._written_bytes = self._number + 1, 0
        content = lines if self._written_bytes else self._header_line() + lines
        try:
            with self._path.open("ab") as file:
                file.write(content)
        except OSError:
            with suppress(OSError):  # half a line would spoil the file
                if self._written_bytes:
                    os.truncate(self._path, self._written_bytes)
                else:
                    self._path.unlink()
            raise
        self._written_bytes += len(content)
        self._room_bytes -= len(content)

    @property
    def _path(self) -> Path:
        return self._folder / f"kvtune-{self._replica}-{self._number:06}.jsonl"

    def _header_line(self) -> bytes:
        return json_line(self._header | {"replica": self._replica, "file_number": self._number})

    def _can_continue(self, more_bytes: int) -> bool:
        """Someone may have moved the file away, or emptied it."""
        is_intact = self._path.exists() and self._path.stat().st_size == self._written_bytes
        return is_intact and self._written_bytes + more_bytes <= self.file_bytes

    def _make_room(self, room_bytes: int) -> None:
        if room_bytes > self._most_bytes:
            raise OSError("a row is larger than the bound on the folder")
        files = []
        for path in self._folder.iterdir():
            if _NAME.fullmatch(path.name):
                with suppress(FileNotFoundError):  # another replica was quicker
                    status = path.stat()
                    files.append((status.st_mtime_ns, path, status.st_size))
        total_bytes = room_bytes
        for _, path, size_bytes in sorted(files, reverse=True):
            total_bytes += size_bytes
            if total_bytes > self._most_bytes:
                path.unlink(missing_ok=True)
        self._room_bytes = room_bytes
