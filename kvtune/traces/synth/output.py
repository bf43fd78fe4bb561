"""Write a generated trace as Mooncake JSONL or as a store."""

import gzip
from collections.abc import Iterator
from pathlib import Path

import msgspec
import zstandard

from kvtune.files import atomic_output, standard_output
from kvtune.traces.store import write_store
from kvtune.traces.trace import UNKNOWN, Trace
from kvtune.traces.tree import NO_RUN, Tree


class _Row(msgspec.Struct, omit_defaults=True):
    timestamp: int  # ms
    input_length: int
    output_length: int
    hash_ids: list[int]
    block_size: int
    session_id: str | None = None
    tenant: str | None = None
    synthetic: bool = False


def write_trace(trace: Trace, path: Path) -> None:
    """Write in the form that the suffix names. The path `-` is standard output."""
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        write_store(trace, path)
    elif str(path) == "-":
        with standard_output() as text:
            text.buffer.writelines(_lines(trace))
    else:
        with atomic_output(path) as stream:
            if suffix == ".gz":
                # Without a name or a time in the header, equal traces give equal bytes.
                with gzip.GzipFile("", "wb", compresslevel=6, fileobj=stream, mtime=0) as packed:
                    packed.writelines(_lines(trace))
            elif suffix == ".zst":
                compressor = zstandard.ZstdCompressor(write_checksum=True)
                with compressor.stream_writer(stream, closefd=False) as writer:
                    for line in _lines(trace):
                        writer.write(line)
            else:
                stream.writelines(_lines(trace))


def _lines(trace: Trace) -> Iterator[bytes]:
    encoder = msgspec.json.Encoder()
    for request in range(len(trace)):
        input_tokens = int(trace.input_tokens[request])
        hash_ids = _block_numbers(trace.tree, int(trace.last_run[request]))
        if input_tokens % trace.block_tokens:
            hash_ids.append(trace.unique_blocks + request)  # Mooncake names a partial block too
        conversation = UNKNOWN if trace.conversation is None else trace.conversation[request]
        row = _Row(
            timestamp=round(float(trace.arrival_s[request]) * 1000),
            input_length=input_tokens,
            output_length=int(trace.output_tokens[request]),
            hash_ids=hash_ids,
            block_size=trace.block_tokens,
            session_id=None if conversation == UNKNOWN else f"s{conversation}",
            tenant=None if trace.tenant is None else trace.tenant_ids[trace.tenant[request]],
            synthetic=trace.origin.synthetic,
        )
        yield encoder.encode(row) + b"\n"


def _block_numbers(tree: Tree, last_run: int) -> list[int]:
    """Return the blocks from the root to the end of `last_run`."""
    deepest_first: list[int] = []
    run = last_run
    while run != NO_RUN:
        deepest_first.extend(reversed(range(tree.first_block[run], tree.first_block[run + 1])))
        run = int(tree.parent[run])
    return deepest_first[::-1]
