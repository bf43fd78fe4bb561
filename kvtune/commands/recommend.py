from dataclasses import replace

import msgspec

from kvtune.commands.goals import GateOptions, SizingOptions
from kvtune.commands.hardware import MODEL, ServerOptions
from kvtune.commands.options import Texts, option, share, switch
from kvtune.commands.parsing import parsed_pairs
from kvtune.commands.progress import SILENT, Progress
from kvtune.commands.replay import HIT_RULE
from kvtune.commands.source import TraceSource
from kvtune.commands.sweep import SweepOptions
from kvtune.records.choices import HitRule, Objective, RouterName
from kvtune.records.recommendation import Recommendation


class RecommendOptions(
    SweepOptions, GateOptions, SizingOptions, ServerOptions, section="The search"
):
    LEADING = "model gpu tp replicas hbm dram ssd engine details json"

    model: str = replace(MODEL, required=True)
    objective: Objective = option("", "What to improve.", default=Objective.PREFILL_TIME)
    min_gain: float = share("Of the objective, that a change must reliably gain.", default=0.01)
    running: Texts = option("TIER=POLICY", "What a tier runs now.", usual="the engine's default")
    router: RouterName | None = option(
        "R", f"Between replicas: {', '.join(RouterName)}.", usual=RouterName.PREFIX
    )
    ignore_load: bool = switch("Replay one request at a time, with none pinned.")
    hit_rule: HitRule = HIT_RULE


def recommend(
    source: TraceSource, options: RecommendOptions, progress: Progress = SILENT
) -> Recommendation:
    """Choose a policy for each of HBM, DRAM and SSD, with the flags that apply it.

    kvtune recommend trace.jsonl --model qwen3-32b --tp 2 --dram 512GiB
    """
    from kvtune.advice.question import Question
    from kvtune.advice.recommend import recommend

    question = Question(
        options.fleet(router=options.router),
        options.objective,
        options.hit_rule,
        parsed_pairs("--running", options.running, "tier", "dram=vllm-offload-arc"),
        options.goals(options.min_gain),
        options.limits(),
        options.ignore_load,
    )
    trace = source.load(progress)
    with options.sweeper(progress) as sweeper:
        advice = recommend(trace, question, sweeper)
    advice.warnings += options.gate_warnings()
    advice.reading = msgspec.to_builtins(source.reading.given())
    return advice
