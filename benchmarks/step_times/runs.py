"""Measured runs, read from tables, and what `kvtune simulate` gives for each."""

import csv
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np

from kvtune.advice.fleet_spec import FleetSpec
from kvtune.engines.registry import ENGINES
from kvtune.engines.vllm.batching import default_batching
from kvtune.errors import InputError
from kvtune.models.catalog import load_model
from kvtune.models.cost import CostModel
from kvtune.models.gpus import load_gpu
from kvtune.models.links import default_links
from kvtune.models.model import Model
from kvtune.models.replica import Replica
from kvtune.records.calibration import StepConstants
from kvtune.records.choices import EngineName, RouterName
from kvtune.sim.deployment import SHARDING
from kvtune.sim.fleet import run_fleet
from kvtune.sim.fleet_run import FleetRun
from kvtune.traces.prefixes import NO_REQUEST, Prefixes, tree_of
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Int64s
from kvtune.units import Size

SINGLE, DRAM_HIT, INFERENCEX = "single", "dram-hit", "inferencex"
_PAGE_TOKENS = 64
_REQUESTS_PER_CLIENT = 10
_SINGLE_OUTPUT_TOKENS = 64
_RAISED_MEMORY_SHARE = 0.95


@dataclass(frozen=True)
class Run:
    """A time that wasn't measured is NaN. Where servers are split, `replica` prefills."""

    replica: Replica
    engine: EngineName
    protocol: str
    input_tokens: int
    output_tokens: int
    concurrency: int
    step_tokens: int
    recv_interval: int
    ttft_s: float
    tpot_s: float
    servers: int = 1
    prefill_servers: int = 0
    decode_sharding: Mapping[str, int] = field(default_factory=dict)

    @property
    def pair(self) -> tuple[str, str]:
        return self.replica.model.name, self.replica.gpu.name

    def lengths(self) -> tuple[Int64s, Int64s]:
        """InferenceX draws each from 0.8 to 1 times the stated one."""
        count = (
            1 if self.protocol in (SINGLE, DRAM_HIT) else _REQUESTS_PER_CLIENT * self.concurrency
        )
        rng, least = np.random.default_rng(0), 0.8 if self.protocol == INFERENCEX else 1.0
        inputs, outputs = (
            rng.integers(round(least * most), most + 1, count)
            for most in (self.input_tokens, self.output_tokens)
        )
        return inputs, outputs

    def cost(self, constants: StepConstants) -> CostModel:
        return CostModel(
            self.replica, constants, default_links(self.replica.tp), engine=self.engine
        )

    def fills_hbm(self) -> bool:
        """Then its times say more about the pool's size than about steps."""
        inputs, outputs = self.lengths()
        held_bytes = (
            self.concurrency * (inputs + outputs / 2).mean() * self.replica.kv_bytes_per_token
        )
        return bool(held_bytes > 0.95 * self.replica.hbm_for_kv_bytes())


def read_runs(path: Path, checkpoints: Path | None) -> list[Run]:
    """A table with a `metric` column has single requests, and any other has runs under load."""
    rows = _rows(path)
    runs = (_single(r, checkpoints) if "metric" in r else _loaded(r, checkpoints) for r in rows)
    return [run for run in runs if run]


def read_split_runs(path: Path, checkpoints: Path | None) -> list[Run]:
    """Runs with separate prefill and decode servers."""
    return [_split(row, checkpoints) for row in _rows(path)]


def simulated(run: Run, constants: StepConstants) -> tuple[float, float]:
    """Mean TTFT and TPOT."""
    done = served(run, constants)
    ttft_s = done.ttft_s[-1] if run.protocol == DRAM_HIT else done.ttft_s.mean()
    return float(ttft_s), done.tpot_mean_s or np.nan


