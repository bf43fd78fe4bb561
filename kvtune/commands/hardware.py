"""The options that describe a deployment: model, GPUs, tiers and replicas."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from kvtune.commands.options import FileUse, Options, option, share
from kvtune.commands.parsing import parsed, parsed_document, parsed_if_given
from kvtune.errors import InputError
from kvtune.records.calibration import Calibration
from kvtune.records.choices import EngineName
from kvtune.records.media import Medium
from kvtune.records.recommendation import MOST_REPLICAS, Recommendation
from kvtune.units import parse_bytes_per_s, parse_size

if TYPE_CHECKING:
    from kvtune.advice.fleet_spec import FleetSpec
    from kvtune.models.cost import CostModel
    from kvtune.models.replica import Replica

_SECTION = "Model and hardware"

DEFAULT_GPU = "h100"
DEFAULT_KV_DTYPE = "bf16"
SIZE_FORMS = "48GiB, 500GB, 2Mtokens or 4000blocks"

MODEL = option(
    "M",
    "A preset (see `kvtune list models`), a config.json or a Hugging Face id.",
    file=FileUse.INPUT,
)
CALIBRATION = option("FILE", "Rates from `validate --write-calibration`.", file=FileUse.INPUT)


def price(help: str) -> Any:
    return option("PRICE", help, at_least=0, at_most=10**12)  # keeps every product finite


GPU_PRICE = price("Of one GPU for an hour, in any currency.")


class ModelOptions(Options, section=_SECTION):
    model: str | None = MODEL
    tp: int | None = option("N", "GPUs of one replica.", usual=1, at_least=1)
    kv_dtype: str | None = option("TYPE", "bf16, fp8, int8 or int4.", usual=DEFAULT_KV_DTYPE)

    def replica(self, gpu: str = DEFAULT_GPU) -> "Replica | None":
        """Sizes and FLOPs are the same on any GPU."""
        from kvtune.models.catalog import load_model
        from kvtune.models.gpus import load_gpu
        from kvtune.models.replica import Replica

        tp, kv_dtype = self.tp or 1, (self.kv_dtype or DEFAULT_KV_DTYPE).lower()
        if self.model is not None:
            return Replica(load_model(self.model), load_gpu(gpu), tp, kv_dtype)
        if (tp, kv_dtype) != (1, DEFAULT_KV_DTYPE):
            raise InputError("--tp and --kv-dtype size a model's KV cache. Add --model.")
        return None


class ServerOptions(ModelOptions, section=_SECTION):
    gpu: str | None = option("NAME", "See `kvtune list gpus`.", usual=DEFAULT_GPU)
    hbm: str | None = option("SIZE", f"KV cache per replica: {SIZE_FORMS}.", usual="estimated")
    dram: str | None = option("SIZE", "Host memory per replica, like 512GiB.")
    ssd: str | None = option("SIZE", "Disk per replica, like 4TiB.")
    replicas: int | None = option(
        "N", "That share the traffic.", usual=1, at_least=1, at_most=MOST_REPLICAS
    )
    engine: EngineName | None = option(
        "", "Whose policies and flags; any lifts all limits.", usual=EngineName.VLLM
    )
    utilization: float | None = share("Of peak FLOP/s in prefill.", usual=0.5, at_least=0.001)
    host_bandwidth: str | None = option("RATE", "DRAM to each GPU.", usual="40GB/s")
    ssd_bandwidth: str | None = option("RATE", "SSD to a replica.", usual="6GB/s")
    calibration: str | None = CALIBRATION

    def fleet(self, plan: Recommendation | None = None, **chosen: Any) -> "FleetSpec":
        """The plan's fleet, or else a default one, with all that was given in its place."""
        from kvtune.advice.fleet_spec import FleetSpec
        from kvtune.advice.stored_plan import planned_fleet
        from kvtune.models.cost import CostModel

        if plan:
            kv_dtype = self.kv_dtype and self.kv_dtype.lower()
            fleet = planned_fleet(plan, self.model, self.gpu, self.tp, kv_dtype)
        elif replica := self.model and self.replica(self.gpu or DEFAULT_GPU):
            fleet = FleetSpec(cost=CostModel.for_replica(replica))
        else:
            raise InputError("no model is named. Add --model, or --plan.")
        sizes = {
            tier.value: parsed(f"--{tier}", text, parse_size)
            for tier in Medium
            if (text := getattr(self, tier))
        }
        chosen |= {"engine": self.engine, "replicas": self.replicas}
        return replace(
            fleet,
            cost=self._with_rates(fleet.cost),
            sizes={**fleet.sizes, **sizes},
            policies=fleet.policies if self.engine in (None, fleet.engine) else {},
            batching={**fleet.batching, **chosen.pop("batching", {})},
            **{name: value for name, value in chosen.items() if value is not None},
        )

    def _with_rates(self, cost: "CostModel") -> "CostModel":
        host = parsed_if_given("--host-bandwidth", self.host_bandwidth, parse_bytes_per_s)
        ssd = parsed_if_given("--ssd-bandwidth", self.ssd_bandwidth, parse_bytes_per_s)
        if self.calibration is not None:
            cost = cost.calibrated(parsed_document("--calibration", self.calibration, Calibration))
        return cost.overridden(
            utilization=self.utilization, host_bytes_per_s=host, ssd_bytes_per_s=ssd
        )
