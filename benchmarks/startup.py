"""Measure how long a user waits, with an empty compile cache and with a full one."""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory

from measure import REPOSITORY, Usage, kvtune_from, limit_cores, measure
from report import mebibytes, print_setting, print_table, progress, seconds

DEMO = (
    "recommend sample_traces/shared-prefix.jsonl.gz --model llama-3.1-8b --hbm 16GiB --dram 64GiB"
)
THREE_TIERS = "--model qwen3-coder-30b-a3b --gpu h100 --tp 2 --dram 512GiB --ssd 4TiB"


def cold_and_warm(source_root: Path, arguments: list[str]) -> tuple[Usage, Usage]:
    command = [*kvtune_from(source_root), *arguments]
    with TemporaryDirectory(prefix="kvtune-numba-") as folder:
        env = {"NUMBA_CACHE_DIR": folder, "PYTHONPATH": str(source_root)}
        return measure(command, env), measure(command, env)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trace", type=Path, help="a larger trace to recommend for, too")
    parser.add_argument("--release", type=Path, help="a folder with an earlier `kvtune` package")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    roots = {"kvtune": REPOSITORY}
    if arguments.release:
        roots["release"] = arguments.release.resolve()
    works = {"`--help`": ["--help"], "The demo": DEMO.split()}
    if trace := arguments.trace:
        works[trace.name] = ["recommend", str(trace.resolve()), *THREE_TIERS.split()]
    os.chdir(REPOSITORY)  # the demo names its trace from here
    print_setting({"Cores used": limit_cores(2), "Runs": f"the best of {arguments.runs}, in turns"})
    table = []
    for work, words in works.items():
        progress(work)
        rounds = [
            [cold_and_warm(root, words) for root in roots.values()] for _ in range(arguments.runs)
        ]
        for program, pairs in zip(roots, zip(*rounds, strict=True), strict=True):
            best = [seconds(min(pair[state].wall_s for pair in pairs)) for state in range(2)]
            peak_bytes = max(usage.peak_rss_bytes for pair in pairs for usage in pair)
            table.append([work, program, *best, mebibytes(peak_bytes)])
    print_table(["Work", "Program", "Cold", "Warm", "Peak memory"], table)


if __name__ == "__main__":
    main()