def served(run: Run, constants: StepConstants) -> FleetRun:
    """No two prompts share a block, but for a hit in DRAM."""
    inputs, outputs = run.lengths()
    seen, source, sizes = np.zeros_like(inputs), np.full_like(inputs, NO_REQUEST), {}
    if run.protocol == DRAM_HIT:  # the second prompt pushes the first out of HBM
        inputs, outputs = np.repeat(inputs, 3), np.ones(3, np.int64)
        seen, source = inputs // _PAGE_TOKENS * [0, 0, 1], np.array([NO_REQUEST, NO_REQUEST, 0])
        tokens = {"hbm": run.input_tokens + _PAGE_TOKENS, "dram": 4 * run.input_tokens}
        sizes = {tier: Size(count, "tokens", "") for tier, count in tokens.items()}
    tree, last_run = tree_of(Prefixes(seen, source), inputs // _PAGE_TOKENS)
    trace = Trace(tree, _PAGE_TOKENS, np.zeros(len(inputs)), last_run, inputs, outputs)
    batching = {
        "max_num_batched_tokens": run.step_tokens,
        "scheduler_recv_interval": run.recv_interval,
    }
    fleet = FleetSpec(
        cost=run.cost(constants),
        sizes=sizes,
        batching=batching,
        engine=run.engine,
        concurrency=run.concurrency,
        servers=run.servers,
        prefill_servers=run.prefill_servers,
        decode_sharding=run.decode_sharding,
        router=RouterName.ROUND_ROBIN,
    )
    try:
        deployment = fleet.deploy(trace).deployment
    except InputError:  # the run took place, so it had more memory than the engine's default
        replica = replace(run.replica, memory_share=_RAISED_MEMORY_SHARE)
        fleet = replace(fleet, cost=replace(fleet.cost, replica=replica))
        deployment = fleet.deploy(trace).deployment
    return run_fleet(trace, deployment)


def with_default_polling(run: Run) -> Run:
    return replace(run, recv_interval=1)


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def _split(row: dict[str, str], checkpoints: Path | None) -> Run:
    """The KV type is that of InferenceX's undivided runs, and the scheduler has its defaults."""
    batching = ENGINES[EngineName(row["engine"])].default_batching(load_gpu(row["gpu"]))
    assumed = {
        "protocol": INFERENCEX,
        "kv_dtype": "fp8" if row["gpu"] == "b200" else "bf16",
        "step_tokens": str(batching.max_num_batched_tokens),
        "scheduler_recv_interval": str(batching.scheduler_recv_interval),
    }
    prefill_sharding = {key: row[f"prefill_{key}"] for key in SHARDING}
    prefill_servers = int(row["prefill_replicas"])
    return replace(
        _loaded(assumed | row | prefill_sharding, checkpoints),
        servers=prefill_servers + int(row["decode_replicas"]),
        prefill_servers=prefill_servers,
        decode_sharding={key: int(row[f"decode_{key}"]) for key in SHARDING},
    )


def _loaded(row: dict[str, str], checkpoints: Path | None) -> Run:
    engine, protocol = EngineName(row["engine"]), row.get("protocol") or "fixed"
    concurrency, interval = int(row["concurrency"]), 1
    if (engine, protocol, row["gpu"]) == (EngineName.SGLANG, INFERENCEX, "b200"):
        interval = 30 if concurrency >= 16 else 10  # as its launch scripts set it
    return Run(
        _replica(row, checkpoints),
        engine,
        protocol,
        *(int(row[key]) for key in ("input_tokens", "output_tokens")),
        concurrency,
        int(row["step_tokens"]),
        int(row.get("scheduler_recv_interval") or interval),
        ttft_s=np.nan if protocol == "unknown" else float(row["ttft_mean_ms"]) / 1000,
        tpot_s=float(row["tpot_mean_ms"]) / 1000,
    )


def _single(row: dict[str, str], checkpoints: Path | None) -> Run | None:
    """Rows of speed-ups give no time."""
    if not row["metric"].endswith("_ms"):
        return None
    replica, time_s = _replica(row, checkpoints), float(row["value"]) / 1000
    is_ttft = row["metric"].startswith("ttft")
    return Run(
        replica,
        EngineName.VLLM,
        DRAM_HIT if row["cache_tier"] == "dram" else SINGLE,
        int(row["input_tokens"]),
        1 if is_ttft else _SINGLE_OUTPUT_TOKENS,
        concurrency=1,
        step_tokens=default_batching(replica.gpu).max_num_batched_tokens,
        recv_interval=1,
        ttft_s=time_s if is_ttft else np.nan,
        tpot_s=np.nan if is_ttft else time_s,
    )


def _replica(row: dict[str, str], checkpoints: Path | None) -> Replica:
    name = str(checkpoints / row["checkpoint"]) if checkpoints else row["checkpoint"]
    sizes = int(row["tp"]), int(row.get("ep") or 1), int(row.get("attention_dp") or 1)
    return _cached_replica(name, row["gpu"], *sizes, row["kv_dtype"], row["weight_dtype"] or None)


@cache
def _cached_replica(
    name: str, gpu: str, tp: int, ep: int, ranks: int, kv: str, weights: str | None
) -> Replica:
    return Replica(_model(name), load_gpu(gpu), tp, kv, weights, ep=ep, attention_dp=ranks)


@cache
def _model(name: str) -> Model:
    return load_model(name)
