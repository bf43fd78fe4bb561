from pathlib import Path

from kvtune.commands.options import FileUse, Options, option, share
from kvtune.records.choices import BreakKind
from kvtune.records.listings import WrittenTrace
from kvtune.traces.synth import WORKLOADS


class SynthOptions(Options, section="The workload"):
    LEADING = "workload output requests seed block_size"

    workload: str = option(
        "WORKLOAD", f"One of {', '.join(WORKLOADS)}.", flag="WORKLOAD", required=True
    )
    output: str = option(
        "FILE",
        "*.jsonl, *.gz, *.zst, *.parquet or -.",
        file=FileUse.OUTPUT_OR_STDOUT,
        required=True,
    )
    requests: int | None = option(
        "N", "How many.", usual="2000, or all of llm-d", at_least=1, at_most=20_000_000
    )
    seed: int = option("N", "One seed gives one trace.", at_least=0, below=2**63, default=0)
    block_size: int | None = option(
        "TOKENS", "Tokens per block.", usual=16, at_least=1, at_most=65_536
    )
    requests_per_s: float | None = option("N", "In the long run.", at_least=0.001, at_most=10**6)
    one_off_share: float | None = share("Requests whose prompt never returns.")
    plant: BreakKind | None = option(
        "KIND", f"Break one tenant's prefixes from the middle on: {', '.join(BreakKind)}."
    )


def synth(options: SynthOptions) -> WrittenTrace:
    """Generate a synthetic trace.

    kvtune synth chat -o chat.jsonl.gz --requests 5000 --seed 1
    """
    from kvtune.traces.synth.generate import generate
    from kvtune.traces.synth.output import write_trace

    trace = generate(
        options.workload,
        requests=options.requests,
        seed=options.seed,
        block_tokens=options.block_size,
        requests_per_s=options.requests_per_s,
        one_off_share=options.one_off_share,
        planted=options.plant,
    )
    write_trace(trace, Path(options.output))
    return trace.written_to(Path(options.output), "synth")
