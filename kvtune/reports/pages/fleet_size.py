"""The report of `size`."""

import math

from kvtune.records.fleet_size import Bottleneck, Candidate, FleetSize, Floor, Limit
from kvtune.records.latency import GoalResult
from kvtune.records.media import Medium
from kvtune.records.prices import GPUS
from kvtune.reports.page import Bullets, Page, Section, Table
from kvtune.reports.pages.launches import launch_details, launch_parts
from kvtune.reports.pages.phrases import counted, percent, subject_of, trace_sentence
from kvtune.units import format_bytes, format_count, format_duration

_BOTTLENECKS = {
    Bottleneck.LONG_PROMPTS: "on their own long prompts",
    Bottleneck.CACHE_MISSES: "on prefixes that they miss in the cache",
    Bottleneck.LOADING: "on loading KV",
    Bottleneck.QUEUEING: "behind other requests",
    Bottleneck.PREFILL_STALLS: "stalled by others' prefill",
    Bottleneck.DECODING: "in decode steps",
}
_TIER_WORDS = {Medium.DRAM: "DRAM", Medium.SSD: "SSD", Medium.SHARED: "Shared"}
_CONTEXT_ROWS = 4


def fleet_size_page(report: FleetSize) -> Page:
    best, users = report.best, _users_factor(report)
    subject = subject_of(report) + f" ({users:g}x the users)" * (users != 1)
    evidence = [Section("The search", [_search_sentence(report), trace_sentence(report)])]
    if best is None:
        fleets = frontier(report)[-_CONTEXT_ROWS:]
        table = _table([(f"{c.tp} x {c.gpu}", c) for c in fleets])
        return Page(_refusal(report), [Section("", [table])], evidence, subject)
    findings = [_limit(report.limit), _margin(report, best), _headroom(report), _fp8(report, best)]
    sections = [
        Section("", [_table(_neighbours(report))]),
        Section("", [Bullets([*filter(None, findings)])]),
        Section("", launch_parts(report)),
    ]
    details = [Section("What to buy", [_order(report)]), *launch_details(report)]
    details += [Section("Cost against latency", [_frontier_table(report)]), *evidence]
    return Page(_pick(best), [s for s in sections if s.parts], details, subject, ["time_error"])


def frontier(report: FleetSize) -> list[Candidate]:
    """The fleets that no cheaper one beats, cheapest first."""
    kept: list[Candidate] = []
    for fleet in sorted(report.candidates, key=lambda each: (expense(each), worst(each).ratio)):
        if not kept or worst(fleet).ratio < worst(kept[-1]).ratio:
            kept.append(fleet)
    return kept


def expense(fleet: Candidate) -> float:
    return fleet.gpus if fleet.cost_per_month is None else fleet.cost_per_month


def worst(fleet: Candidate) -> GoalResult:
    return max(fleet.goals, key=lambda goal: goal.ratio)


def described(fleet: Candidate) -> str:
    text = f"{counted(fleet.replicas, 'replica')} of {fleet.tp} x {fleet.gpu}"
    asides = [f"{fleet.prefill_replicas:,} for prefill"] * bool(fleet.prefill_replicas)
    asides += [f"{fleet.gpus:,} GPUs in all"] * (fleet.gpus != fleet.replicas * fleet.tp)
    text += f" ({', '.join(asides)})" * bool(asides)
    own = {"DRAM": fleet.dram_bytes, "SSD": fleet.ssd_bytes}
    if sizes := [f"{format_bytes(size)} of {name}" for name, size in own.items() if size]:
        each = " a prefill replica" if fleet.prefill_replicas else " each" * (fleet.replicas > 1)
        text += f" with {' and '.join(sizes)}{each}"
    text += f", a shared store of {format_bytes(fleet.shared_bytes)}" * bool(fleet.shared_bytes)
    return text + f", routed by {fleet.router}" * (fleet.gpus > fleet.tp)


def _neighbours(report: FleetSize) -> list[tuple[str, Candidate]]:
    """Each fleet once, under the first name that fits it."""
    named = {
        "One fewer": report.one_fewer,
        "Pick": report.best,
        "Safe": report.safe,
        "GPUs only": report.without_memory,
    }
    rows: list[tuple[str, Candidate]] = []
    for label, fleet in named.items():
        if fleet and all(fleet != shown for _, shown in rows):
            rows.append((label, fleet))
    return rows


def _pick(best: Candidate) -> str:
    goals = " and ".join(f"{goal.words} is {_value(goal)}" for goal in best.goals)
    cost = "" if best.cost_per_month is None else f", for {best.cost_per_month:,.0f} a month"
    return f"Use {described(best)}{cost}. Its {goals}."


def _refusal(report: FleetSize) -> str:
    floor = max(report.floors, key=lambda each: each.goal.ratio)
    goal, each = floor.goal, f"{floor.tp} x {floor.gpu}"
    if goal.met and report.limit:
        goal = report.limit.goal
        return (
            f"No searched fleet keeps {goal.words} within {format_duration(goal.limit_s)}. "
            f"The nearest, {described(frontier(report)[-1])}, gets {_value(goal)}. "
            f"{_limit(report.limit, names_fleet=False)} On idle replicas it would be "
            f"{_value(next(f.goal for f in report.floors if f.goal.name == goal.name))}."
        )
    answer = f"No number of replicas keeps {goal.words} within {format_duration(goal.limit_s)}."
    if goal.value_s is None:
        return f"{answer} Too many requests don't fit in the HBM of {each}."
    return f"{answer} The floor on {each} is {_value(goal)}: {_floor_cause(floor)}."


