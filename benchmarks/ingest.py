"""Time `kvtune ingest` on synthetic logs, beside pyarrow's JSON parser and an earlier release."""

import argparse
import json
import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from string import ascii_lowercase

from measure import REPOSITORY, Command, Usage, kvtune_from, measure
from report import mebibytes, print_setting, print_table, progress, seconds

SHORT_ROWS = 1_000_000
LONG_ROWS = 30_000
TURNS = 3000

_READ_JSON = "import sys, pyarrow.json; pyarrow.json.read_json(sys.argv[1])"


def short_rows(rng: random.Random) -> Iterator[object]:
    """One of 20 system prompts, one of 50,000 documents, and two blocks of its own."""
    for row in range(SHORT_ROWS):
        ids = [rng.randrange(20), 20 + rng.randrange(50_000), 10**5 + 2 * row, 10**5 + 2 * row + 1]
        lengths = {"input_length": 2048, "output_length": rng.randrange(1, 900)}
        yield {"timestamp": 30 * row, **lengths, "hash_ids": ids}


def long_rows(rng: random.Random) -> Iterator[object]:
    """200 open conversations in blocks of 16 tokens. Each turn adds to the one before."""
    histories: list[list[int]] = [[] for _ in range(200)]
    next_id = 64
    for row in range(LONG_ROWS):
        ids = rng.choice(histories)
        if not ids or rng.random() < 0.25:
            ids[:] = range(64)
        new = rng.randrange(20, 340)
        ids += range(next_id, next_id + new)
        next_id += new
        lengths = {"input_length": 16 * len(ids), "output_length": rng.randrange(1, 900)}
        yield {"timestamp": 100 * row, "block_size": 16, **lengths, "hash_ids": ids}


def one_conversation(rng: random.Random) -> Iterator[object]:
    words = ["".join(rng.choices(ascii_lowercase, k=rng.randint(2, 6))) for _ in range(5000)]
    roles = ("human", "gpt") * TURNS
    turns = [{"from": role, "value": " ".join(rng.choices(words, k=20))} for role in roles]
    yield {"conversations": turns}


def ingest(source_root: Path, log: Path) -> Command:
    return [*kvtune_from(source_root), "ingest", log, "-o", log.with_suffix(".parquet"), "--json"]


def side_by_side(commands: dict[str, Command], runs: int) -> dict[str, Usage]:
    """Take turns, so that a busy machine slows all alike. Keep median times and highest peaks."""
    rounds = [{name: measure(command) for name, command in commands.items()} for _ in range(runs)]
    return {
        name: Usage(
            median(usages[name].wall_s for usages in rounds),
            max(usages[name].peak_rss_bytes for usages in rounds),
            rounds[0][name].stdout,
        )
        for name in commands
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", type=Path, help="a folder with an earlier `kvtune` package")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    logs = {"short rows": short_rows, "long rows": long_rows, "one conversation": one_conversation}
    print_setting({"Data": "synthetic", "Runs": f"median of {arguments.runs}, whole processes"})
    table = []
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.jsonl")
        for name, rows in logs.items():
            progress(name)
            with log.open("w") as file:
                file.writelines(json.dumps(row) + "\n" for row in rows(random.Random(0)))
            commands = {"kvtune": ingest(REPOSITORY, log)}
            if rows is not one_conversation:
                commands["read_json"] = [sys.executable, "-c", _READ_JSON, log]
            if arguments.release:
                commands["release"] = ingest(arguments.release.resolve(), log)
            usages = side_by_side(commands, arguments.runs)
            table += [[name, *cells(program, usages)] for program in usages]
    print_table(["Log", "Program", "Time", "Of kvtune's", "Peak memory", "Fingerprint"], table)


def cells(program: str, usages: dict[str, Usage]) -> list[str]:
    usage = usages[program]
    ratio = f"{usage.wall_s / usages['kvtune'].wall_s:.2f}x"
    fingerprint = json.loads(usage.stdout)["trace"]["fingerprint"] if usage.stdout else ""
    return [program, seconds(usage.wall_s), ratio, mebibytes(usage.peak_rss_bytes), fingerprint]


if __name__ == "__main__":
    main()
