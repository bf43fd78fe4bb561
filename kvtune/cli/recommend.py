from typing import Annotated

from typer import Option

from kvtune.cli.console import watched_sweeper
from kvtune.cli.options import (
    SIZE_FORMS,
    HitRuleOption,
    JobsOption,
    ServerOptions,
    TraceOptions,
    parsed,
)
from kvtune.cli.output import OutputOptions
from kvtune.errors import InputError
from kvtune.records.choices import HitRule
from kvtune.units import parse_size


def recommend(
    *,
    hbm: Annotated[
        str | None,
        Option(metavar="SIZE", help=f"KV cache per replica: {SIZE_FORMS}. [default: estimated]"),
    ] = None,
    dram: Annotated[str | None, Option(metavar="SIZE", help="Host memory per replica.")] = None,
    ssd: Annotated[str | None, Option(metavar="SIZE", help="Disk per replica.")] = None,
    min_gain: Annotated[
        float, Option(metavar="SHARE", help="Prefill time that a change must save.")
    ] = 0.01,
    hit_rule: HitRuleOption = HitRule.PREFIX,
    jobs: JobsOption = None,
    server: ServerOptions,
    trace: TraceOptions,
    output: OutputOptions,
) -> None:
    """Choose an eviction policy for each of HBM, DRAM and SSD.

    \b
    Example:
      kvtune recommend trace.jsonl --model qwen3-32b --tp 2 --dram 512GiB
    """
    from kvtune.advice.recommend import recommend
    from kvtune.reports.pages.recommendation import recommendation_page

    given = {"hbm": hbm, "dram": dram, "ssd": ssd}
    sizes = {
        tier: parsed(f"--{tier}", text, parse_size)
        for tier, text in given.items()
        if text is not None
    }
    if server.calibration == "-" and "-" in trace.traces:
        raise InputError("only one input can be standard input. Put the other in a file.")
    cost = server.cost_model()
    loaded = trace.load()
    with watched_sweeper(jobs) as sweeper:
        advice = recommend(
            loaded, cost, sizes, hit_rule=hit_rule, min_gain=min_gain, sweeper=sweeper
        )
    output.emit(advice, recommendation_page(advice))
