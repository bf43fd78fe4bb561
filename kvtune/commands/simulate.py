from dataclasses import replace
from typing import TYPE_CHECKING

from kvtune.commands.hardware import GPU_PRICE, ServerOptions
from kvtune.commands.options import FileUse, Options, Texts, option, share, switch
from kvtune.commands.parsing import parsed_document, parsed_if_given, parsed_list
from kvtune.commands.progress import SILENT, Progress
from kvtune.commands.source import TraceSource
from kvtune.commands.sweep import JOBS
from kvtune.errors import InputError, unknown_name
from kvtune.records.choices import RouterName
from kvtune.records.recommendation import Recommendation
from kvtune.records.simulation import SimulationReport
from kvtune.units import parse_duration_s

if TYPE_CHECKING:
    from kvtune.models.cost import CostModel
    from kvtune.models.gpus import Gpu
    from kvtune.sim.deployment import Batching

PLAN = option("FILE", "The output of `recommend --json`, or -.", file=FileUse.INPUT)


class BatchingOptions(Options, section="Scheduler"):
    max_num_batched_tokens: int | None = option(
        "N", "Per step.", usual="vLLM's", at_least=1, at_most=2**22
    )
    max_num_seqs: int | None = option("N", "Requests at once.", usual="vLLM's", at_least=1)
    watermark: float | None = share("Of HBM, that admission leaves free.", usual=0, below=1)
    reserve_full_isl: bool | None = switch(
        "Admit a request only if its whole prompt fits.", usual="on"
    )
    admission_limit: float | None = share(
        "Hold new conversations once this much cache is in use.", above=0, at_most=100
    )
    page_size: int | None = option(
        "TOKENS", "Of a KV page.", usual="64, or the trace's block if larger", at_least=1
    )
    max_model_len: int | None = option(
        "TOKENS", "What the max-length allocator reserves.", at_least=1, at_most=10**9
    )

    def batching_for(self, gpu: "Gpu") -> "Batching":
        from kvtune.sim.deployment import Batching

        usual = Batching.default_for(gpu)
        return Batching(
            self.max_num_batched_tokens or usual.max_num_batched_tokens,
            self.max_num_seqs or usual.max_num_seqs,
            usual.reserve_full_isl if self.reserve_full_isl is None else self.reserve_full_isl,
            usual.watermark if self.watermark is None else self.watermark,
        )


class SimulateOptions(BatchingOptions, ServerOptions):
    LEADING = "plan model gpu tp replicas router hbm dram details json"

    plan: str | Recommendation | None = PLAN
    router: Texts = option("R", f"{', '.join(RouterName)}.", usual=RouterName.PREFIX)
    ttft_target: str | None = option("TIME", "Find the highest load whose p90 TTFT meets it.")
    gpu_price: float | None = GPU_PRICE
    seed: int | None = option("N", "Of the random router.", usual=0, at_least=0)
    jobs: int | None = JOBS


def simulate(
    source: TraceSource, options: SimulateOptions, progress: Progress = SILENT
) -> SimulationReport:
    """Serve the trace with batching, preemption and routing, and diagnose thrashing.

    kvtune simulate trace.jsonl --model qwen3-32b --tp 2 --replicas 8
    """
    from kvtune.advice.simulate.study import Study, simulate
    from kvtune.advice.stored_plan import recommended_plan
    from kvtune.sim.deployment import Deployment
    from kvtune.sim.paging import in_pages
    from kvtune.sim.sweep import Sweeper, available_cores
    from kvtune.sim.tiers import plan_in_pages

    sizes, routers = options.sizes(), parsed_list("--router", options.router, _router)
    target_s = parsed_if_given("--ttft-target", options.ttft_target, parse_duration_s)
    plan = None if options.plan is None else parsed_document("--plan", options.plan, Recommendation)
    cost = options.cost_model() if plan is None else _planned_cost_model(plan, options)
    cost = replace(cost, replica=replace(cost.replica, ranks_share_offload=True))
    planned = None if plan is None else (recommended_plan(plan), plan.trace.block_tokens)
    load = plan.load if plan else None
    routers = routers or [load.router if load else RouterName.PREFIX]
    study = Study(list(dict.fromkeys(routers)), target_s, options.gpu_price, options.max_model_len)

    trace = source.load(progress)
    paged = in_pages(trace, options.page_size)
    tier_plan, notices = plan_in_pages(cost.replica, sizes, planned, trace, paged.block_tokens)
    deployment = Deployment(
        cost,
        tier_plan,
        options.batching_for(cost.replica.gpu),
        options.replicas or (load.replicas if load else 1),
        admission_limit=options.admission_limit,
        seed=options.seed or 0,
    )
    with progress.noting_compiles(), progress.bar("Simulating") as bar:
        sweeper = Sweeper(options.jobs or available_cores(), bar.extend, bar.advance)
        report = simulate(trace, paged, deployment, study, sweeper)
    report.warnings += notices
    return report


def _planned_cost_model(plan: Recommendation, options: ServerOptions) -> "CostModel":
    from kvtune.advice.stored_plan import cost_model_of

    for name in ("gpu", "tp", "kv_dtype"):
        given, planned = getattr(options, name), plan.settings.get(name)
        if given not in (None, planned):
            raise InputError(
                f"{options.DECLARED[name].flag} is {given}, but the plan was made for {planned}. "
                "Drop the option, or run recommend with it."
            )
    return options.with_rates(cost_model_of(plan, options.model))


def _router(name: str) -> RouterName:
    if name.lower() not in list(RouterName):
        raise unknown_name("router", name, list(RouterName))
    return RouterName(name.lower())
