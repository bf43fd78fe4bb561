from typing import Annotated

from typer import Exit, Option

from kvtune.cli.gate_options import GateOptions
from kvtune.cli.options import HitRuleOption, ServerOptions, TierOptions, parsed_pairs
from kvtune.cli.output import OutputOptions
from kvtune.cli.serving_options import ReplicasOption
from kvtune.cli.sizing_options import SizingOptions
from kvtune.cli.sweep_options import SweepOptions
from kvtune.cli.trace_options import TraceOptions
from kvtune.errors import InputError
from kvtune.records.choices import EngineName, HitRule, Objective, RouterName


def recommend(
    *,
    tiers: TierOptions,
    engine: Annotated[
        EngineName, Option(help="Search only what it can be told to do; any lifts all limits.")
    ] = EngineName.VLLM,
    objective: Annotated[Objective, Option(help="What to improve.")] = Objective.PREFILL_TIME,
    min_gain: Annotated[
        float, Option(metavar="SHARE", help="Of the objective, that a change must surely gain.")
    ] = 0.01,
    running: Annotated[
        list[str] | None,
        Option(metavar="TIER=POLICY", help="What a tier runs now. [default: the engine's default]"),
    ] = None,
    replicas: ReplicasOption = None,
    router: Annotated[
        RouterName, Option(metavar="R", help=f"Between replicas: {', '.join(RouterName)}.")
    ] = RouterName.PREFIX,
    ignore_load: Annotated[
        bool, Option("--ignore-load", help="Replay one request at a time, with nothing pinned.")
    ] = False,
    hit_rule: HitRuleOption = HitRule.PREFIX,
    sweep: SweepOptions,
    gates: GateOptions,
    sizing: SizingOptions,
    server: ServerOptions,
    trace: TraceOptions,
    output: OutputOptions,
) -> None:
    """Choose a policy for each of HBM, DRAM and SSD, with the flags that apply it.

    \b
    Example:
      kvtune recommend trace.jsonl --model qwen3-32b --tp 2 --dram 512GiB
    """
    from kvtune.advice.question import Question
    from kvtune.advice.recommend import LATE_POLICIES, recommend
    from kvtune.reports.pages.recommendation import recommendation_page

    if [server.calibration, gates.baseline, *trace.traces].count("-") > 1:
        raise InputError("only one input can be standard input. Put the others in files.")
    question = Question(
        tiers.sizes(),
        engine,
        objective,
        hit_rule,
        min_gain,
        parsed_pairs("--running", running, "tier", "dram=vllm-offload-arc"),
        sizing.goals(min_gain),
        gates.limits(),
        replicas or 1,
        router,
        ignore_load,
    )
    cost = server.cost_model()
    loaded = trace.load()
    with sweep.sweeper(compile_ahead=LATE_POLICIES) as sweeper:
        advice = recommend(loaded, cost, question, sweeper)
    output.emit(advice, recommendation_page(advice))
    if not all(gate.passed for gate in advice.gates):
        raise Exit(1)
