"""Time `kvtune explain` beside `simulate`, and at ten times the size with 10,000 tenants."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

from measure import KVTUNE, measure
from report import mebibytes, print_setting, print_table, seconds

from kvtune.records.choices import BreakKind
from kvtune.traces.store import write_store
from kvtune.traces.synth.generate import generate

TENANTS = 10_000
FLEET = "--model llama-3.1-8b --replicas 8 --hbm 20GiB --dram 40GiB --router round-robin --json"


def synthetic(requests: int, folder: Path) -> Path:
    trace = generate("chat", requests=requests, planted=BreakKind.VARYING_VALUE, block_tokens=64)
    assert trace.conversation is not None
    tenants = replace(trace, tenant=trace.conversation % TENANTS, tenant_ids=())
    write_store(tenants, path := folder / f"{requests}.parquet")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conversation")
    print_setting({"Fleet": FLEET})
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        traces = {"Mooncake": Path(parser.parse_args().conversation)}
        traces |= {f"Chat, {n:,}": synthetic(n, Path(folder)) for n in (20_000, 200_000)}
        measure([KVTUNE, "explain", traces["Mooncake"], *FLEET.split()])  # it compiles
        for name, path in traces.items():
            runs = [
                measure([KVTUNE, each, path, *FLEET.split()]) for each in ("simulate", "explain")
            ]
            rows.append(
                [name, *(f"{seconds(r.wall_s)}, {mebibytes(r.peak_rss_bytes)}" for r in runs)]
            )
    print_table(["Trace", "simulate", "explain"], rows)


if __name__ == "__main__":
    main()
