"""Options that several commands share. Heavy modules are imported only once a command runs."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, TypeVar

from typer import Option

from kvtune.errors import InputError
from kvtune.records.choices import HitRule
from kvtune.units import Size, parse_bytes_per_s, parse_size

if TYPE_CHECKING:
    from kvtune.models.cost import CostModel
    from kvtune.models.replica import Replica

Value = TypeVar("Value")

SIZE_FORMS = "48GiB, 500GB, 2Mtokens or 4000blocks"
_THOUSANDS = re.compile(r"(^|,)\d{1,3},\d{3}")
_MODEL_HELP = "A preset (see `kvtune list models`), a config.json or a Hugging Face id."

HitRuleOption = Annotated[
    HitRule, Option(help="Count leading cached blocks, as engines do, or any cached block.")
]


def parsed(flag: str, text: str, parse: Callable[[str], Value]) -> Value:
    """Parse an option's value, and name the option if that fails."""
    try:
        return parse(text)
    except InputError as error:
        raise InputError(f"{flag}: {error}") from None


def parsed_if_given(flag: str, text: str | None, parse: Callable[[str], Value]) -> Value | None:
    return None if text is None else parsed(flag, text, parse)


def parsed_list(flag: str, texts: list[str] | None, parse: Callable[[str], Value]) -> list[Value]:
    """Parse an option that may be repeated, and whose values may be joined by commas."""
    for text in texts or ():
        if _THOUSANDS.search(text):
            raise InputError(f"{flag} {text}: commas separate values. Write 4000, not 4,000.")
    return [parsed(flag, part.strip(), parse) for text in texts or () for part in text.split(",")]


def parsed_pairs(flag: str, texts: list[str] | None, kind: str, example: str) -> dict[str, str]:
    """Parse a repeated NAME=VALUE option, whose names are of one `kind` and in any case."""
    pairs: dict[str, str] = {}
    for text in texts or ():
        name, _, value = (part.strip() for part in text.partition("="))
        if not value or name.lower() in pairs:
            raise InputError(f"{flag} {text}: give each {kind} once, like {flag} {example}.")
        pairs[name.lower()] = value
    return pairs


@dataclass(frozen=True, kw_only=True)
class TierOptions:
    hbm: Annotated[
        str | None,
        Option(metavar="SIZE", help=f"KV cache per replica: {SIZE_FORMS}. [default: estimated]"),
    ] = None
    dram: Annotated[str | None, Option(metavar="SIZE", help="Host memory per replica.")] = None
    ssd: Annotated[str | None, Option(metavar="SIZE", help="Disk per replica.")] = None

    def sizes(self) -> dict[str, Size]:
        given = {tier: text for tier, text in vars(self).items() if text is not None}
        return {tier: parsed(f"--{tier}", text, parse_size) for tier, text in given.items()}


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    model: Annotated[str | None, Option("--model", metavar="M", help=_MODEL_HELP)] = None
    tp: Annotated[int, Option(min=1, metavar="N", help="GPUs that a replica is split over.")] = 1
    kv_dtype: Annotated[str, Option(metavar="TYPE", help="bf16, fp8, int8 or int4.")] = "bf16"

    def replica(self) -> "Replica | None":
        if self.model is not None:
            return self._replica_of(self.model, "h100")  # sizes and FLOPs are those of any GPU
        if self != ModelOptions():
            raise InputError("--tp and --kv-dtype size a model's KV cache. Add --model.")
        return None

    def _replica_of(self, model: str, gpu: str) -> "Replica":
        from kvtune.models.catalog import load_model
        from kvtune.models.gpus import load_gpu
        from kvtune.models.replica import Replica

        return Replica(load_model(model), load_gpu(gpu), self.tp, self.kv_dtype.lower())


@dataclass(frozen=True, kw_only=True)
class ServerOptions(ModelOptions):
    model: Annotated[str, Option("--model", metavar="M", help=_MODEL_HELP)] = field()
    gpu: Annotated[str, Option(metavar="NAME", help="See `kvtune list gpus`.")] = "h100"
    utilization: Annotated[
        float | None, Option(metavar="SHARE", help="Of peak FLOP/s in prefill. [default: 0.5]")
    ] = None
    host_bandwidth: Annotated[
        str | None, Option(metavar="RATE", help="From DRAM to each GPU. [default: 40GB/s]")
    ] = None
    ssd_bandwidth: Annotated[
        str | None, Option(metavar="RATE", help="From SSD, per replica. [default: 6GB/s]")
    ] = None
    calibration: Annotated[
        str | None, Option(metavar="FILE", help="Rates from `validate --write-calibration`.")
    ] = None

    def cost_model(self) -> "CostModel":
        from kvtune.models.cost import CostModel

        return self.with_rates(CostModel.for_replica(self._replica_of(self.model, self.gpu)))

    def with_rates(self, cost: "CostModel") -> "CostModel":
        from kvtune.records.calibration import Calibration
        from kvtune.records.stored import read_stored

        host = parsed_if_given("--host-bandwidth", self.host_bandwidth, parse_bytes_per_s)
        ssd = parsed_if_given("--ssd-bandwidth", self.ssd_bandwidth, parse_bytes_per_s)
        if self.calibration is not None:
            cost = cost.calibrated(read_stored(self.calibration, Calibration, "--calibration"))
        return cost.overridden(
            utilization=self.utilization, host_bytes_per_s=host, ssd_bytes_per_s=ssd
        )
