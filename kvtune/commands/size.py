from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import msgspec

from kvtune.commands.goals import SLO, LatencyOptions, PriceOptions
from kvtune.commands.hardware import DEFAULT_GPU, MODEL, ServerOptions
from kvtune.commands.options import Texts, option
from kvtune.commands.parsing import parse_router, parsed, parsed_list
from kvtune.commands.progress import SILENT, Progress
from kvtune.commands.source import TraceSource
from kvtune.commands.sweep import SweepOptions
from kvtune.errors import InputError
from kvtune.records.choices import RouterName
from kvtune.records.common import Notice
from kvtune.records.fleet_size import FleetSize
from kvtune.records.media import Medium
from kvtune.records.prices import Prices
from kvtune.records.recommendation import MOST_REPLICAS
from kvtune.units import parse_size

if TYPE_CHECKING:
    from kvtune.advice.fleet_search.space import Space
    from kvtune.advice.fleet_spec import FleetSpec
    from kvtune.traces.trace import Trace

_USUAL_MOST_REPLICAS = 256
_MOST_SHAPES = 64
_SERVER_GPUS = 8
_ROUTERS = (  # that can be deployed, the likeliest first
    *(RouterName.DYNAMO_TUNED, RouterName.SGLANG, RouterName.LLM_D_PRECISE, RouterName.LLM_D),
    *(RouterName.DYNAMO, RouterName.STICKY, RouterName.LEAST_LOAD, RouterName.ROUND_ROBIN),
)


def _searched(name: str) -> Any:
    return replace(ServerOptions.DECLARED[name], usual="searched")


