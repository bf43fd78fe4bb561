from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from kvtune.cli.options import SIZE_FORMS, HitRuleOption, ModelOptions, parsed_list
from kvtune.cli.output import OutputOptions
from kvtune.cli.sweep_options import SweepOptions
from kvtune.cli.trace_options import TraceOptions
from kvtune.files import atomic_output
from kvtune.policies.registry import POLICIES
from kvtune.records.choices import HitRule
from kvtune.units import parse_size

if TYPE_CHECKING:
    from kvtune.sim.compare import HitsListener


def replay(
    *,
    policy: Annotated[
        list[str], Option(metavar="P", help=f"name or name:key=value, of {', '.join(POLICIES)}.")
    ],
    capacity: Annotated[list[str], Option(metavar="SIZE", help=f"Like {SIZE_FORMS}.")],
    hit_rule: HitRuleOption = HitRule.PREFIX,
    warmup: Annotated[
        float, Option(metavar="SHARE", help="Leading requests to replay without counting them.")
    ] = 0.0,
    per_request: Annotated[
        Path | None, Option(metavar="OUT.csv", help="Also write every request's hit tokens.")
    ] = None,
    sweep: SweepOptions,
    model: ModelOptions,
    trace: TraceOptions,
    output: OutputOptions,
) -> None:
    """Compare eviction policies on one cache, at one size or several.

    \b
    Example:
      kvtune replay trace.jsonl --policy lru,arc,belady --capacity 1Mtokens
    """
    from kvtune.analysis.accounting import Accounting
    from kvtune.policies.spec import PolicySpec
    from kvtune.reports.pages.replay import replay_page
    from kvtune.sim.compare import compare_policies

    policies = parsed_list("--policy", policy, PolicySpec.parse)
    capacities = parsed_list("--capacity", capacity, parse_size)
    replica = model.replica()
    accounting = Accounting(trace.load(), replica)
    with _csv_writer(per_request) as on_hits, sweep.sweeper() as sweeper:
        report = compare_policies(
            accounting,
            policies,
            capacities,
            hit_rule=hit_rule,
            warmup_ratio=warmup,
            sweeper=sweeper,
            on_hits=on_hits,
        )
    output.emit(report, replay_page(report))


@contextmanager
def _csv_writer(path: Path | None) -> Iterator["HitsListener | None"]:
    if path is None:
        yield None
        return
    from kvtune.reports.per_request import PerRequestCsv

    with atomic_output(path) as stream:
        yield PerRequestCsv(stream).add
