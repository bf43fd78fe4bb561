from kvtune.commands.hardware import ServerOptions
from kvtune.commands.knobs import KnobOptions
from kvtune.commands.options import option, share, switch
from kvtune.commands.parsing import parsed_document
from kvtune.commands.plan import PLAN, other_trace_message, planned_trace
from kvtune.commands.progress import SILENT, Progress
from kvtune.commands.source import TraceSource
from kvtune.commands.sweep import JOBS
from kvtune.records.choices import RouterName
from kvtune.records.common import Notice
from kvtune.records.explanation import Explanation
from kvtune.records.fleet_size import FleetSize
from kvtune.records.plan import StoredPlan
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
    from kvtune.sim.sweep import Sweeper, available_cores

    plan = None if options.plan is None else parsed_document("--plan", options.plan, StoredPlan)
    is_unlimited = not (options.knobs() or options.given().keys() & _OF_A_DEPLOYMENT.split())
    fleet = None
    if not is_unlimited or options.replica():
        fleet = options.fleet(plan, router=options.router, knobs=options.knobs())
    inquiry = Inquiry(fleet, is_unlimited, options.show_text, options.max_changed_prefix)
    source = source.with_content()
    trace = planned_trace(source, plan, progress) if plan else source.load(progress)
    with progress.noting_compiles(), progress.bar("Simulating") as bar:
        sweeper = Sweeper(options.jobs or available_cores(), bar.extend, bar.advance)
        report = explain(trace, inquiry, sweeper)
    if plan and not source.shaping.given() and (message := other_trace_message(trace, plan)):
        report.warnings.append(Notice("plan_for_another_trace", message))
    return report
