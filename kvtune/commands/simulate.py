from kvtune.commands.goals import LatencyOptions, PriceOptions
from kvtune.commands.hardware import ServerOptions
from kvtune.commands.knobs import PAGE_SIZE, STEP_TOKENS, KnobOptions
from kvtune.commands.options import Options, Texts, option, share, switch
from kvtune.commands.parsing import parse_router, parsed_if_given, parsed_list
from kvtune.commands.plan import (
    PLAN,
    other_trace_notices,
    planned_goals,
    planned_prices,
    planned_trace,
    read_plan,
)
from kvtune.commands.progress import SILENT, Progress
from kvtune.commands.source import TraceSource
from kvtune.commands.sweep import JOBS, local_sweeper
from kvtune.errors import InputError
from kvtune.records.choices import ArrivalRule, RouterName, SchedulePolicy
from kvtune.records.fleet_size import FleetSize
from kvtune.records.recommendation import Recommendation
from kvtune.records.simulation import SimulationReport
from kvtune.units import parse_duration_s


class BatchingOptions(Options, section="Scheduler"):
    max_num_batched_tokens: int | None = STEP_TOKENS
    max_num_seqs: int | None = option("N", "Requests at once.", usual="vLLM's", at_least=1)
    watermark: float | None = share("Of HBM, that admission leaves free.", usual=0, below=1)
    reserve_full_isl: bool | None = switch(
        "Admit a request only if its whole prompt fits.", usual="on"
    )
    async_scheduling: bool | None = switch("Schedule a step before the last has ended.", usual="on")
    scheduler_recv_interval: int | None = option(
        "N",
        "SGLang's: decode steps between looks at new requests.",
        usual=1,
        at_least=1,
        at_most=10**6,
    )
    cache_aware_admission_window: int | None = option(
        "N", "vLLM's: waiting requests that are sorted by hit.", usual=0, at_least=0, at_most=2**22
    )
    schedule_policy: SchedulePolicy | None = option(
        "", "SGLang's: lpm admits the longest hit first.", usual=SchedulePolicy.FCFS
    )


class SchedulerOptions(BatchingOptions, section="Scheduler"):
    admission_limit: float | None = share(
        "Hold new conversations once this much cache is in use.", above=0, at_most=100
    )
    page_size: int | None = PAGE_SIZE
    max_model_len: int | None = option(
        "TOKENS", "What the max-length allocator reserves.", at_least=1, at_most=10**9
    )


class SimulateOptions(KnobOptions, SchedulerOptions, PriceOptions, LatencyOptions, ServerOptions):
    LEADING = "plan model gpu tp replicas router hbm dram details json"

    plan: str | Recommendation | FleetSize | None = PLAN
    router: Texts = option("R", f"{', '.join(RouterName)}.", usual=RouterName.PREFIX)
    concurrency: int | None = option(
        "N",
        "Ignore the trace's times: N clients each send the next request once answered.",
        at_least=1,
    )
    ttft_target: str | None = option("TIME", "Find the highest load whose p90 TTFT meets it.")
    seed: int | None = option("N", "Of the random router.", usual=0, at_least=0)
    jobs: int | None = JOBS


def simulate(
    source: TraceSource, options: SimulateOptions, progress: Progress = SILENT
) -> SimulationReport:
    """Serve the trace with batching, preemption and routing, and diagnose thrashing.

    kvtune simulate trace.jsonl --model qwen3-32b --tp 2 --replicas 8
    """
    from kvtune.advice.simulate.study import Study, simulate

    routers = parsed_list("--router", options.router, parse_router)
    target_s = parsed_if_given("--ttft-target", options.ttft_target, parse_duration_s)
    waits = options.arrivals is ArrivalRule.AFTER_ANSWER
    sets_load = options.ttft_target or options.admission_limit or source.shaping.rate or waits
    if options.concurrency and sets_load:
        raise InputError(
            "--concurrency sets the load itself, so it can't go with --ttft-target, "
            "--admission-limit, --rate or --arrivals. Drop one."
        )
    plan = read_plan(options.plan)
    fleet = options.fleet(
        plan,
        router=routers[0] if routers else None,
        batching=BatchingOptions.from_values(vars(options)).given(),
        page_tokens=options.page_size,
        knobs=options.knobs(),
        admission_limit=options.admission_limit,
        seed=options.seed,
        concurrency=options.concurrency,
    )
    prices, goals = options.prices(planned_prices(plan) if plan else None), options.latency_goals()
    slo = goals or (planned_goals(plan) if plan else [])
    study = Study(routers[1:], target_s, prices, options.max_model_len, slo, is_gated=bool(goals))
    trace = planned_trace(source, plan, progress)
    with local_sweeper(options.jobs, progress, "Simulating") as sweeper:
        report = simulate(trace, fleet, study, sweeper)
    report.warnings += other_trace_notices(source, trace, plan)
    return report
