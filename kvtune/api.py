"""The Python API. Keywords are the commands' options, with the same checks and errors."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from kvtune.commands.analyze import AnalyzeOptions, analyze
from kvtune.commands.explain import ExplainOptions, explain
from kvtune.commands.ingest import IngestOptions, ingest
from kvtune.commands.listing import ListOptions, listing
from kvtune.commands.options import Option, Options
from kvtune.commands.paths import check_paths
from kvtune.commands.recommend import RecommendOptions, recommend
from kvtune.commands.replay import ReplayOptions, replay
from kvtune.commands.retention import RetentionOptions, retention
from kvtune.commands.schema import SchemaOptions, schema
from kvtune.commands.simulate import SimulateOptions, simulate
from kvtune.commands.size import SizeOptions, size
from kvtune.commands.source import SOURCE_OPTIONS, TraceSource
from kvtune.commands.synth import SynthOptions, synth
from kvtune.commands.validate import ValidateOptions, validate
from kvtune.errors import unknown_name
from kvtune.records.analysis import Analysis
from kvtune.records.common import Record, TraceSummary
from kvtune.records.explanation import Explanation
from kvtune.records.fleet_size import FleetSize
from kvtune.records.listings import Listing, WrittenTrace
from kvtune.records.recommendation import Recommendation
from kvtune.records.replay import Replay
from kvtune.records.retention import Retention
from kvtune.records.simulation import SimulationReport
from kvtune.records.validation import Validation

if TYPE_CHECKING:
    import polars as pl

FilePath = str | os.PathLike[str]
OneOrMore = str | Sequence[str]
Function = TypeVar("Function", bound=Callable[..., Any])
CommandOptions = TypeVar("CommandOptions", bound=Options)

_LOAD_KEYWORDS = {name: option for name, option in SOURCE_OPTIONS.items() if name != "traces"}


def _takes(options: Mapping[str, Option]) -> Callable[[Function], Function]:
    """Spell out a function's `**options` for `help`, `inspect.signature` and notebooks."""

    def sign(function: Function) -> Function:
        signature = inspect.signature(function)
        *named, _ = signature.parameters.values()
        keywords = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option.default)
            for name, option in options.items()
            if name not in signature.parameters
        ]
        vars(function)["__signature__"] = signature.replace(parameters=named + keywords)
        return function

    return sign


@_takes(_LOAD_KEYWORDS)
def load(*sources: FilePath, **options: Any) -> "Trace":
    """Read files or folders, raw or ingested, as one trace."""
    _check_keywords(options, _LOAD_KEYWORDS)
    values = options | {"traces": sources}
    source = TraceSource.from_values(values)
    check_paths(SOURCE_OPTIONS.values(), values)
    return Trace(source.kept_in_memory())


class Trace:
    """What `load` returns. Each method gives the document of its command's `--json`."""

    def __init__(self, source: TraceSource) -> None:
        self._source = source

    def __repr__(self) -> str:
        return f"<kvtune.Trace of {len(self._source.load()):,} requests>"

    @property
    def summary(self) -> TraceSummary:
        return self._source.load().summary()

    @_takes(AnalyzeOptions.DECLARED)
    def analyze(self, **options: Any) -> Analysis:
        """How much can be reused, and in how much memory."""
        return analyze(self._source, self._checked(AnalyzeOptions, options))

    @_takes(ExplainOptions.DECLARED)
    def explain(self, **options: Any) -> Explanation:
        """Why requests miss, and whose they are. It reads the files again, for their text."""
        return explain(self._source, self._checked(ExplainOptions, options))

    @_takes(ReplayOptions.DECLARED)
    def replay(self, policy: OneOrMore, capacity: OneOrMore, **options: Any) -> Replay:
        """What each policy hits at each capacity."""
        options.update(policy=policy, capacity=capacity)
        return replay(self._source, self._checked(ReplayOptions, options))

    @_takes(RecommendOptions.DECLARED)
    def recommend(self, model: FilePath, **options: Any) -> Recommendation:
        """Which policy each tier should use. A gate that fails shows in `gates`."""
        return recommend(self._source, self._checked(RecommendOptions, options | {"model": model}))

    @_takes(SimulateOptions.DECLARED)
    def simulate(self, model: FilePath | None = None, **options: Any) -> SimulationReport:
        """Whether a fleet keeps up. It needs a `model` or a `plan`."""
        return simulate(self._source, self._checked(SimulateOptions, options | {"model": model}))

    @_takes(SizeOptions.DECLARED)
    def size(self, model: FilePath, slo: OneOrMore, **options: Any) -> FleetSize:
        """The cheapest fleet that meets every goal. If none does, `reachable` is false."""
        options.update(model=model, slo=slo)
        return size(self._source, self._checked(SizeOptions, options))

    @_takes(ValidateOptions.DECLARED)
    def validate(
        self, plan: FilePath | Recommendation | FleetSize | None = None, **options: Any
    ) -> Validation:
        """Whether the server at `url`, or else real paged attention, confirms a plan."""
        return validate(self._source, self._checked(ValidateOptions, options | {"plan": plan}))

    def ingest(self, output: FilePath) -> WrittenTrace:
        """Write the trace as a small Parquet file that loads at once."""
        return ingest(self._source, self._checked(IngestOptions, {"output": output}))

    def _checked(self, record: type[CommandOptions], values: dict[str, Any]) -> CommandOptions:
        return _checked(record, values, traces=self._source.traces)


@_takes(SynthOptions.DECLARED)
def synthesize(workload: str, output: FilePath, **options: Any) -> WrittenTrace:
    """Write a synthetic trace, as `kvtune synth` does."""
    return synth(_checked(SynthOptions, options | {"workload": workload, "output": output}))


@_takes(RetentionOptions.DECLARED)
def measure_retention(**options: Any) -> Retention:
    """What dropping or quantizing KV costs a real model in quality, as `kvtune retention`."""
    return retention(_checked(RetentionOptions, options))


def list_known(kind: str) -> Listing:
    """The policies, models, gpus, formats or workloads, as `kvtune list` gives them."""
    return listing(_checked(ListOptions, {"kind": kind}))


def json_schema(command: str) -> dict[str, Any]:
    """The JSON Schema of a command's result, as `kvtune schema` prints it."""
    return schema(_checked(SchemaOptions, {"command": command}))


def to_polars(records: Record | Iterable[Record]) -> "pl.DataFrame":
    """Turn a part of a result, such as `replay.results`, into a frame with a row per record."""
    import polars as pl

    rows = msgspec.to_builtins([records] if isinstance(records, Record) else list(records))
    return pl.from_dicts(rows, infer_schema_length=None) if rows else pl.DataFrame()


def _checked(
    record: type[CommandOptions], values: dict[str, Any], traces: Sequence[str] = ()
) -> CommandOptions:
    _check_keywords(values, record.DECLARED)
    options = record.from_values(values)
    declared = TraceSource.DECLARED | record.DECLARED
    check_paths(declared.values(), vars(options) | {"traces": traces})
    return options


def _check_keywords(given: Iterable[str], known: Mapping[str, Option]) -> None:
    for name in given:
        if name not in known:
            raise unknown_name("keyword", name, known)
