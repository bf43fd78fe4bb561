from pathlib import Path
from typing import Annotated

from typer import Option

from kvtune.cli.output import OutputOptions
from kvtune.cli.output_paths import check_outputs
from kvtune.cli.trace_options import TraceOptions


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

    check_outputs({"-o": str(path)}, trace.traces)
    loaded = trace.load()
    write_store(loaded, path)
    written = loaded.written_to(path, "ingest")
    output.emit(written, written_trace_page(written))
