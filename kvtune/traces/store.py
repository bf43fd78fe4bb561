"""The ingested trace: a Parquet table with one row per request."""

import zlib
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from kvtune.errors import InputError
from kvtune.files import atomic_output
from kvtune.traces.limits import MAX_BLOCK_TOKENS, MAX_REQUEST_TOKENS, MAX_SPAN_S
from kvtune.traces.prefixes import Prefixes, form_a_tree, prefixes_of, tree_of
from kvtune.traces.trace import UNKNOWN, Labels, Origin, Trace, kept_tokens

STORE_VERSION = 1
PARQUET_MAGIC = b"PAR1"

_VERSION_KEY = b"kvtune.version"
_HEADER_KEY = b"kvtune.header"
_CHECKSUM_KEY = b"kvtune.header_crc32"
_NUMBERED = ("conversation", "turn", "tenant")
_LABELLED = ("model", "request_type", "stop_reason")
_LARGEST_INT32 = 2**31 - 1


class _Header(msgspec.Struct):
    block_tokens: int
    fingerprint: str
    origin: Origin
    columns: list[str]
    labels: dict[str, tuple[str, ...]]
    keeps_output: bool = False


class _DamageError(Exception):
    """A store breaks a rule that kernels rely on."""


def write_store(trace: Trace, path: str | Path) -> None:
    """Write a trace to `path`, whole or not at all."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = _table(trace)
    labels = {name: column.names for name in _LABELLED if (column := getattr(trace, name))}
    header = msgspec.json.encode(
        _Header(
            trace.block_tokens,
            trace.fingerprint,
            trace.origin,
            table.column_names,
            labels,
            trace.keeps_output,
        )
    )
    encoded = pa.BufferOutputStream()  # Parquet's writer can't write to a pipe
    with pq.ParquetWriter(
        encoded, table.schema, compression="zstd", write_page_checksum=True, store_schema=False
    ) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(
            {_VERSION_KEY: str(STORE_VERSION), _HEADER_KEY: header, _CHECKSUM_KEY: _crc(header)}
        )
    with atomic_output(Path(path)) as stream:
        stream.write(encoded.getvalue())


def read_store(content: bytes, name: str) -> Trace:
    """Read a store, and check all of it: kernels index by these arrays without bounds checks."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
        header = _header(file.metadata.metadata or {}, name)
        return _trace(file.read(use_threads=False), header)
    except (_DamageError, pa.ArrowException, OSError, ValueError, msgspec.MsgspecError) as error:
        cause = str(error) if isinstance(error, _DamageError) else "it is truncated or corrupt"
        raise InputError(
            f"{name}: the Parquet store is damaged: {cause}. "
            "Copy it again, or run `kvtune ingest` on the raw trace."
        ) from error


def _table(trace: Trace) -> Any:
    import pyarrow as pa

    prefixes = prefixes_of(trace)
    columns = {
        "arrival_s": pa.array(trace.arrival_s, pa.float64()),
        "input_tokens": pa.array(trace.input_tokens, pa.int64()),
        "output_tokens": pa.array(trace.output_tokens, pa.int64()),
        "prefix_blocks": pa.array(prefixes.blocks, pa.int64()),
        "prefix_request": pa.array(prefixes.request, pa.int64(), mask=prefixes.request < 0),
    }
    if trace.duration_s is not None:
        unknown = np.isnan(trace.duration_s)
        columns["duration_s"] = pa.array(trace.duration_s, pa.float64(), mask=unknown)
    if (served := trace.served_hit_tokens) is not None:
        columns["served_hit_tokens"] = pa.array(served, pa.int64(), mask=served == UNKNOWN)
    for name in _NUMBERED:
        if (numbers := getattr(trace, name)) is not None:
            columns[name] = pa.array(numbers, pa.int32(), mask=numbers == UNKNOWN)
    for name in _LABELLED:
        if (labels := getattr(trace, name)) is not None:
            codes = pa.array(labels.codes, mask=labels.codes == UNKNOWN)
            columns[name] = pa.array(labels.names, pa.string()).take(codes)
    return pa.table(columns)