def _floor_cause(floor: Floor) -> str:
    cause = f"{percent(floor.over_limit_ratio)} of requests take longer even alone"
    if floor.goal.metric == "tpot":
        return f"{cause}, since each step reads the weights and their KV"
    if floor.goal.metric == "e2e":
        return f"{cause}, for their prompts and answers"
    if floor.least_new_tokens == 1:
        return f"{cause}, since a single step does"
    cause += " and with an unlimited cache"
    if tokens := floor.least_new_tokens:
        cause += f". Prefill alone takes that long from {format_count(tokens)} new tokens"
    return cause


def _limit(limit: Limit | None, names_fleet: bool = True) -> str:
    if limit is None:
        return ""
    if limit.time_ratio is None:
        return "Too many requests don't fit in HBM."
    where = (
        f"With {counted(limit.replicas, 'replica')}, the"
        if names_fleet and not limit.goal.met
        else "The"
    )
    return (
        f"{where} slow requests spend {limit.time_ratio:.0%} of their time "
        f"{_BOTTLENECKS[limit.bottleneck]}."
    )


def _margin(report: FleetSize, best: Candidate) -> str:
    errors = report.settings["time_error_ratios"]
    error = errors[max(best.goals, key=lambda g: g.ratio * (1 + errors[g.metric])).metric]
    if report.safe == best:
        return f"The pick holds even if times are {error:.0%} longer, their typical error."
    text = f"Times are typically off by {error:.0%}, enough to miss the goal"
    if report.safe is None:
        if any(f.goal.ratio * (1 + errors[f.goal.metric]) > 1 for f in report.floors):
            return f"{text}. More replicas don't change that."
        return f"{text}. No searched fleet like it has that margin."
    if expense(best) in (0, expense(report.safe)):
        added = "GPUs" if report.safe.gpus > best.gpus else "memory"
        return f"{text}. The safe fleet has more {added}."
    more = expense(report.safe) / expense(best) - 1
    return f"{text}. The safe fleet costs {'under 1%' if more < 0.01 else f'{more:.0%}'} more."


def _headroom(report: FleetSize) -> str:
    if (headroom := report.users_headroom) is None:
        return ""
    if headroom.users_factor == 1:
        return "" if headroom.is_lower_bound else "With 5% more users it misses the goal."
    room = "at least " * headroom.is_lower_bound + f"{headroom.users_factor - 1:.0%}"
    return f"It has room for {room} more users."


def _fp8(report: FleetSize, best: Candidate) -> str:
    is_chosen = best.kv_dtype == "fp8" and len(report.settings["searched"]["kv_dtypes"]) > 1
    return (
        "It keeps KV in fp8, which may change answers. --kv-dtype bf16 rules that out." * is_chosen
    )


def _table(rows: list[tuple[str, Candidate]]) -> Table:
    tiers = [tier for tier in _TIER_WORDS if any(_bytes(fleet, tier) for _, fleet in rows)]
    return Table.of([{"Simulated": label} | _row(fleet, tiers) for label, fleet in rows])


def _row(fleet: Candidate, tiers: list[Medium]) -> dict[str, str]:
    decode = fleet.replicas - fleet.prefill_replicas
    row = {
        "Replicas": f"{fleet.prefill_replicas:,}+" * bool(fleet.prefill_replicas) + f"{decode:,}"
    }
    for tier in tiers:
        row[_TIER_WORDS[tier]] = format_bytes(size) if (size := _bytes(fleet, tier)) else "-"
    row |= {"Hits": percent(fleet.token_hit_ratio)} | {g.words: _value(g) for g in fleet.goals}
    if fleet.cost_per_month is None:
        return row | {"GPUs": f"{fleet.gpus:,}"}
    return row | {"A month": f"{fleet.cost_per_month:,.0f}"}


def _frontier_table(report: FleetSize) -> Table:
    rows = [
        (
            f"{expense(fleet):,.0f}" + " GPUs" * (fleet.cost_per_month is None),
            f"{worst(fleet).words} {_value(worst(fleet))}",
            f"{described(fleet)}, {fleet.kv_dtype} KV",
        )
        for fleet in frontier(report)
    ]
    return Table((), rows)


def _order(report: FleetSize) -> Table:
    def money(amount: float | None) -> str:
        return "no price" if amount is None else f"{amount:,.0f}"

    rows = [
        (f"GPUs, {report.settings['gpu']}", f"{item.amount:,}", money(item.cost_per_month))
        if item.item == GPUS
        else (_TIER_WORDS[Medium(item.item)], format_bytes(item.amount), money(item.cost_per_month))
        for item in report.order
    ]
    total = money(report.best.cost_per_month if report.best else None)
    return Table(("Item", "In the fleet", "A month"), [*rows, ("Total", "", total)])


def _search_sentence(report: FleetSize) -> str:
    searched = report.settings["searched"]

    def listed(key: str) -> str:
        return ", ".join(map(str, searched[key])) or "none"

    return (
        f"Simulated {counted(len(report.candidates), 'fleet')} of up to "
        f"{searched['most_replicas']:,} replicas. "
        f"GPUs: {listed('gpus')}; --tp {listed('tp')}; KV in {listed('kv_dtypes')}. "
        f"Routers: {listed('routers')}. Tiers sized: {listed('tiers')}."
    )


def _users_factor(report: FleetSize) -> float:
    return math.prod(step.get("users_factor", 1.0) for step in report.settings.get("shaping", ()))


def _bytes(fleet: Candidate, tier: Medium) -> int:
    return int(getattr(fleet, f"{tier}_bytes"))


def _value(goal: GoalResult) -> str:
    return "never" if goal.value_s is None else format_duration(goal.value_s)
