"""Options that several commands share. Heavy modules are imported only once a command runs."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

from typer import Argument, Option

from kvtune.cli.console import progress_bar
from kvtune.errors import InputError
from kvtune.records.choices import HitRule
from kvtune.traces.formats import FORMATS
from kvtune.units import parse_bytes_per_s, parse_duration_s

if TYPE_CHECKING:
    from kvtune.deployment.cost import CostModel
    from kvtune.deployment.replica import Replica
    from kvtune.traces.trace import Trace

Value = TypeVar("Value")

SIZE_FORMS = "48GiB, 500GB, 2Mtokens or 4000blocks"
_THOUSANDS = re.compile(r"(^|,)\d{1,3},\d{3}")
_MODEL_HELP = "A preset (see `kvtune list models`), a config.json or a Hugging Face id."

HitRuleOption = Annotated[
    HitRule, Option(help="Count leading cached blocks, as engines do, or any cached block.")
]
JobsOption = Annotated[
    int | None, Option(min=1, max=1024, metavar="N", help="Replays at once. [default: all cores]")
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


@dataclass(frozen=True, kw_only=True)
class TraceOptions:
    traces: Annotated[
        list[str],
        Argument(metavar="TRACE", help="Files, folders or -; plain, gzip, zstd or ingested."),
    ]
    format: Annotated[
        str | None, Option(metavar="NAME", help=f"{', '.join(FORMATS)}. [default: detected]")
    ] = None
    block_size: Annotated[
        int | None, Option(metavar="TOKENS", help="Tokens per id in the file.")
    ] = None
    time_unit: Annotated[
        str | None, Option(metavar="UNIT", help="Of the file's times: s, ms, us or ns.")
    ] = None
    session_gap: Annotated[
        str | None,
        Option(metavar="TIME", help="Between sessions that have no wall clock. [default: 30s]"),
    ] = None
    skip_bad_lines: Annotated[
        bool, Option("--skip-bad-lines", help="Count and report broken lines instead of stopping.")
    ] = False

    def load(self) -> "Trace":
        from kvtune.traces.load import load_trace
        from kvtune.traces.options import ReadOptions

        options = ReadOptions(
            format=self.format,
            block_tokens=self.block_size,
            time_unit=self.time_unit,
            session_gap_s=parsed_if_given("--session-gap", self.session_gap, _seconds),
            skip_bad_lines=self.skip_bad_lines,
        )
        with progress_bar("Reading") as bar:
            return load_trace(self.traces, options, bar.set)

    def check_output(self, flag: str, output: Path | None) -> None:
        """Refuse a file that would replace a trace, or a `-` that would name a file."""
        if output is None:
            return
        if str(output) == "-":
            raise InputError(f"{flag} can't go to standard output. Name a file.")
        written = output.resolve()
        if not written.parent.is_dir():
            raise InputError(f"{flag} {output}: its folder doesn't exist. Create it first.")
        read = {Path(trace).resolve() for trace in self.traces}
        if written in read or (written.parent in read and written.exists()):
            raise InputError(f"{output}: is among the traces being read. Write to another file.")


def _seconds(text: str) -> float:
    return parse_duration_s(f"{text}s" if text.replace(".", "", 1).isdecimal() else text)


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
        from kvtune.deployment.gpus import load_gpu
        from kvtune.deployment.models import load_model
        from kvtune.deployment.replica import Replica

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
        from kvtune.deployment.cost import CostModel
        from kvtune.records.calibration import Calibration
        from kvtune.records.stored import read_stored

        host = parsed_if_given("--host-bandwidth", self.host_bandwidth, parse_bytes_per_s)
        ssd = parsed_if_given("--ssd-bandwidth", self.ssd_bandwidth, parse_bytes_per_s)
        cost = CostModel.for_replica(self._replica_of(self.model, self.gpu))
        if self.calibration is not None:
            cost = cost.calibrated(read_stored(self.calibration, Calibration, "--calibration"))
        return cost.overridden(
            utilization=self.utilization, host_bytes_per_s=host, ssd_bytes_per_s=ssd
        )
