"""The report of `replay`."""

from kvtune.policies.registry import POLICIES
from kvtune.records.choices import HitRule
from kvtune.records.replay import Replay, ReplayResult
from kvtune.reports.page import LONGEST_POLICY, MOST_COLUMNS, Page, Part, Section, Table
from kvtune.reports.pages.phrases import capacity_of, percent, subject_of, trace_sentence

LRU = "lru"
_MOST_ROWS = 11
_COLUMN_GAP = 2

# For each capacity, from the smallest: its results by the policy's name.
Sweep = list[dict[str, ReplayResult]]


def replay_page(replay: Replay) -> Page:
    sweep = sweep_of(replay)
    ends = [sweep[0], sweep[-1]] if sweep[1:] else sweep
    answer = " ".join(_best(results, replay) for results in ends)
    rules = [f"hit rule: {HitRule.ANY}"] if replay.settings["hit_rule"] == HitRule.ANY else []
    if warmup_requests := replay.settings["warmup_requests"]:
        rules.append(f"the first {warmup_requests:,} requests aren't counted")
    subject = "; ".join([subject_of(replay), *rules])
    everything = Section("Simulated results", [_table(sweep, replay), *_legend(replay)])
    trace = Section("", [f"{trace_sentence(replay)} Hit rule: {replay.settings['hit_rule']}."])
    lines = sum(1 + name.count(":") * (len(name) > LONGEST_POLICY) for name in sweep[0])
    if lines * len(sweep) <= _MOST_ROWS:
        return Page(answer, [everything], [trace], subject)
    overview = Section("Input tokens hit, simulated", _overview(sweep, replay))
    return Page(answer, [overview], [everything, trace], subject)


def sweep_of(replay: Replay) -> Sweep:
    by_blocks: dict[int, dict[str, ReplayResult]] = {}
    for result in replay.results:
        name = result.policy + (" (oracle)" if is_oracle(result) else "")
        by_blocks.setdefault(result.capacity_blocks, {})[name] = result
    return [by_blocks[blocks] for blocks in sorted(by_blocks)]


def size_in(results: dict[str, ReplayResult], replay: Replay) -> str:
    return capacity_of(next(iter(results.values())), replay)


def points(lead_points: float) -> str:
    return f"{lead_points:+z.1f} pt"


def _overview(sweep: Sweep, replay: Replay) -> list[Part]:
    """Policies by sizes: LRU and the best, at as many evenly spread sizes as fit."""
    ranked = sorted(sweep[0], key=lambda name: -sum(each[name].hit_tokens for each in sweep))
    kept = sorted(ranked, key=lambda name: name != LRU)[:_MOST_ROWS]
    size_columns = max(len(size_in(results, replay)) for results in sweep) + _COLUMN_GAP
    count = min(max((MOST_COLUMNS - max(map(len, kept))) // size_columns, 1), len(sweep))
    shown = [sweep[step * (len(sweep) - 1) // max(count - 1, 1)] for step in range(count)]
    rows = [
        (name, *(percent(results[name].token_hit_ratio) for results in shown))
        for name in sorted(kept, key=ranked.index)
    ]
    parts: list[Part] = [Table(("Policy", *(size_in(each, replay) for each in shown)), rows)]
    if (len(kept), count) != (len(ranked), len(sweep)):
        parts.append(f"{len(kept) * count} of {len(ranked) * len(sweep)} results are shown.")
    return parts


def _legend(replay: Replay) -> list[str]:
    goal = "save as much compute" if replay.model else "hit as much"
    return [f"LRU needs: how much more memory LRU takes to {goal}."] if _has_rivals(replay) else []


def _has_rivals(replay: Replay) -> bool:
    return any(result.policy != LRU for result in replay.results)


def _lru_needs(result: ReplayResult) -> str:
    if result.lru_equivalent_blocks is None:
        return "no size"
    more = result.lru_equivalent_blocks / result.capacity_blocks - 1
    return f"{round(100 * more):+,}%"


def _best(results: dict[str, ReplayResult], replay: Replay) -> str:
    online = [result for result in results.values() if not is_oracle(result)]
    rivals, size = online or list(results.values()), size_in(results, replay)
    best = max(rivals, key=lambda result: result.hit_tokens)
    thriftiest = max(rivals, key=lambda result: result.compute_saved_ratio or 0)
    hits = percent(best.token_hit_ratio)
    if thriftiest.compute_saved_ratio != best.compute_saved_ratio:
        return (
            f"At {size}, {best.policy} hits most tokens ({hits}) and {thriftiest.policy} saves "
            f"most compute ({percent(thriftiest.compute_saved_ratio)})."
        )
    if len(online) < 2:
        return f"At {size}, {best.policy} hits {hits} of input tokens."
    if all(result.hit_tokens == best.hit_tokens for result in online):
        return f"At {size}, the policies tie at {hits} of input tokens hit."
    lru = results.get(LRU, best)
    against = "" if lru is best else f", against {percent(lru.token_hit_ratio)} for {LRU}"
    return f"At {size}, {best.policy} hits most: {hits} of input tokens{against}."


def is_oracle(result: ReplayResult) -> bool:
    """Hints are taken from the future too."""
    name, *settings = result.policy.replace(" ", "").lower().split(":")
    return POLICIES[name].is_oracle or not {"hints=true", "hints=1"}.isdisjoint(settings)


def _table(sweep: Sweep, replay: Replay) -> Table:
    rows = []
    has_rivals = _has_rivals(replay)
    shows_entries = any("granularity" in result.policy for result in replay.results)
    for results in sweep:
        lru = results.get(LRU)
        for index, (name, result) in enumerate(results.items()):
            row = {
                "Capacity": "" if index else size_in(results, replay),
                "Policy": name,
                "Tokens hit": percent(result.token_hit_ratio),
            }
            if lru and has_rivals:
                lead = result.token_hit_ratio - lru.token_hit_ratio
                row[f"vs {LRU}"] = "" if result is lru else points(100 * lead)
            if replay.model:
                row["Compute saved"] = percent(result.compute_saved_ratio)
            if has_rivals:
                row["LRU needs"] = "" if result is lru else _lru_needs(result)
            if shows_entries:
                row["Entries"] = f"{result.metadata_entries:,}"
            if replay.settings["hit_rule"] == HitRule.ANY:
                row["Holes"] = f"{result.holes_per_request:.2f}"
            rows.append(row)
    return Table.of(rows, text_columns=2)
