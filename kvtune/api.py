"""The Python API. Keywords are the command line's options, and take the same text."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, TypedDict, TypeVar, Unpack

import msgspec

from kvtune.advice.question import Question
from kvtune.advice.recommend import recommend
from kvtune.analysis.accounting import Accounting
from kvtune.analysis.analyze import analyze
from kvtune.cli.options import ModelOptions, ServerOptions, TierOptions, parsed_list
from kvtune.cli.trace_options import TraceOptions
from kvtune.errors import InputError, unknown_name
from kvtune.policies.spec import PolicySpec
from kvtune.records.analysis import Analysis
from kvtune.records.choices import EngineName, HitRule, IdScope, Objective, RouterName, SessionRows
from kvtune.records.common import Record, TraceSummary
from kvtune.records.recommendation import Recommendation
from kvtune.records.replay import Replay
from kvtune.records.sizing import SizingGoals
from kvtune.sim.compare import compare_policies
from kvtune.traces import trace as traces
from kvtune.units import parse_duration_s, parse_size

if TYPE_CHECKING:
    import polars as pl

Texts = str | Sequence[str]
Choice = TypeVar("Choice", EngineName, HitRule, IdScope, Objective, RouterName, SessionRows)


class _Reading(TypedDict, total=False):
    format: str
    block_size: int
    time_unit: str
    session_gap: str
    skip_bad_lines: bool
    tokenizer: str
    from_time: str
    until: str
    sample: float
    sample_seed: int
    count_generated: bool
    reblock: int
    rate: float


class _Rates(TypedDict, total=False):
    utilization: float
    host_bandwidth: str
    ssd_bandwidth: str
    calibration: str


def load(
    *sources: str | os.PathLike[str],
    columns: Mapping[str, str] | None = None,
    id_scope: Literal["file", "shared"] | None = None,
    session_rows: Literal["whole", "delta"] | None = None,
    only_model: Texts = (),
    only_tenant: Texts = (),
    **reading: Unpack[_Reading],
) -> "Trace":
    """Read files or folders, raw or ingested, as one trace."""
    options = TraceOptions(
        traces=[os.fspath(source) for source in sources],
        column=[f"{field}={name}" for field, name in (columns or {}).items()],
        id_scope=None if id_scope is None else _choice(IdScope, "id_scope", id_scope),
        session_rows=None if session_rows is None else _choice(SessionRows, "rows", session_rows),
        only_model=_texts(only_model),
        only_tenant=_texts(only_tenant),
        **reading,
    )
    return Trace(options.load())


class Trace:
    """What `load` returns. Each method gives the document of its command's `--json`."""

    def __init__(self, requests: traces.Trace) -> None:
        self._requests = requests

    def __repr__(self) -> str:
        return f"<kvtune.Trace of {len(self._requests):,} requests>"

    @property
    def summary(self) -> TraceSummary:
        return self._requests.summary()

    def analyze(
        self,
        *,
        model: str | None = None,
        tp: int = 1,
        kv_dtype: str = "bf16",
        capacity: Texts = (),
        window: Texts = (),
    ) -> Analysis:
        """How much can be reused, and in how much memory."""
        return analyze(
            self._accounting(model, tp, kv_dtype),
            parsed_list("capacity", _texts(capacity), parse_size),
            parsed_list("window", _texts(window), parse_duration_s),
        )

    def replay(
        self,
        policy: Texts,
        capacity: Texts,
        *,
        model: str | None = None,
        tp: int = 1,
        kv_dtype: str = "bf16",
        hit_rule: str = "prefix",
        warmup: float = 0.0,
    ) -> Replay:
        """What each policy hits at each capacity."""
        if not policy or not capacity:
            raise InputError("replay needs a policy and a capacity, like ('lru', '1Mtokens').")
        return compare_policies(
            self._accounting(model, tp, kv_dtype),
            parsed_list("policy", _texts(policy), PolicySpec.parse),
            parsed_list("capacity", _texts(capacity), parse_size),
            hit_rule=_choice(HitRule, "hit rule", hit_rule),
            warmup_ratio=warmup,
        )

    def recommend(
        self,
        model: str,
        *,
        gpu: str = "h100",
        tp: int = 1,
        kv_dtype: str = "bf16",
        hbm: str | None = None,
        dram: str | None = None,
        ssd: str | None = None,
        engine: str = "vllm",
        objective: str = "prefill-time",
        hit_rule: str = "prefix",
        min_gain: float = 0.01,
        replicas: int = 1,
        router: str = "prefix",
        ignore_load: bool = False,
        **rates: Unpack[_Rates],
    ) -> Recommendation:
        """Which policy each tier should use, with the engine's flags."""
        question = Question(
            TierOptions(hbm=_text(hbm), dram=_text(dram), ssd=_text(ssd)).sizes(),
            _choice(EngineName, "engine", engine),
            _choice(Objective, "objective", objective),
            _choice(HitRule, "hit rule", hit_rule),
            min_gain,
            goals=SizingGoals(min_gain=min_gain),
            replicas=replicas,
            router=_choice(RouterName, "router", router),
            ignore_load=ignore_load,
        )
        server = ServerOptions(model=model, gpu=gpu, tp=tp, kv_dtype=kv_dtype, **rates)
        return recommend(self._requests, server.cost_model(), question)

    def _accounting(self, model: str | None, tp: int, kv_dtype: str) -> Accounting:
        replica = ModelOptions(model=model, tp=tp, kv_dtype=kv_dtype).replica()
        return Accounting(self._requests, replica)


def to_polars(records: Record | Iterable[Record]) -> "pl.DataFrame":
    """Turn a part of a result, such as `replay.results`, into a frame with a row per record."""
    import polars as pl

    rows = [records] if isinstance(records, Record) else list(records)
    return (
        pl.from_dicts(msgspec.to_builtins(rows), infer_schema_length=None)
        if rows
        else pl.DataFrame()
    )


def _text(value: object) -> str | None:
    """A bare number then gets the command line's error, which shows the units."""
    return None if value is None else str(value)


def _texts(values: Texts) -> list[str]:
    is_one = isinstance(values, str) or not isinstance(values, Iterable)
    return [str(values)] if is_one else list(map(str, values))


def _choice(kind: type[Choice], what: str, name: str) -> Choice:
    if name not in list(kind):
        raise unknown_name(what, name, list(kind))
    return kind(name)
