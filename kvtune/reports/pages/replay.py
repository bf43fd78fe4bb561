"""The report of `replay`."""

from kvtune.policies.registry import POLICIES
from kvtune.records.choices import HitRule
from kvtune.records.replay import Replay, ReplayResult
from kvtune.reports.page import Page, Section, Table
from kvtune.reports.pages.phrases import percent, size_of, trace_sentence


def replay_page(replay: Replay) -> Page:
    by_capacity: dict[int, list[ReplayResult]] = {}
    for result in replay.results:
        by_capacity.setdefault(result.capacity_blocks, []).append(result)
    warmup_requests = replay.settings["warmup_requests"]
    rules = f" Hit rule: {replay.settings['hit_rule']}."
    rules += f" The first {warmup_requests:,} requests aren't counted." if warmup_requests else ""
    answer = " ".join(_best(results, replay) for results in _ends(list(by_capacity.values())))
    sections = [Section("", [trace_sentence(replay) + rules])]
    results = Section("Simulated results", [_table(by_capacity, replay), *_legend(replay)])
    return Page(answer, [*sections, results])


def _legend(replay: Replay) -> list[str]:
    goal = "save as much compute" if replay.model else "hit as much"
    return [f"LRU needs: how much more memory LRU takes to {goal}."] if _has_rivals(replay) else []


def _has_rivals(replay: Replay) -> bool:
    return any(result.policy != "lru" for result in replay.results)


def _lru_needs(result: ReplayResult) -> str:
    if result.lru_equivalent_blocks is None:
        return "no size"
    more = result.lru_equivalent_blocks / result.capacity_blocks - 1
    return f"{round(100 * more):+,}%"


def _ends(groups: list[list[ReplayResult]]) -> list[list[ReplayResult]]:
    return groups if len(groups) <= 3 else [groups[0], groups[-1]]


def _best(results: list[ReplayResult], replay: Replay) -> str:
    online = [result for result in results if not is_oracle(result)]
    best = max(online or results, key=lambda result: result.hit_blocks)
    size = size_of(best.capacity_blocks, replay)
    thriftiest = max(online or results, key=lambda result: result.compute_saved_ratio or 0)
    if thriftiest.compute_saved_ratio != best.compute_saved_ratio:
        return (
            f"At {size}, {thriftiest.policy} saves most compute "
            f"({percent(thriftiest.compute_saved_ratio)}) and {best.policy} hits most tokens "
            f"({percent(best.token_hit_ratio)})."
        )
    if len(online) < 2:
        verb = f"{best.policy} hits"
    elif all(result.hit_blocks == best.hit_blocks for result in online):
        verb = "every online policy hits"
    else:
        verb = f"{best.policy} leads with"
    return f"At {size}, {verb} {percent(best.token_hit_ratio)} of input tokens."


def is_oracle(result: ReplayResult) -> bool:
    return POLICIES[result.policy.partition(":")[0].strip().lower()].is_oracle


def _table(by_capacity: dict[int, list[ReplayResult]], replay: Replay) -> Table:
    rows = []
    has_rivals = _has_rivals(replay)
    shows_entries = any("granularity" in result.policy for result in replay.results)
    for blocks, results in by_capacity.items():
        lru = next((result for result in results if result.policy == "lru"), None)
        for result in results:
            row = {
                "Capacity": size_of(blocks, replay) if result is results[0] else "",
                "Policy": result.policy + (" (oracle)" if is_oracle(result) else ""),
                "Tokens hit": percent(result.token_hit_ratio),
            }
            if lru:
                points = 100 * (result.token_hit_ratio - lru.token_hit_ratio)
                row["vs lru"] = "" if result is lru else f"{points:+z.1f} pt"
            if replay.model:
                row["Compute saved"] = percent(result.compute_saved_ratio)
            if has_rivals:
                row["LRU needs"] = "" if result is lru else _lru_needs(result)
            if shows_entries:
                row["Entries"] = f"{result.metadata_entries:,}"
            if replay.settings["hit_rule"] == HitRule.ANY:
                row["Holes"] = f"{result.holes_per_request:.2f}"
            rows.append(row)
    return Table(list(rows[0]), [list(row.values()) for row in rows], text_columns=2)
