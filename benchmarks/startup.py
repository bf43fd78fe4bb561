"""Measure how long a user waits: for help, for the demo, and for a recommendation.

Commands get two cores. A cold run starts with an empty numba cache; the warm runs reuse it.
Exits with 1 if a target is missed.
"""

import argparse
import os
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from measure import KVTUNE, Command, Usage, limit_cores, measure, measure_repeatedly
from report import mebibytes, print_setting, print_table, progress, seconds, verdict

HELP_LIMIT_S = 0.5
COMPILE_LIMIT_S = 45.0
WARM_DEMO_LIMIT_S = 5.0
RECOMMEND_LIMIT_S = 60.0
RECOMMEND_LIMIT_BYTES = 3 * 2**29

_ROOT = Path(__file__).resolve().parents[1]
_DEMO_RECIPE = re.compile(r"^demo:.*\n\t\$\(BIN\)/kvtune (.+)$", re.MULTILINE)
_RECOMMEND_OPTIONS = "--model qwen3-coder-30b-a3b --gpu h100 --tp 2 --dram 512GiB --ssd 4TiB"


@dataclass(frozen=True)
class Check:
    work: str
    wall_s: float
    peak_rss_bytes: int | None
    limit_s: float | None = None
    limit_bytes: int | None = None

    @property
    def is_met(self) -> bool:
        pairs = ((self.wall_s, self.limit_s), (self.peak_rss_bytes, self.limit_bytes))
        return all(used is not None and used < limit for used, limit in pairs if limit)

    def cells(self) -> list[str]:
        limits = [seconds(self.limit_s)] if self.limit_s else []
        limits += [mebibytes(self.limit_bytes)] if self.limit_bytes else []
        return [
            self.work,
            seconds(self.wall_s),
            mebibytes(self.peak_rss_bytes) if self.peak_rss_bytes else "",
            f"under {' and '.join(limits)}" if limits else "",
            verdict(self.is_met) if limits else "",
        ]


def _help_checks(runs: int) -> list[Check]:
    progress("kvtune --help")
    usage = measure_repeatedly([KVTUNE, "--help"], runs)
    return [Check("`kvtune --help`", usage.wall_s, usage.peak_rss_bytes, HELP_LIMIT_S)]


def _demo_checks(demo_arguments: str, runs: int) -> list[Check]:
    progress("The demo")
    cold, warm = _cold_and_warm([KVTUNE, *shlex.split(demo_arguments)], runs)
    return [
        Check("Demo, cold", cold.wall_s, cold.peak_rss_bytes),
        Check("Demo, warm", warm.wall_s, warm.peak_rss_bytes, WARM_DEMO_LIMIT_S),
        Check("Demo, compiling (cold less warm)", cold.wall_s - warm.wall_s, None, COMPILE_LIMIT_S),
    ]


def _recommend_checks(agentic: Path, runs: int) -> list[Check]:
    progress("kvtune recommend")
    usages = _cold_and_warm([KVTUNE, "recommend", agentic, *_RECOMMEND_OPTIONS.split()], runs)
    limits = (RECOMMEND_LIMIT_S, RECOMMEND_LIMIT_BYTES)
    return [
        Check(f"`recommend`, {state}", usage.wall_s, usage.peak_rss_bytes, *limits)
        for state, usage in zip(("cold", "warm"), usages, strict=True)
    ]


def _cold_and_warm(command: Command, runs: int) -> tuple[Usage, Usage]:
    with TemporaryDirectory(prefix="kvtune-numba-") as folder:
        env = {"NUMBA_CACHE_DIR": folder}
        return measure(command, env), measure_repeatedly(command, runs, env)


def _demo_arguments() -> str:
    recipe = _DEMO_RECIPE.search((_ROOT / "Makefile").read_text(encoding="utf-8"))
    if recipe is None:
        sys.exit("The Makefile's demo no longer starts with kvtune. Update _DEMO_RECIPE.")
    return recipe[1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agentic", type=Path, help="the folder of the agentic trace")
    parser.add_argument("--runs", type=int, default=3, help="warm runs; default: %(default)s")
    arguments = parser.parse_args()
    agentic, runs = arguments.agentic.resolve(), arguments.runs
    if runs < 1:
        parser.error("--runs must be at least 1")
    if not agentic.exists():
        parser.error(f"{arguments.agentic} does not exist")
    os.chdir(_ROOT)  # the demo names its trace from here
    demo_arguments = _demo_arguments()
    print_setting(
        {
            "Cores used": limit_cores(2),
            "Demo": f"`kvtune {demo_arguments}`",
            "Recommend": f"`kvtune recommend {agentic.name} {_RECOMMEND_OPTIONS}`",
            "Runs": f"one cold run; the median time and highest peak of {runs} warm runs",
        }
    )
    checks = _help_checks(runs) + _demo_checks(demo_arguments, runs)
    checks += _recommend_checks(agentic, runs)
    header = ("Work", "Time", "Peak RSS", "Target", "Result")
    print_table(header, [check.cells() for check in checks])
    return 0 if all(check.is_met for check in checks) else 1


if __name__ == "__main__":
    sys.exit(main())
