"""The report of `recommend`."""

from kvtune.records.choices import Objective, Placement
from kvtune.records.recommendation import Gain, Launch, Recommendation, TierResult
from kvtune.reports.page import Bullets, Page, Part, Section, Table
from kvtune.reports.pages.phrases import command, percent, trace_sentence
from kvtune.reports.pages.sizing import sizing_sections
from kvtune.units import format_bytes, format_duration


def recommendation_page(advice: Recommendation) -> Page:
    gpus = f"{advice.settings['tp']} x {advice.settings['gpu']}"
    sections = [Section("", [_tiers(advice), *_waits(advice), *_too_slow(advice), *_load(advice)])]
    if advice.gates:
        verdicts = [f"{'Passed' if g.passed else 'FAILED'}: {g.message}" for g in advice.gates]
        sections.append(Section("Gates", [Bullets(verdicts)]))
    if advice.launch:
        sections.append(Section(f"Flags for {advice.launch.engine}", _flags(advice, advice.launch)))
    sections.append(Section(f"Simulated on {gpus}", [_comparison(advice)]))
    if advice.recommended != advice.default:
        sections.append(Section("Gain over the default", _gains(advice)))
    sections += [Section(f"Why, in {t.tier.upper()}", [Bullets(t.reasons)]) for t in advice.tiers]
    sections += [*sizing_sections(advice.sizing), Section("", [trace_sentence(advice)])]
    return Page(_answer(advice), sections)


def _answer(advice: Recommendation) -> str:
    failed = sum(not gate.passed for gate in advice.gates)
    gates = f"{failed} of {len(advice.gates)} gates failed. " if failed else ""
    objective = Objective(advice.settings["objective"])
    if advice.recommended == advice.running:
        return f"{gates}Keep what you run: nothing found has better {objective.words}."
    if advice.recommended == advice.default:
        verb = "Go back to" if advice.running else "Keep"
        kept = f"the defaults of {advice.launch.engine}" if advice.launch else "LRU in every tier"
        return (
            f"{gates}{verb} {kept}: no change surely improves {objective.words} by "
            f"{percent(advice.settings['min_gain'])} on this trace."
        )
    gain = next(gain for gain in advice.gains if gain.objective == objective)
    return (
        f"{gates}Use {', '.join(_changes(advice))}: {percent(gain.ratio)} better "
        f"{objective.words} than the default.{_in_memory(advice)}"
    )


def _changes(advice: Recommendation) -> list[str]:
    chosen = {tier.tier: tier for tier in advice.tiers}
    return [
        _choice(chosen[usual.tier]) if usual.tier in chosen else f"no {usual.tier.upper()}"
        for usual in advice.default.tiers
        if usual.tier not in chosen or _choice(chosen[usual.tier]) != _choice(usual)
    ]


def _choice(tier: TierResult) -> str:
    exclusive = "exclusive " if tier.placement is Placement.EXCLUSIVE else ""
    return f"{tier.policy} in {exclusive}{tier.tier.upper()}"


def _in_memory(advice: Recommendation) -> str:
    held_bytes, lru_bytes = advice.headroom.capacity_bytes or 0, advice.lru_equivalent_bytes
    if lru_bytes is None or lru_bytes < 1.01 * held_bytes:
        return ""
    return (
        f" LRU would need {format_bytes(lru_bytes)}, {lru_bytes / held_bytes - 1:.0%} more "
        "memory, to save as much compute."
    )


def _tiers(advice: Recommendation) -> Table:
    rows = [
        (
            tier.tier.upper(),
            tier.policy,
            tier.placement or "",
            format_bytes(tier.capacity_bytes),
            percent(tier.hit_tokens / (advice.trace.input_tokens or 1)),
            format_bytes(tier.written_bytes),
        )
        for tier in advice.tiers
    ]
    return Table(("Tier", "Policy", "Placement", "Size", "Tokens hit", "Written"), rows, 3)


def _waits(advice: Recommendation) -> list[str]:
    return [
        f"{tier.waited_demotions:,} requests wait for a demotion to {tier.tier.upper()}."
        for tier in advice.tiers
        if tier.placement is Placement.EXCLUSIVE
    ]


def _too_slow(advice: Recommendation) -> list[str]:
    """Why a tier that was given is missing from the table."""
    is_dropped = len(advice.tiers) < len(advice.default.tiers)
    return [w.message for w in advice.warnings if w.code == "tier_too_slow" and is_dropped]


def _load(advice: Recommendation) -> list[str]:
    if (load := advice.load) is None:
        return []
    text = f"Running requests pin {load.pinned_hbm_ratio:.0%} of HBM on average."
    if load.replicas > 1:
        text = (
            f"All figures are for one of {load.replicas} replicas, to which {load.router} routing "
            f"sends {percent(load.input_share_ratio)} of the input. {text}"
        )
    return [text + " The load is more than this deployment can serve." * load.overloaded]


def _flags(advice: Recommendation, launch: Launch) -> list[Part]:
    parts: list[Part] = [command(launch.sidecar)] if launch.sidecar else []
    parts += [command(["export", f"{name}={value}"]) for name, value in launch.environment.items()]
    parts.append(command(launch.args) if launch.args else "None are needed.")
    further, measure = (
        advice.unrestricted_gain_ratio or 0,
        Objective(advice.settings["objective"]).words,
    )
    unrestricted = (
        f"An engine without limits could improve {measure} by at least a further "
        f"{percent(further)}: see --engine any."
        if further >= 5e-4
        else "A quick look finds nothing more for an engine without limits (--engine any)."
    )
    hbm = "No flag sets the HBM pool: the engine takes what is free. Check that it logs this size."
    return [*parts, Bullets([*launch.notes, hbm, unrestricted])]


def _comparison(advice: Recommendation) -> Table:
    rows = [("No cache", percent(0), percent(0), format_duration(advice.uncached_prefill_time_s))]
    oracle = f"Belady, {format_bytes(advice.headroom.capacity_bytes or 0)}, free loads"
    results = {
        "Default": advice.default,
        "Running": advice.running,
        "Recommended": advice.recommended,
        oracle: advice.headroom,
    }
    rows += [
        (
            label,
            percent(result.token_hit_ratio),
            percent(result.compute_saved_ratio),
            format_duration(result.prefill_time_s),
        )
        for label, result in results.items()
        if result is not None
    ]
    return Table(("", "Tokens hit", "Compute saved", "Prefill time"), rows)


def _gains(advice: Recommendation) -> list[Part]:
    rows = [
        (g.objective.words, f"{g.ratio:+z.1%}", f"{g.later_ratio:+z.1%}", _interval(g))
        for g in advice.gains
    ]
    return [
        Table(("", "Whole trace", "Later part", "95% interval"), rows),
        f"Plus is better. The search saw only {advice.settings['tuning_requests']:,} requests.",
    ]


def _interval(gain: Gain) -> str:
    if gain.low_ratio is None or gain.high_ratio is None:
        return "unknown"
    return f"{gain.low_ratio:+z.1%} to {gain.high_ratio:+z.1%}"
