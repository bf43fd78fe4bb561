"""Machine code on disk. Whatever is wrong with the disk costs a compilation, and no more."""

import pickle
import secrets
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from numba.core.caching import FunctionCache, IndexDataCacheFile

WRITING = threading.Lock()  # held for as long as a temporary file exists


def keep_on_disk(compiled: Any, function: Any) -> None:
    """Cache `compiled`, numba's dispatcher or C function for `function`."""
    with suppress(RuntimeError, OSError):  # no folder can be written to
        compiled._cache = _OptionalCache(function)


class _OptionalCache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, result)


class _CheckedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """Each file of code has a checksum, and says what it was compiled from.

    numba numbers these files in an index, which it writes first. After a failed write, the index
    may point to the code of another signature. A damaged pickle can raise any exception.
    """

    def save(self, key: Any, code: Any) -> None:
        content = self._dump((self._origin(key), code))
        super().save(key, (zlib.crc32(content), content))

    def load(self, key: Any) -> Any:
        with suppress(Exception):
            if (saved := super().load(key)) and saved[0] == zlib.crc32(saved[1]):
                origin, code = pickle.loads(saved[1])
                return code if origin == self._origin(key) else None
        return None

    def _origin(self, key: Any) -> tuple[Any, ...]:
        return self._version, self._source_stamp, key

    def _load_index(self) -> Any:
        with suppress(Exception):
            return super()._load_index()
        return {}

    @contextmanager
    def _open_for_write(self, path: str) -> Iterator[BinaryIO]:
        """numba's own leaves its temporary file behind on Ctrl-C."""
        draft = Path(f"{path}.tmp.{secrets.token_hex(8)}")
        with WRITING:
            try:
                with draft.open("wb") as stream:
                    yield stream
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
