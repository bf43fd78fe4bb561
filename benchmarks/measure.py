"""Measure the wall time and peak memory of a child process, on Linux or macOS."""

import json
import os
import resource
import shlex
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

Command = Sequence[object]

REPOSITORY = Path(__file__).resolve().parents[1]
KVTUNE = Path(sys.executable).with_name("kvtune")

_MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Usage:
    wall_s: float
    peak_rss_bytes: int  # of the largest single process, if the command starts several
    stdout: str


def kvtune_from(source_root: Path) -> Command:
    """The command, from the package in some folder."""
    code = f"import sys; sys.path[0] = {str(source_root)!r}; import kvtune.__main__"
    return [sys.executable, "-c", code]


def measure(command: Command, env: Mapping[str, str] | None = None) -> Usage:
    """Run `command` with `env` added to the environment. Stop the benchmark if it fails."""
    argv = [str(part) for part in command]
    # A child's peak RSS starts at its parent's, so a small launcher has to stand in between.
    launcher = [sys.executable, "-S", __file__, *argv]
    done = subprocess.run(
        launcher, env={**os.environ, **(env or {})}, capture_output=True, text=True, check=False
    )
    if done.returncode:
        sys.exit(f"`{shlex.join(argv)}` failed with exit {done.returncode}:\n{done.stderr}")
    return Usage(**json.loads(done.stdout))


def measure_repeatedly(command: Command, runs: int, env: Mapping[str, str] | None = None) -> Usage:
    """Return the median time, the highest peak and the last output of several runs."""
    usages = [measure(command, env) for _ in range(runs)]
    wall_s = median(usage.wall_s for usage in usages)
    return Usage(wall_s, max(usage.peak_rss_bytes for usage in usages), usages[-1].stdout)


def limit_cores(cores: int) -> str:
    """Confine this process and its later children to `cores` cores, and say what holds."""
    if not hasattr(os, "sched_setaffinity"):
        return "not limited (this system has no CPU affinity)"
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-cores:])
    return str(len(os.sched_getaffinity(0)))


def _launch(argv: list[str]) -> None:
    started = time.perf_counter()
    try:
        done = subprocess.run(argv, stdout=subprocess.PIPE, text=True, check=False)
    except OSError as error:
        sys.exit(str(error))
    wall_s = time.perf_counter() - started
    peak_rss_bytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * _MAXRSS_UNIT_BYTES
    print(json.dumps(vars(Usage(wall_s, peak_rss_bytes, done.stdout))))
    sys.exit(done.returncode)


if __name__ == "__main__":
    _launch(sys.argv[1:])
