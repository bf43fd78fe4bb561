from pathlib import Path
from typing import Annotated

from typer import Option

from kvtune.cli.options import TraceOptions
from kvtune.cli.output import OutputOptions
from kvtune.errors import InputError


def ingest(
    *,
    path: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The Parquet file.")],
    trace: TraceOptions,
    output: OutputOptions,
) -> None:
    """Read raw traces once, into a small Parquet file that loads at once.

    \b
    Example:
      kvtune ingest logs/ -o trace.parquet
    """
    from kvtune.reports.pages.listings import written_trace_page
    from kvtune.traces.store import write_store

    if str(path) == "-":
        raise InputError("-o: a store can't go to standard output. Name a file, like t.parquet.")
    trace.refuse_to_overwrite(path)
    loaded = trace.load()
    write_store(loaded, path)
    written = loaded.written_to(path, "ingest")
    output.emit(written, written_trace_page(written))
