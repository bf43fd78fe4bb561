"""Compile policies in a second process, because numba compiles on one thread at a time."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from subprocess import DEVNULL, PIPE

from kvtune.cache.plan import Plan, TierSpec
from kvtune.native.disk_cache import WRITING
from kvtune.native.jit import on_compile
from kvtune.policies.spec import PolicySpec
from kvtune.sim.replay import one_block_caches

_GRACE_S = 0.5  # a process that takes longer to leave is still importing, and has written nothing


@contextmanager
def compiling_ahead(plans: Sequence[Plan]) -> Iterator[None]:
    """Once the disk cache proves cold, fill it with the policies of `plans`, for later.

    Whatever the other process hasn't done by then is compiled as usual.
    """
    with ExitStack() as cleanup:

        @cache
        def start_once() -> None:
            tiers = (" ".join(tier.policy.text for tier in plan.tiers) for plan in plans)
            command = [sys.executable, "-P", "-m", __name__, *tiers]
            with suppress(OSError):
                # In a session of its own, no Ctrl-C stops it in the middle of a file.
                child = subprocess.Popen(
                    command, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True
                )
                cleanup.callback(_dismiss, child)

        with on_compile(start_once):
            yield


def _dismiss(child: subprocess.Popen[bytes]) -> None:
    with child:
        try:
            with suppress(subprocess.TimeoutExpired):
                child.communicate(timeout=_GRACE_S)  # closes its standard input
        finally:
            child.kill()


def _leave_when_dismissed() -> None:
    """Standard input also ends if the parent is killed."""
    os.read(sys.stdin.fileno(), 1)
    with WRITING:
        os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_leave_when_dismissed, daemon=True).start()
    for policies in sys.argv[1:]:
        one_block_caches([TierSpec(PolicySpec.parse(p), 1) for p in policies.split()]).add_replica()
