from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated

from typer import Option

from kvtune.cli.console import compile_notice, progress_bar
from kvtune.cli.options import ServerOptions, TierOptions, parsed_if_given, parsed_list
from kvtune.cli.output import OutputOptions
from kvtune.cli.serving_options import BatchingOptions, ReplicasOption
from kvtune.cli.sizing_options import GpuPriceOption, check_gpu_price
from kvtune.cli.sweep_options import JobsOption
from kvtune.cli.trace_options import TraceOptions
from kvtune.errors import InputError, unknown_name
from kvtune.records.choices import RouterName
from kvtune.units import parse_duration_s

if TYPE_CHECKING:
    from kvtune.models.cost import CostModel
    from kvtune.records.recommendation import Recommendation


@dataclass(frozen=True, kw_only=True)
class PlannedServerOptions(ServerOptions):
    model: Annotated[
        str | None, Option("--model", metavar="M", help="As for recommend. [default: the plan's]")
    ] = None  # type: ignore[assignment]

    def cost_model_for(self, advice: "Recommendation | None") -> "CostModel":
        from kvtune.advice.stored_plan import cost_model_of

        if advice is None:
            if self.model is None:
                raise InputError("simulate needs a model. Add --model, or --plan.")
            return self.cost_model()
        usual = PlannedServerOptions()
        for key in ("gpu", "tp", "kv_dtype"):
            if getattr(self, key) not in (getattr(usual, key), advice.settings.get(key)):
                raise InputError(
                    f"--{key.replace('_', '-')} is {getattr(self, key)}, but the plan was made for "
                    f"{advice.settings.get(key)}. Drop the option, or run recommend with it."
                )
        return self.with_rates(cost_model_of(advice, self.model))


def simulate(
    *,
    tiers: TierOptions,
    plan: Annotated[
        str | None, Option(metavar="FILE", help="Policies and sizes from `recommend --json`, or -.")
    ] = None,
    replicas: ReplicasOption = None,
    router: Annotated[
        list[str] | None, Option(metavar="R", help=f"{', '.join(RouterName)}. [default: prefix]")
    ] = None,
    admission_limit: Annotated[
        float | None,
        Option(metavar="SHARE", help="Hold new conversations once this much cache is in use."),
    ] = None,
    ttft_target: Annotated[
        str | None, Option(metavar="TIME", help="Find the highest load whose p90 TTFT meets it.")
    ] = None,
    gpu_price: GpuPriceOption = None,
    page_size: Annotated[
        int | None,
        Option(min=1, metavar="TOKENS", help="[default: 64, or the trace's block if larger]"),
    ] = None,
    max_model_len: Annotated[
        int | None,
        Option(min=1, max=10**9, metavar="TOKENS", help="What the max-length allocator reserves."),
    ] = None,
    seed: Annotated[int, Option(min=0, metavar="N", help="Of the random router.")] = 0,
    jobs: JobsOption = None,
    batching: BatchingOptions,
    server: PlannedServerOptions,
    trace: TraceOptions,
    output: OutputOptions,
) -> None:
    """Serve the trace with batching, preemption and routing, and diagnose thrashing.

    \b
    Example:
      kvtune simulate trace.jsonl --model qwen3-32b --tp 2 --replicas 8
    """
    from kvtune.advice.simulate.study import Study, simulate
    from kvtune.advice.stored_plan import recommended_plan
    from kvtune.records.recommendation import Recommendation
    from kvtune.records.stored import read_stored
    from kvtune.reports.pages.simulation import simulation_page
    from kvtune.sim.deployment import Deployment
    from kvtune.sim.paging import in_pages
    from kvtune.sim.sweep import Sweeper, available_cores
    from kvtune.sim.tiers import plan_in_pages

    if [plan, server.calibration, *trace.traces].count("-") > 1:
        raise InputError("only one input can be standard input. Put the others in files.")
    check_gpu_price(gpu_price)
    sizes, routers = tiers.sizes(), parsed_list("--router", router, _router)
    target_s = parsed_if_given("--ttft-target", ttft_target, parse_duration_s)
    advice = None if plan is None else read_stored(plan, Recommendation, "--plan")
    cost = server.cost_model_for(advice)
    cost = replace(cost, replica=replace(cost.replica, ranks_share_offload=True))
    planned = None if advice is None else (recommended_plan(advice), advice.trace.block_tokens)
    load = advice.load if advice else None
    routers = routers or [load.router if load else RouterName.PREFIX]
    study = Study(list(dict.fromkeys(routers)), target_s, gpu_price, max_model_len)

    loaded = trace.load()
    paged = in_pages(loaded, page_size)
    tier_plan, notices = plan_in_pages(cost.replica, sizes, planned, loaded, paged.block_tokens)
    deployment = Deployment(
        cost,
        tier_plan,
        batching.for_gpu(cost.replica.gpu),
        replicas or (load.replicas if load else 1),
        admission_limit=admission_limit,
        seed=seed,
    )
    with compile_notice(), progress_bar("Simulating") as bar:
        sweeper = Sweeper(jobs or available_cores(), bar.extend, bar.advance)
        report = simulate(loaded, paged, deployment, study, sweeper)
    report.warnings += notices
    output.emit(report, simulation_page(report))


def _router(name: str) -> RouterName:
    if name.lower() not in list(RouterName):
        raise unknown_name("router", name, list(RouterName))
    return RouterName(name.lower())
