from pathlib import Path

from kvtune.commands.options import FileUse, Options, option
from kvtune.commands.progress import SILENT, Progress
from kvtune.commands.source import TraceSource
from kvtune.records.listings import WrittenTrace


class IngestOptions(Options):
    LEADING = "output format block_size tokenizer skip_bad_lines details json"

    output: str = option("FILE", "The Parquet file to write.", file=FileUse.OUTPUT, required=True)


def ingest(
    source: TraceSource, options: IngestOptions, progress: Progress = SILENT
) -> WrittenTrace:
    """Read raw traces once, into a small Parquet file that loads at once.

    kvtune ingest logs/ -o trace.parquet
    """
    from kvtune.traces.store import write_store

    trace, path = source.load(progress), Path(options.output)
    write_store(trace, path)
    return trace.written_to(path, "ingest")
