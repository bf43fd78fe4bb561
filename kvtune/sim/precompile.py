"""Compile policies in a second process, because numba compiles on one thread at a time."""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache

from kvtune.cache.plan import TierSpec
from kvtune.native.jit import on_compile
from kvtune.policies.spec import PolicySpec
from kvtune.sim.replay import compile_replay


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


if __name__ == "__main__":
    for policy in sys.argv[1:]:
        compile_replay((TierSpec(PolicySpec.parse(policy), 1),))