class SizeOptions(SweepOptions, PriceOptions, LatencyOptions, ServerOptions, section="The search"):
    LEADING = "model slo users gpu tp gpu_price dram_price ssd_price details json"

    model: str = replace(MODEL, required=True)
    slo: Texts = replace(SLO, help="Like ttft-p99=2s or tpot-p90=50ms. Repeatable.", required=True)
    gpu: Texts = option("NAME", "To choose from.", usual=f"those with a price, or {DEFAULT_GPU}")  # type: ignore[assignment]
    tp: Texts = option(
        "N", "GPUs of a replica, to choose from.", usual="1 to 8", number_as_text=True
    )  # type: ignore[assignment]
    gpu_price: Texts = option(  # type: ignore[assignment]
        "PRICE", "Of a GPU for an hour: 3, or h100=2.5,h200=3.", number_as_text=True
    )
    replicas: int | None = _searched("replicas")
    prefill_replicas: int | None = _searched("prefill_replicas")
    kv_dtype: str | None = _searched("kv_dtype")
    dram: str | None = _searched("dram")
    ssd: str | None = _searched("ssd")
    router: Texts = option("R", "To choose from.", usual="all that can be deployed")
    max_replicas: int | None = option(
        "N", "The most to try.", usual=_USUAL_MOST_REPLICAS, at_least=1, at_most=MOST_REPLICAS
    )
    max_dram: str | None = option("SIZE", "The most a replica can have.", usual="512GiB a GPU")
    max_ssd: str | None = option("SIZE", "The most a replica can have.", usual="4TiB a GPU")

    def gpu_prices(self) -> dict[str, float]:
        """By GPU. The price of any other is under the empty name."""
        pairs = parsed_list("--gpu-price", self.gpu_price, _named_price)
        if len(dict(pairs)) < len(pairs):
            raise InputError("--gpu-price prices a GPU twice. Name each, like h100=2.5,h200=3.")
        return dict(pairs)

    def prices_of(self, shape: "FleetSpec") -> Prices:
        known, name = self.gpu_prices(), shape.cost.replica.gpu.base_name
        if known and not known.keys() & {name, ""}:
            raise InputError(f"--gpu-price has no price for {name}. Add one, like {name}=3.")
        values = vars(self) | {"gpu_price": known.get(name, known.get(""))}
        return PriceOptions.from_values(values).prices()

    def space(self) -> "Space":
        from kvtune.advice.fleet_search.space import Space

        least = self.replicas or (self.prefill_replicas or 0) + 1
        most = self.replicas or self.max_replicas or _USUAL_MOST_REPLICAS
        if least > most or most > (self.max_replicas or most):
            raise InputError("this fleet has more replicas than --max-replicas allows. Raise it.")
        limits = {Medium.DRAM.value: self.max_dram, Medium.SSD.value: self.max_ssd}
        for tier, limit in limits.items():
            if (size := getattr(self, tier)) and limit:
                raise InputError(f"--{tier} fixes what --max-{tier} limits. Keep one of them.")
            if size == "0":
                raise InputError(
                    f"--{tier} 0 is no size. For a fleet without, give --max-{tier} 0."
                )
        shapes = list(self._shapes())
        return Space(
            shapes=shapes,
            routers=[*dict.fromkeys(parsed_list("--router", self.router, parse_router))]
            or _ROUTERS,
            least_servers=least,
            most_servers=min(most, MOST_REPLICAS // shapes[0].cost.replica.attention_dp),
            prefill_servers=self.prefill_replicas,
            most_bytes={
                n: parsed(f"--max-{n}", text, _bytes) for n, text in limits.items() if text
            },
            searches_shared=self.shared_price is not None,
        )

    def _shapes(self) -> Iterator["FleetSpec"]:
        """What was given must be possible. Of what is searched, only something must be."""
        from kvtune.models.catalog import load_model
        from kvtune.models.gpus import load_gpu

        named = parsed_list("--gpu", self.gpu, str) or [*filter(None, self.gpu_prices())]
        gpus, model = dict.fromkeys(named or [DEFAULT_GPU]), load_model(self.model)
        for name in self.gpu_prices().keys() - {"", *(load_gpu(gpu).base_name for gpu in gpus)}:
            parsed("--gpu-price", name, load_gpu)
        given_tps = dict.fromkeys(parsed_list("--tp", self.tp, _count))
        tps = given_tps or [tp for tp in model.tp_choices() if tp.bit_count() == 1]
        if len(gpus) * len(given_tps or [1]) > _MOST_SHAPES:
            raise InputError(
                f"--gpu and --tp make {len(gpus) * len(tps):,} kinds of replica, above the limit "
                f"of {_MOST_SHAPES}. Give fewer."
            )
        for gpu in gpus:
            has_fp8 = "fp8" in load_gpu(gpu).matmul_dtypes and model.kv_dtype == "bf16"
            dtypes = [self.kv_dtype] + ["fp8"] * (has_fp8 and not self.kv_dtype)
            shapes: list[FleetSpec] = []
            errors = []
            for tp in tps:
                if shapes and tp > _SERVER_GPUS and not given_tps:
                    break
                try:
                    shapes += [
                        self._shape(gpu, tp, dtype, is_given=bool(given_tps)) for dtype in dtypes
                    ]
                except InputError as error:
                    errors.append(error)
            if errors and (given_tps or not shapes):
                raise errors[-1]
            yield from shapes

    def _shape(self, gpu: str, tp: int, kv_dtype: str | None, is_given: bool) -> "FleetSpec":
        values = vars(self) | {"gpu": gpu, "tp": tp, "kv_dtype": kv_dtype}
        shape = ServerOptions.from_values(values).fleet()
        if not (is_given or self.hbm or self.num_gpu_blocks):
            shape.cost.replica.hbm_for_kv_bytes()
        return shape


def size(source: TraceSource, options: SizeOptions, progress: Progress = SILENT) -> FleetSize:
    """Find the cheapest fleet that meets a latency goal.

    kvtune size trace.jsonl --model qwen3-32b --users 2 --slo ttft-p90=2s
    """
    from kvtune.advice.fleet_search.size import SizeQuestion, size_fleet

    goals, space = options.latency_goals(), options.space()
    prices, users = [options.prices_of(shape) for shape in space.shapes], source.shaping.users or 1
    source = source.kept_in_memory(progress)

    def with_users(factor: float) -> "Trace":
        return replace(source, shaping=replace(source.shaping, users=users * factor)).load()

    with options.sweeper(progress) as sweeper:
        report = size_fleet(source.load(), SizeQuestion(space, goals, prices, with_users), sweeper)
    searched = report.settings["searched"]
    if (options.hbm or options.num_gpu_blocks) and len(searched["gpus"]) * len(searched["tp"]) > 1:
        flag = "--hbm" if options.hbm else "--num-gpu-blocks"
        message = (
            f"{flag} gives every GPU type and --tp the same pool, though more memory would hold "
            "more. Fix --gpu and --tp too, or leave it out."
        )
        report.warnings.append(Notice("one_hbm_size", message))
    if len(searched["gpus"]) > 1 and "" in options.gpu_prices():
        message = "GPUs of several types have one price here. Name each, like h100=2.5,h200=3."
        report.warnings.append(Notice("one_gpu_price", message))
    report.reading = msgspec.to_builtins(source.reading.given())
    return report


def _named_price(text: str) -> tuple[str, float]:
    name, _, price = text.rpartition("=")
    try:
        return name.strip().lower(), float(price)
    except ValueError:
        raise InputError(f"{text!r} is no price. Write it like 3, or like h100=2.5.") from None


def _count(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 7):
        raise InputError(f"{text!r} is no number of GPUs. Write it like 8, or like 2,4,8.")
    return int(text)


def _bytes(text: str) -> int:
    if text == "0":
        return 0
    if (size := parse_size(text)).unit != "bytes":
        raise InputError(f"{text} is not in bytes. Write it like 2TiB, or 0 for none.")
    return size.amount