def _header(metadata: dict[bytes, bytes], name: str) -> _Header:
    if _VERSION_KEY not in metadata and _HEADER_KEY not in metadata:
        raise InputError(
            f"{name}: is a Parquet file that `kvtune ingest` didn't write, or was saved again by "
            "another tool. Give the raw trace, or export its rows as Mooncake JSONL."
        )
    version = int(metadata.get(_VERSION_KEY, b"0"))
    if version > STORE_VERSION:
        raise InputError(
            f"{name}: is a store of version {version}, and this kvtune reads version "
            f"{STORE_VERSION}. Upgrade kvtune, or ingest the raw trace again."
        )
    header = metadata.get(_HEADER_KEY, b"")
    _require(version == STORE_VERSION, "it has no valid version")
    _require(metadata.get(_CHECKSUM_KEY) == _crc(header), "its header fails its checksum")
    return msgspec.json.decode(header, type=_Header)


def _trace(table: Any, header: _Header) -> Trace:
    _require(table.column_names == header.columns, "its columns are not the ones written")
    _require(table.num_rows > 0, "it has no requests")
    _require(1 <= header.block_tokens <= MAX_BLOCK_TOKENS, "its block size is out of range")
    arrival_s = _numbers(table, "arrival_s", "double", MAX_SPAN_S)
    _require(arrival_s[0] == 0 and (np.diff(arrival_s) >= 0).all(), "arrival_s is out of order")
    input_tokens = _numbers(table, "input_tokens", "int64", MAX_REQUEST_TOKENS)
    output_tokens = _numbers(table, "output_tokens", "int64", MAX_REQUEST_TOKENS)
    blocks = kept_tokens(input_tokens, output_tokens, header.keeps_output) // header.block_tokens
    prefixes = Prefixes(
        _numbers(table, "prefix_blocks", "int64", MAX_REQUEST_TOKENS),
        _numbers(table, "prefix_request", "int64", len(blocks) - 1, unknown=UNKNOWN),
    )
    _require(form_a_tree(prefixes, blocks), "prefix_blocks and prefix_request form no tree")
    hits_output = prefixes.blocks > input_tokens // header.block_tokens
    _require(not hits_output.any(), "prefix_blocks reaches past a prompt")
    tree, last_run = tree_of(prefixes, blocks)
    trace = Trace(
        tree=tree,
        block_tokens=header.block_tokens,
        arrival_s=arrival_s,
        last_run=last_run,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        origin=header.origin,
        keeps_output=header.keeps_output,
        **_optional_columns(table, header),
    )
    _require(trace.fingerprint == header.fingerprint, "its rows don't match its fingerprint")
    return trace


def _optional_columns(table: Any, header: _Header) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for name in header.columns:
        if name == "duration_s":
            columns[name] = _numbers(table, name, "double", MAX_SPAN_S, unknown=np.nan)
        elif name == "served_hit_tokens":
            columns[name] = _numbers(table, name, "int64", MAX_REQUEST_TOKENS, unknown=UNKNOWN)
        elif name in _NUMBERED:
            # Arrays get sized by the highest conversation or tenant.
            highest = _LARGEST_INT32 if name == "turn" else table.num_rows - 1
            columns[name] = _numbers(table, name, "int32", highest, unknown=UNKNOWN)
        elif name in _LABELLED:
            columns[name] = _labels(table[name], name, header.labels.get(name, ()))
    return columns


def _numbers(
    table: Any, name: str, kind: str, highest: int, unknown: float | None = None
) -> NDArray[Any]:
    """Return a column as a writable array, with `unknown` for its nulls if it may have any."""
    _require(table.column_names.count(name) == 1, f"{name} is missing")
    column = table[name]
    _require(str(column.type) == kind, f"{name} is not of type {kind}")
    _require(unknown is not None or not column.null_count, f"{name} has gaps")
    known = column.drop_null().to_numpy()
    _require(((known >= 0) & (known <= highest)).all(), f"{name} is out of range")
    return np.array((column.fill_null(unknown) if column.null_count else column).to_numpy())


def _labels(column: Any, name: str, names: tuple[str, ...]) -> Labels:
    import pyarrow as pa
    import pyarrow.compute as pc

    codes = pc.index_in(column, value_set=pa.array(names, pa.string()))
    _require(codes.null_count == column.null_count, f"{name} has a value that its header lacks")
    return Labels(np.array(codes.fill_null(UNKNOWN).to_numpy(), np.int32), names)


def _require(holds: bool | np.bool, cause: str) -> None:
    if not holds:
        raise _DamageError(cause)


def _crc(header: bytes) -> bytes:
    return b"%08x" % zlib.crc32(header)
