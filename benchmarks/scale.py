"""Time whole commands on 20 billion synthetic tokens and on a tenth of that, and time ingest."""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

from measure import KVTUNE, Usage, limit_cores, measure, measure_repeatedly
from report import mebibytes, print_setting, print_table, progress, seconds, verdict

REQUESTS = 850_000
INGESTED_REQUESTS = 20_000
MODEL = "--model qwen3-coder-30b-a3b --tp 2"
COMMANDS = {  # options, and the target in seconds
    "analyze": (MODEL, 30),
    "replay": ("--policy lru --capacity 4Mtokens", 5),
    "recommend": (f"{MODEL} --dram 512GiB --ssd 4TiB", 600),
}
MOST_BYTES = 6 * 2**30
MOST_GROWTH = 12
LEAST_BYTES_PER_S = 60e6
COPIES = 4


def synthesize(path: Path, requests: int) -> Path:
    progress(f"generating {path.name}")
    made = measure([KVTUNE, "synth", "agent", "-o", path, "--requests", requests, "--json"])
    trace = json.loads(made.stdout)["trace"]
    print(
        f"- {path.name}: {trace['requests']:,} requests, {trace['input_tokens']:,} tokens, "
        f"{trace['unique_blocks']:,} distinct blocks of {trace['block_tokens']} tokens"
    )
    return path


def time_commands(folder: Path, runs: int) -> None:
    stores = [
        synthesize(folder / "tenth.parquet", REQUESTS // 10),
        synthesize(folder / "whole.parquet", REQUESTS),
    ]
    rows = []
    for name, (options, target_s) in COMMANDS.items():
        progress(name)
        commands = [[KVTUNE, name, store, *options.split()] for store in stores]
        measure(commands[0])  # compiles
        tenth, whole = (measure_repeatedly(command, runs) for command in commands)
        growths = (whole.wall_s / tenth.wall_s, whole.peak_rss_bytes / tenth.peak_rss_bytes)
        is_met = whole.wall_s < target_s and whole.peak_rss_bytes < MOST_BYTES
        rows.append(
            [
                f"`{name} {options}`",
                _usage(tenth),
                _usage(whole),
                ", ".join(f"{growth:.1f}x" for growth in growths),
                f"{target_s} s, {mebibytes(MOST_BYTES)}, {MOST_GROWTH}x",
                verdict(is_met and max(growths) <= MOST_GROWTH),
            ]
        )
    print_table(["Command", "A tenth", "The whole", "Growth", "Target", "Result"], rows)


def time_ingest(folder: Path, runs: int) -> None:
    """The longer file has the same distinct blocks, so it should take little more memory."""
    once = synthesize(folder / "once.jsonl", INGESTED_REQUESTS)
    repeated = folder / "repeated.jsonl"
    with repeated.open("wb") as target:
        for _ in range(COPIES):
            with once.open("rb") as source:
                shutil.copyfileobj(source, target)
    rows = []
    for path in (once, repeated):
        progress(f"ingesting {path.name}")
        usage = measure_repeatedly([KVTUNE, "ingest", path, "-o", folder / "out.parquet"], runs)
        size_bytes = path.stat().st_size
        rate = size_bytes / usage.wall_s
        speed = [f"{size_bytes / 1e6:,.0f} MB", _usage(usage), f"{rate / 1e6:.0f} MB/s"]
        rows.append([path.name, *speed, verdict(rate >= LEAST_BYTES_PER_S)])
    print_table(["Ingest", "Size", "Usage", "Rate", f"{LEAST_BYTES_PER_S / 1e6:.0f} MB/s"], rows)


def _usage(usage: Usage) -> str:
    return f"{seconds(usage.wall_s)}, {mebibytes(usage.peak_rss_bytes)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="of each; default: %(default)s")
    runs = parser.parse_args().runs
    print_setting({"Cores used": limit_cores(2), "Runs": f"the median time of {runs}, warm"})
    with tempfile.TemporaryDirectory() as folder:
        time_commands(Path(folder), runs)
        time_ingest(Path(folder), runs)


if __name__ == "__main__":
    main()
