"""The parts that every report shares."""

from typing import Any

from msgspec import Struct

from kvtune import __version__

SCHEMA_VERSION = 1

Settings = dict[str, Any]


class Record(Struct):
    """Base of all results. Keys carry their unit, ratios run from 0 to 1, unknown is None."""


class Notice(Record):
    """A warning. Programs match on `code`; the wording of `message` may change."""

    code: str
    message: str


class Document(Record, kw_only=True):
    """The keys of every JSON document."""

    schema_version: int = SCHEMA_VERSION
    kvtune_version: str = __version__
    command: str
    settings: Settings
    warnings: list[Notice]


class TraceSummary(Record):
    """Totals of a trace. Only full blocks count."""

    requests: int
    input_tokens: int
    output_tokens: int
    block_tokens: int
    block_accesses: int
    unique_blocks: int | None  # None for a trace without ids
    duration_s: float
    fingerprint: str
    synthetic: bool


class ModelSummary(Record):
    """A model as deployed: KV bytes are summed over the GPUs of one replica."""

    name: str
    kv_bytes_per_token: int
    weight_bytes: int | None = None  # plans of the first release lack it


class TraceDocument(Document, kw_only=True):
    """The keys of every report on a trace."""

    trace: TraceSummary
    model: ModelSummary | None


class CacheResult(Record):
    """What one cache achieved.

    `token_hit_ratio` is a share of all input tokens, `compute_saved_ratio` of all prefill FLOPs.
    """

    capacity_blocks: int
    capacity_bytes: int | None
    hit_blocks: int
    hit_tokens: int
    token_hit_ratio: float
    compute_saved_ratio: float | None
