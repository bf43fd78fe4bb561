from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from kvtune.cli.output import OutputOptions
from kvtune.errors import InputError
from kvtune.traces.synth import WORKLOADS


def synth(
    *,
    workload: Annotated[str, Argument(metavar="WORKLOAD", help=f"{', '.join(WORKLOADS)}.")],
    path: Annotated[
        Path,
        Option("--output", "-o", metavar="FILE", help="*.jsonl, *.gz, *.zst, *.parquet or -."),
    ],
    requests: Annotated[
        int | None, Option(metavar="N", help="How many. [default: 2000, or all of llm-d]")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="The same seed gives the same trace.")] = 0,
    block_size: Annotated[
        int | None, Option(metavar="TOKENS", help="Tokens per block. [default: 16]")
    ] = None,
    requests_per_s: Annotated[
        float | None, Option(metavar="N", help="Requests a second, in the long run.")
    ] = None,
    one_off_share: Annotated[
        float | None, Option(metavar="SHARE", help="Requests whose prompt never returns.")
    ] = None,
    output: OutputOptions,
) -> None:
    """Generate a synthetic trace.

    \b
    Example:
      kvtune synth chat -o chat.jsonl.gz --requests 5000 --seed 1
    """
    from kvtune.reports.pages.listings import written_trace_page
    from kvtune.traces.synth.generate import generate
    from kvtune.traces.synth.output import write_trace

    to_stdout = str(path) == "-"
    if to_stdout and output.json:
        raise InputError("-o - and --json both want standard output. Drop one of them.")
    trace = generate(
        workload,
        requests=requests,
        seed=seed,
        block_tokens=block_size,
        requests_per_s=requests_per_s,
        one_off_share=one_off_share,
    )
    write_trace(trace, path)
    if not to_stdout:
        written = trace.written_to(path, "synth")
        output.emit(written, written_trace_page(written))
