from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from kvtune.commands.hardware import SIZE_FORMS, ModelOptions
from kvtune.commands.knobs import PAGE_SIZE, STEP_TOKENS, KnobOptions
from kvtune.commands.options import FileUse, Texts, option, share, switch
from kvtune.commands.parsing import parsed_list
from kvtune.commands.progress import SILENT, Progress
from kvtune.commands.source import TraceSource
from kvtune.commands.sweep import SweepOptions
from kvtune.errors import InputError
from kvtune.files import atomic_output
from kvtune.policies.registry import POLICIES
from kvtune.records.choices import HitRule
from kvtune.records.replay import Replay
from kvtune.units import parse_size

if TYPE_CHECKING:
    from kvtune.models.replica import Replica
    from kvtune.sim.serving import Serving
    from kvtune.traces.trace import Trace

_BATCHING = {"max_num_batched_tokens", "async_scheduling"}
HIT_RULE = option("", "Count leading cached blocks, as engines do, or all.", default=HitRule.PREFIX)


class HybridReplayOptions(KnobOptions, section="Hybrid models"):
    page_size: int | None = PAGE_SIZE
    max_num_batched_tokens: int | None = STEP_TOKENS
    async_scheduling: bool = switch("Schedule a step before the last has ended.")

    def serving(self, replica: "Replica | None", trace: "Trace") -> "Serving | None":
        from kvtune.sim.serving import Serving

        given = HybridReplayOptions.from_values(vars(self)).given()
        if given and not (replica and replica.model.is_hybrid):
            raise InputError(
                f"--{next(iter(given)).replace('_', '-')} matters to a replay only with a --model "
                "that has windowed, chunked or recurrent layers. Leave it out."
            )
        batching = {key: given[key] for key in given.keys() & _BATCHING}
        if replica is None:
            return None
        return Serving.one_at_a_time(replica, trace, self.page_size, **batching)


class ReplayOptions(SweepOptions, HybridReplayOptions, ModelOptions):
    LEADING = "policy capacity model warmup details json html"

    policy: Texts = option("P", f"name or name:key=value, of {', '.join(POLICIES)}.", required=True)
    capacity: Texts = option("SIZE", f"Like {SIZE_FORMS}.", required=True)
    hit_rule: HitRule = HIT_RULE
    warmup: float = share("Leading requests to replay, but not count.", below=1, default=0.0)
    per_request: str | None = option(
        "OUT.csv", "Also write every request's hit tokens.", file=FileUse.OUTPUT
    )


def replay(source: TraceSource, options: ReplayOptions, progress: Progress = SILENT) -> Replay:
    """Compare eviction policies on one cache, at one size or several.

    kvtune replay trace.jsonl --policy lru,arc,belady --capacity 1Mtokens
    """
    from kvtune.analysis.accounting import Accounting
    from kvtune.policies.spec import PolicySpec, with_knobs
    from kvtune.sim.compare import compare_policies

    policies = parsed_list("--policy", options.policy, PolicySpec.parse)
    if knobs := options.knobs():
        tuned = zip(policies, with_knobs(policies, knobs), strict=True)
        policies = [replace(policy, text=typed.text) for typed, policy in tuned]
    capacities = parsed_list("--capacity", options.capacity, parse_size)
    replica = options.replica()
    accounting = Accounting(source.load(progress), replica)
    serving = options.serving(replica, accounting.trace)
    with ExitStack() as stack:
        on_hits = None
        if options.per_request is not None:
            from kvtune.reports.per_request import PerRequestCsv  # polars is slow to import

            stream = stack.enter_context(atomic_output(Path(options.per_request)))
            on_hits = PerRequestCsv(stream).add
        return compare_policies(
            accounting,
            policies,
            capacities,
            hit_rule=options.hit_rule,
            warmup_ratio=options.warmup,
            sweeper=stack.enter_context(options.sweeper(progress)),
            on_hits=on_hits,
            serving=serving,
        )
