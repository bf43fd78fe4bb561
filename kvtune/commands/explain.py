from kvtune.commands.hardware import ServerOptions
from kvtune.commands.knobs import KnobOptions
from kvtune.commands.options import option, share, switch
from kvtune.commands.plan import PLAN, other_trace_notices, planned_trace, read_plan
from kvtune.commands.progress import SILENT, Progress
from kvtune.commands.source import TraceSource
from kvtune.commands.sweep import JOBS, local_sweeper
from kvtune.records.choices import RouterName
from kvtune.records.explanation import Explanation
from kvtune.records.fleet_size import FleetSize
from kvtune.records.recommendation import Recommendation

# With any of these, the question is about a deployment and not about an unlimited cache.
_OF_A_DEPLOYMENT = "plan hbm num_gpu_blocks dram ssd shared replicas prefill_replicas router engine"


class ExplainOptions(KnobOptions, ServerOptions, section="The explanation"):
    LEADING = "model hbm dram replicas router plan show_text max_changed_prefix details json"

    plan: str | Recommendation | FleetSize | None = PLAN
    router: RouterName | None = option("R", f"{', '.join(RouterName)}.", usual=RouterName.PREFIX)
    show_text: bool = switch("Quote the prompts where they part.")
    max_changed_prefix: float | None = share("A gate: of the input, lost to changed prefixes.")
    jobs: int | None = JOBS


def explain(
    source: TraceSource, options: ExplainOptions, progress: Progress = SILENT
) -> Explanation:
    """Say why requests miss, whose they are, and what would fix it.

    kvtune explain requests.jsonl --model qwen3-32b --hbm 100GiB
    """
    from kvtune.advice.explain.explain import Inquiry, explain

    plan = read_plan(options.plan)
    is_unlimited = not (options.knobs() or options.given().keys() & _OF_A_DEPLOYMENT.split())
    fleet = None
    if not is_unlimited or options.replica():
        fleet = options.fleet(plan, router=options.router, knobs=options.knobs())
    inquiry = Inquiry(fleet, is_unlimited, options.show_text, options.max_changed_prefix)
    source = source.with_content()
    trace = planned_trace(source, plan, progress)
    with local_sweeper(options.jobs, progress, "Simulating") as sweeper:
        report = explain(trace, inquiry, sweeper)
    report.warnings += other_trace_notices(source, trace, plan)
    return report
