"""A damaged or full disk cache costs a compilation, and never a run or a right answer."""

import os
import resource
from contextlib import contextmanager
from pathlib import Path

import numba
import pytest
from numba.core import event

from kvtune.native.jit import c_function_for, kernel


def doubled(number):
    return 2 * number


class Owner:
    pass


def as_kernel(number):
    return kernel(doubled)(number)


def as_c_function(number):
    compiled = c_function_for(Owner, doubled, "int64(int64)")
    return compiled.ctypes(number)


def run(build, number=21):
    """Each build starts with nothing in memory, like a new process."""
    with event.install_recorder("numba:run_pass") as passes:
        return build(number), "compiled" if passes.buffer else "loaded"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    numba.config.reload_config()
    yield lambda pattern="*.*": sorted(path for path in tmp_path.rglob(pattern) if path.is_file())
    monkeypatch.undo()
    numba.config.reload_config()


@pytest.fixture(params=[as_kernel, as_c_function])
def build(request):
    return request.param


@contextmanager
def files_limited_to(size_bytes):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def with_a_hole(content):
    middle = len(content) // 2
    return content[:middle] + b"\xff" * 16 + content[middle + 16 :]


DAMAGES = {
    "emptied": lambda content: b"",
    "halved": lambda content: content[: len(content) // 2],
    "a byte short": lambda content: content[:-1],
    "zeroed": lambda content: bytes(len(content)),
    "overwritten in the middle": with_a_hole,
}


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_file_is_compiled_again_and_mended(build, files, pattern, damage):
    assert run(build) == (42, "compiled")
    (path,) = files(pattern)
    path.write_bytes(DAMAGES[damage](path.read_bytes()))
    assert [run(build), run(build)] == [(42, "compiled"), (42, "loaded")]


@pytest.mark.parametrize("room_bytes", [0, 2000])  # for no file, and for the index alone
def test_a_full_disk_goes_without_caching(build, files, room_bytes):
    with files_limited_to(room_bytes):
        results = [run(build), run(build)]
    assert results == [(42, "compiled")] * 2
    assert [path.suffix for path in files()] == [".nbi"] * bool(room_bytes)
    assert [run(build), run(build)] == [(42, "compiled"), (42, "loaded")]


def test_a_failed_write_never_leaves_the_code_of_another_signature(files):
    run(as_kernel, 21)
    files("*.nbi")[0].write_bytes(b"")
    with files_limited_to(2000):
        run(as_kernel, 0.25)
    assert files("*.nbi")[0].stat().st_size > 0
    assert run(as_kernel, 0.25) == (0.5, "compiled")


def test_ctrl_c_while_saving_leaves_no_file(files, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupt)
    monkeypatch.setattr(os, "replace", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run(as_kernel)
    assert files() == []
