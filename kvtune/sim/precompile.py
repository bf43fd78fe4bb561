"""Compile policies in a second process, because numba compiles on one thread at a time."""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache

import numpy as np

from kvtune.native.jit import on_compile
from kvtune.policies.core.cache import Cache
from kvtune.policies.core.interface import Setup
from kvtune.policies.spec import PolicySpec
from kvtune.traces.builder import Request, TraceBuilder
from kvtune.traces.io.block_ids import ID_BYTES
from kvtune.traces.trace import Origin


@contextmanager
def compiling_ahead(policies: Sequence[str]) -> Iterator[None]:
    """Once the disk cache proves cold, fill it with `policies`, which will be needed later.

    Whatever the other process hasn't done by then is compiled as usual.
    """
    with ExitStack() as cleanup:

        @cache
        def start_once() -> None:
            command, quiet = [sys.executable, "-P", "-m", __name__, *policies], subprocess.DEVNULL
            with suppress(OSError):
                child = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet)
                cleanup.callback(cleanup.enter_context(child).kill)

        with on_compile(start_once):
            yield


def _compile(policies: Sequence[str]) -> None:
    builder = TraceBuilder()
    builder.add(Request(0, 1, 0, 1, bytes(ID_BYTES)))
    setup = Setup(builder.finish(Origin()), 1, np.arange(2.0))
    for policy in policies:
        Cache.of(PolicySpec.parse(policy).build(setup), 1)


if __name__ == "__main__":
    _compile(sys.argv[1:])
