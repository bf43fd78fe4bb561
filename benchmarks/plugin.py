"""Serve loads with vLLM's real engine core and the printed flags, beside kvtune's predictions.

The GPU is stubbed out and takes kvtune's own step times, so this checks scheduling and caching.
Run it from the repository's root after `make test-engines`, with KVTUNE_ENGINES_PYTHON set.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from report import print_setting, print_table, progress

from kvtune.traces.load import load_trace

sys.path.append(str(Path(__file__).parents[1]))
from tests.support.served_plans import compare

MODEL = "llama-3.1-8b"
HEADER = ["Load", "Plug-in", "Hits predicted", "Served", "p90 TTFT predicted", "Served"]
COSTS = ["Added ms a request", "p99 ms a step"]


def rows_of(name: str, path: str, sizes: dict[str, str], tp: int) -> list[list[str]]:
    trace, rows, lru_ms = load_trace([path]), [], 0.0
    for plugins in ([], list(sizes)[-1:]):
        progress(f"{name}, {sizes}, plug-ins in {plugins}")
        with tempfile.TemporaryDirectory() as folder:
            found = compare(Path(folder), trace, MODEL, sizes, plugins, tp)
        steps_ms = 1000 * found.served["cache_steps_s"]
        lru_ms = lru_ms or steps_ms.sum()
        ttfts_s = (found.predicted.ttft_s, found.served["ttft_s"])
        rows.append(
            [
                f"{name}, {' + '.join(sizes.values())}",
                " ".join(plugins).upper() or "None",
                *(f"{ratio:.1%}" for ratio in found[:2]),
                *(f"{np.nanpercentile(ttft_s, 90):.3g} s" for ttft_s in ttfts_s),
                f"{(steps_ms.sum() - lru_ms) / len(trace):.2f}",
                f"{np.percentile(steps_ms, 99):.2f}",
            ]
        )
        progress(str(rows[-1]))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conversation")
    conversation, chat = parser.parse_args().conversation, "sample_traces/chat.jsonl.gz"
    print_setting({"Model": MODEL})
    rows = rows_of("Chat", chat, {"hbm": "16GiB", "dram": "64GiB"}, tp=1)
    rows += rows_of("Chat", chat, {"hbm": "40GiB", "dram": "80GiB"}, tp=1)
    rows += rows_of("Mooncake", conversation, {"hbm": "256GiB"}, tp=4)
    print_table(HEADER + COSTS, rows)


if __name__ == "__main__":
    main()
