"""Hold the pick of `kvtune size` against every cheaper fleet of a grid, on three workloads.

The grid has H100 and H200, each --tp that is searched, both KV types, every router and split, seven
sizes of DRAM and SSD, and LRU or the plug-in.
"""

import argparse
import itertools
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from measure import KVTUNE, measure
from report import print_setting, print_table, progress, verdict

from kvtune.advice.fleet_search.outcomes import GoalTrial, Outcomes
from kvtune.advice.fleet_search.space import Choice, Space
from kvtune.cache.plan import TierSpec
from kvtune.commands.size import SizeOptions, size
from kvtune.commands.source import TraceSource
from kvtune.policies.spec import PolicySpec
from kvtune.sim.sweep import Sweeper
from kvtune.units import GIB

MOST_EXCESS = 0.03
PRICES = {"gpu_price": "h100=2.5,h200=3", "dram_price": 0.5, "ssd_price": 0.05}
MEMORIES_GIB_PER_GPU = [  # DRAM and SSD
    (0, 0),
    *((dram, 0) for dram in (64, 128, 256, 512)),
    *((16, ssd) for ssd in (512, 4096)),
]
PLUGINS = {"hbm": "vllm-forecast", "dram": "vllm-offload-forecast"}  # tried in the lower of the two


def workloads(conversation: str, agentic: str, folder: Path) -> dict[str, dict[str, Any]]:
    chat = folder / "chat.parquet"
    measure([KVTUNE, "synth", "chat", "-o", chat, "--requests", 400, "--requests-per-s", 25])
    return {
        "Mooncake, 4 minutes": {
            "traces": conversation,
            "until": "4min",
            "model": "qwen3-32b",
            "tp": "2,4",
            "slo": "ttft-p90=4s",
        },
        "Agentic, a sample": {
            "traces": agentic,
            "sample": 0.2,
            "until": "25min",
            "model": "qwen3-coder-30b-a3b",
            "tp": "1,2",
            "slo": "ttft-p90=2.2s",
        },
        "Chat (synthetic)": {
            "traces": str(chat),
            "model": "qwen3-32b",
            "tp": "2",
            "slo": "ttft-p95=1s,tpot-p90=25ms",
        },
    }


def fleets_of(space: Space, shape: int, servers: int) -> Iterator[Choice]:
    gpus = space.shapes[shape].cost.replica.tp
    for prefill, (dram, ssd), has_plugin in itertools.product(
        range(servers), MEMORIES_GIB_PER_GPU, (False, True)
    ):
        tier = "dram" if dram else "hbm"
        policies = ((tier, TierSpec(PolicySpec.parse(PLUGINS[tier]), 0)),) * has_plugin
        fleet = Choice(shape, servers, space.routers[0], prefill, policies=policies)
        fleet = fleet.with_memory({"dram": dram * gpus * GIB, "ssd": ssd * gpus * GIB})
        routers = space.routers if (prefill or servers) > 1 else space.routers[:1]
        yield from (replace(fleet, router=router) for router in routers)


def cheaper_fleets(outcomes: Outcomes, cost_per_month: float) -> Iterator[Choice]:
    space = outcomes.space
    for shape, servers in itertools.product(range(len(space.shapes)), range(1, 257)):
        if outcomes.expense(Choice(shape, servers, space.routers[0]))[0] < cost_per_month:
            fleets = fleets_of(space, shape, servers)
            yield from (fleet for fleet in fleets if outcomes.expense(fleet)[0] < cost_per_month)


def compare(name: str, values: Mapping[str, Any]) -> list[str]:
    source, options = TraceSource.from_values(values), SizeOptions.from_values(values)
    source = source.kept_in_memory()
    report = size(source, options)
    if report.best is None or (cost := report.best.cost_per_month) is None:
        raise SystemExit(f"{name}: size found no fleet.")
    space, trial = options.space(), GoalTrial(source.load(), options.latency_goals())
    outcomes = Outcomes(trial, space, [options.prices_of(s) for s in space.shapes], Sweeper())
    grid = list(cheaper_fleets(outcomes, cost))
    progress(f"{name}: {len(grid):,} fleets cost less than {report.best}")
    outcomes.run(grid)
    meeting = sorted((c for c in grid if outcomes.ratio(c) <= 1), key=outcomes.expense)
    least = outcomes.expense(meeting[0])[0] if meeting else cost
    progress(f"The cheapest of them that meets the goal: {meeting[:1]}")
    counts = (len(report.candidates), cost, len(grid), len(meeting), least)
    excess = cost / least - 1
    return [name, *(f"{n:,.0f}" for n in counts), f"{excess:.1%}", verdict(excess <= MOST_EXCESS)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conversation")
    parser.add_argument("agentic")
    arguments = parser.parse_args()
    print_setting({"Prices": PRICES})
    with tempfile.TemporaryDirectory() as folder:
        cases = workloads(arguments.conversation, arguments.agentic, Path(folder))
        rows = [compare(name, values | PRICES) for name, values in cases.items()]
    header = ["Workload", "Searched", "Pick", "Cheaper in the grid", "That meet the goal"]
    print_table([*header, "Best", "Excess", f"At most {MOST_EXCESS:.0%}"], rows)


if __name__ == "__main__":
    main()
