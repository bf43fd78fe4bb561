"""The options that describe a deployment: model, GPUs, tiers and replicas."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from kvtune.commands.options import FileUse, Options, option, share
from kvtune.commands.parsing import parsed, parsed_document, parsed_if_given
from kvtune.errors import InputError
from kvtune.records.calibration import Calibration
from kvtune.records.choices import ArrivalRule, EngineName
from kvtune.records.media import Medium
from kvtune.records.plan import StoredPlan
from kvtune.records.recommendation import MOST_REPLICAS
from kvtune.units import parse_bytes_per_s, parse_duration_s, parse_size

if TYPE_CHECKING:
    from kvtune.advice.fleet_spec import FleetSpec
    from kvtune.models.cost import CostModel
    from kvtune.models.replica import Replica

_SECTION = "Model and hardware"

DEFAULT_GPU = "h100"
SIZE_FORMS = "48GiB, 500GB, 2Mtokens or 4000blocks"

MODEL = option(
    "M",
    "A preset (`kvtune list models`), a checkpoint, a Hugging Face id or a .toml.",
    file=FileUse.INPUT,
)
CALIBRATION = option(
    "FILE", "Rates from `validate --write-calibration`, or fitted ones.", file=FileUse.INPUT
)


class ModelOptions(Options, section=_SECTION):
    model: str | None = MODEL
    tp: int | None = option("N", "GPUs of one replica.", usual=1, at_least=1)
    kv_dtype: str | None = option("TYPE", "bf16, fp8, int8 or int4.", usual="the model's")
    weight_dtype: str | None = option("TYPE", "bf16, fp8, nvfp4, mxfp4 or int4.", usual="its own")
    state_dtype: str | None = option("TYPE", "Of recurrent layers: auto or float32.", usual="auto")
    dcp: int | None = option("N", "Decode context parallelism, within --tp.", usual=1, at_least=1)

    def replica(self) -> "Replica | None":
        from kvtune.models.catalog import load_model
        from kvtune.models.gpus import load_gpu
        from kvtune.models.replica import Replica

        given = self._replica_fields()
        if self.model is not None:
            gpu = given.pop("gpu", None) or load_gpu(DEFAULT_GPU)
            return Replica(load_model(self.model), gpu, **given)
        if stated := [name for name, value in given.items() if value not in (1, "bf16", "auto")]:
            flag = self.DECLARED[stated[0]].flag
            raise InputError(f"{flag} says how a model is served. Add --model.")
        return None

    def _replica_fields(self) -> dict[str, Any]:
        """Those that were given."""
        dtypes = {name: getattr(self, name) for name in ("kv_dtype", "weight_dtype", "state_dtype")}
        sizes = {"tp": self.tp, "dcp": self.dcp}
        return _given(sizes) | {name: text.lower() for name, text in _given(dtypes).items()}


class ServerOptions(ModelOptions, section=_SECTION):
    gpu: str | None = option(
        "NAME",
        "See `kvtune list gpus`. State changes like h100:memory=94GB.",
        usual=DEFAULT_GPU,
    )
    ep: int | None = option("N", "GPUs that divide the experts.", usual=1, at_least=1)
    attention_dp: int | None = option(
        "N", "Ranks of --tp GPUs in a server, each with its own cache.", usual=1, at_least=1
    )
    gpu_memory_utilization: float | None = share(
        "Of a GPU's memory, as the engine's own flag.", usual="the engine's", above=0
    )
    hbm: str | None = option("SIZE", f"KV cache per replica: {SIZE_FORMS}.", usual="estimated")
    num_gpu_blocks: int | None = option(
        "N", "As vLLM reports them, in place of --hbm.", at_least=2, at_most=2**31
    )
    dram: str | None = option("SIZE", "Host memory per replica, like 512GiB.")
    ssd: str | None = option("SIZE", "Disk per replica, like 4TiB.")
    shared: str | None = option("SIZE", "One store for the whole fleet, like 8TiB.")
    replicas: int | None = option(
        "N", "That share the traffic.", usual=1, at_least=1, at_most=MOST_REPLICAS
    )
    prefill_replicas: int | None = option(
        "N", "Of those, only prefill; the rest decode.", usual=0, at_least=0, at_most=MOST_REPLICAS
    )
    decode_tp: int | None = option("N", "Of the decode replicas.", usual="--tp", at_least=1)
    decode_ep: int | None = option("N", "Of the decode replicas.", usual="--ep", at_least=1)
    decode_attention_dp: int | None = option(
        "N", "Of the decode replicas.", usual="--attention-dp", at_least=1
    )
    arrivals: ArrivalRule | None = option(
        "", "after-answer holds a turn until the last is answered.", usual=ArrivalRule.TIMED
    )
    engine: EngineName | None = option(
        "", "Whose policies and flags; any lifts all limits.", usual=EngineName.VLLM
    )
    utilization: float | None = share("Of peak FLOP/s in prefill.", usual="fitted", at_least=0.001)
    host_bandwidth: str | None = option("RATE", "DRAM to each GPU.", usual="43GB/s")
    ssd_bandwidth: str | None = option("RATE", "SSD to a replica.", usual="6GB/s")
    shared_bandwidth: str | None = option("RATE", "Shared store to all replicas.", usual="40GB/s")
    transfer_bandwidth: str | None = option("RATE", "Prefill to decode, per GPU.", usual="40GB/s")
    front_end_time: str | None = option(
        "TIME", "That a request spends outside the engine.", usual="fitted"
    )
    calibration: str | None = CALIBRATION

    def fleet(self, plan: StoredPlan | None = None, **chosen: Any) -> "FleetSpec":
        """The plan's fleet, or else a default one, with all that was given in its place."""
        from kvtune.advice.fleet_spec import FleetSpec
        from kvtune.advice.stored_plan import planned_fleet
        from kvtune.models.cost import CostModel
        from kvtune.sim.deployment import SHARDING

        if plan:
            fleet = planned_fleet(plan, self.model, **self._replica_fields())
        elif replica := self.model and self.replica():
            fleet = FleetSpec(cost=CostModel.for_replica(replica))
        else:
            raise InputError("no model is named. Add --model, or --plan.")
        sizes = {
            tier.value: parsed(f"--{tier}", text, parse_size)
            for tier in Medium
            if (text := getattr(self, tier))
        }
        if self.hbm and self.num_gpu_blocks:
            raise InputError("--hbm and --num-gpu-blocks both size the pool. Keep one of them.")
        sharding = _given({key: getattr(self, f"decode_{key}") for key in SHARDING})
        if sharding and not (self.prefill_replicas or fleet.prefill_servers):
            flag = self.DECLARED[f"decode_{next(iter(sharding))}"].flag
            raise InputError(f"{flag} is for replicas that only decode. Add --prefill-replicas.")
        chosen |= {"servers": self.replicas, "prefill_servers": self.prefill_replicas}
        chosen |= {"engine": self.engine, "gpu_blocks": self.num_gpu_blocks}
        return replace(
            fleet,
            cost=self._with_rates(fleet.cost),
            sizes={**fleet.sizes, **sizes},
            policies=fleet.policies if self.engine in (None, fleet.engine) else {},
            batching={**fleet.batching, **chosen.pop("batching", {})},
            decode_sharding={**fleet.decode_sharding, **sharding},
            arrivals=self.arrivals or fleet.arrivals,
            **_given(chosen),
        )

    def _replica_fields(self) -> dict[str, Any]:
        from kvtune.models.gpus import load_gpu

        fields = {
            "gpu": load_gpu(self.gpu) if self.gpu else None,
            "ep": self.ep,
            "attention_dp": self.attention_dp,
            "memory_share": self.gpu_memory_utilization,
        }
        return super()._replica_fields() | _given(fields)

    def _with_rates(self, cost: "CostModel") -> "CostModel":
        rates = {
            f"{link}_bytes_per_s": parsed_if_given(
                f"--{link}-bandwidth", getattr(self, f"{link}_bandwidth"), parse_bytes_per_s
            )
            for link in ("host", "ssd", "shared", "transfer")
        }
        if self.calibration is not None:
            cost = cost.calibrated(parsed_document("--calibration", self.calibration, Calibration))
        return cost.overridden(
            utilization=self.utilization,
            **rates,
            front_end_s=parsed_if_given("--front-end-time", self.front_end_time, parse_duration_s),
        )


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
