import errno
import os
import stat

import pytest

from kvtune.errors import InputError, MissingResourceError
from kvtune.files import atomic_output


def write(path, then_raise=None):
    with atomic_output(path) as stream:
        stream.write(b"new")
        if then_raise:
            raise then_raise


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "out"
    path.write_bytes(b"old")
    return path


def test_the_file_changes_only_at_the_end(old):
    with atomic_output(old) as stream:
        stream.write(b"new")
        stream.flush()
        assert old.read_bytes() == b"old"
    assert old.read_bytes() == b"new"
    assert list(old.parent.iterdir()) == [old]


@pytest.mark.parametrize(
    ("failure", "seen"),
    [
        (KeyboardInterrupt(), KeyboardInterrupt),
        (InputError("a bad line"), InputError),
        (BrokenPipeError(), BrokenPipeError),
        (OSError(errno.ENOSPC, "No space left on device"), MissingResourceError),
    ],
)
def test_a_failure_leaves_everything_as_it_was(old, failure, seen):
    for path in (old, old.with_name("fresh")):
        with pytest.raises(seen):
            write(path, then_raise=failure)
    assert old.read_bytes() == b"old"
    assert list(old.parent.iterdir()) == [old]


@pytest.mark.parametrize("name", ["missing/out", ".", "out/below-a-file"])
def test_an_unwritable_place_is_named(old, name):
    path = old.parent / name
    with pytest.raises(InputError) as caught:
        write(path)
    assert str(caught.value).startswith(f"{path}: can't be written")


def test_a_private_file_stays_private(old):
    old.chmod(0o600)
    write(old)
    assert stat.S_IMODE(old.stat().st_mode) == 0o600


def test_a_link_is_written_through(old):
    link = old.with_name("link")
    link.symlink_to(old)
    write(link)
    assert link.is_symlink()
    assert old.read_bytes() == b"new"


def test_a_pipe_is_written_in_place(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write(pipe)
        assert reader.read() == b"new"
