"""Output files that appear whole or not at all."""

import errno
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TextIO

from kvtune.errors import InputError, MissingResourceError


@contextmanager
def atomic_output(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` on success. Any failure leaves `path` as it was."""
    try:
        if path.exists() and not path.is_file():
            with path.open("wb") as stream:  # a pipe or a device can't be replaced
                yield stream
        else:
            with _replacement(path.resolve()) as stream:
                yield stream
    except BrokenPipeError:
        raise
    except OSError as error:
        problem = f"{path}: can't be written: {error.strerror or error}."
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise MissingResourceError(f"{problem} Free some space or write elsewhere.") from error
        raise InputError(f"{problem} Name a file in a folder that you can write to.") from error


@contextmanager
def standard_output() -> Iterator[TextIO]:
    """Yield standard output. A reader that stops early, like `head`, is no failure."""
    if sys.stdout is None:
        raise InputError("standard output is closed. Send it to a file or to /dev/null.")
    try:
        yield sys.stdout
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        if not isinstance(error, BrokenPipeError):
            raise MissingResourceError(
                f"standard output can't be written: {error.strerror}. Send it elsewhere."
            ) from error


@contextmanager
def _replacement(path: Path) -> Iterator[BinaryIO]:
    draft = path.with_name(f".kvtune-{secrets.token_hex(6)}.tmp")
    try:
        with draft.open("xb") as stream:
            with suppress(OSError):  # no earlier file, or a file system without modes
                shutil.copymode(path, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
