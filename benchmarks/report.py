"""Print a benchmark's results as Markdown, with the machine that they came from."""

import os
import platform
import re
import sys
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

_PACKAGES = ("kvtune", "numba", "numpy")


def print_setting(facts: Mapping[str, object]) -> None:
    """Print the CPU and the versions, then `facts`. Call it first, while the load is not ours."""
    versions = [f"Python {platform.python_version()}"]
    versions += [f"{name} {version(name)}" for name in _PACKAGES]
    machine = {
        "CPU": f"{_cpu_name()}, {os.cpu_count()} logical cores, {platform.system()}",
        "Load average at the start": f"{os.getloadavg()[0]:.2f}",
        "Versions": ", ".join(versions),
    }
    for name, value in {**machine, **facts}.items():
        print(f"- {name}: {value}", flush=True)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print()
    for row in (header, ["-" * width for width in widths], *rows):
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        print(f"| {' | '.join(cells)} |", flush=True)


def progress(message: str) -> None:
    print(f"{message} ...", file=sys.stderr, flush=True)


def seconds(time_s: float) -> str:
    return f"{time_s:.3g} s" if time_s < 100 else f"{time_s:,.0f} s"


def mebibytes(size_bytes: float) -> str:
    return f"{size_bytes / 2**20:,.0f} MiB"


def verdict(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def _cpu_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text(encoding="utf-8") if cpuinfo.exists() else ""
    found = re.search(r"^model name\s*: (.+)$", text, re.MULTILINE)
    return found[1] if found else platform.machine()
