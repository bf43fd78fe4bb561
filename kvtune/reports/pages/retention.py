"""The report of `retention`."""

from kvtune.engines.sglang.rules import SGLANG_FP8_KV
from kvtune.engines.vllm.rules import VLLM_FP8_KV
from kvtune.records.retention import Choice, Retention, RetentionResult
from kvtune.reports.page import Page, Part, Section, Table
from kvtune.reports.pages.phrases import counted, percent
from kvtune.units import format_bytes

_MOST_ROWS = 9
_FP8_FLAG = f"--kv-cache-dtype {VLLM_FP8_KV}, or {SGLANG_FP8_KV} in SGLang"
_ENGINES = (
    f"vLLM and SGLang can be told to use fp8 ({_FP8_FLAG}), and none of the eviction methods. "
    "vLLM's int8_per_token_head and int4_per_token_head scale keys by token, so they aren't the "
    "int8 and int4 that are measured here."
)


def retention_page(report: Retention) -> Page:
    settings, results = report.settings, results_of(report)
    attention = (
        f"With a full cache, the first four tokens take "
        f"{percent(report.full.first_tokens_attention_ratio)} of all attention."
    )
    details = [
        Section("Quality", [_quality(results), attention]),
        Section("Perplexity in each fifth of the text", [_by_part(results)]),
    ]
    if report.full.recall:
        details.append(Section("Facts recalled, by their depth in the prompt", [_recall(results)]))
    details.append(Section("Engines", [_ENGINES]))
    sections = [Section("", _summary(report))]
    if report.choice:
        sections.append(Section("", [_meaning(report, report.choice)]))
    subject = f"Measured on {settings['model']}, {settings['text_tokens']:,} tokens of text"
    return Page(_answer(report), sections, details, subject)


def results_of(report: Retention) -> list[RetentionResult]:
    """The full cache comes first, and once."""
    return [report.full, *(result for result in report.results if result != report.full)]


def _is_chosen(result: RetentionResult, choice: Choice | None) -> bool:
    return choice is not None and (result.method, result.budget) == (choice.method, choice.budget)


def _answer(report: Retention) -> str:
    limit = f"{percent(report.settings['max_quality_loss'])} quality loss"
    chosen = next((r for r in results_of(report) if _is_chosen(r, report.choice)), None)
    if chosen is None:
        return f"No method that was tried stays within {limit}."
    size = percent(chosen.size_ratio)
    return f"The smallest cache within {limit} is {label_of(chosen)}, at {size} of the full size."


def _summary(report: Retention) -> list[Part]:
    results = results_of(report)
    kept = sorted(results, key=lambda r: (not _is_chosen(r, report.choice), r.quality_loss_ratio))
    rows = [
        (label_of(r), percent(r.size_ratio), _perplexity(r.perplexity), _facts(r), _loss(r))
        for r in sorted(kept[:_MOST_ROWS], key=lambda r: r.quality_loss_ratio)
    ]
    parts: list[Part] = [
        Table(("Method", "Size", "Perplexity", "Facts recalled", "Loss"), rows),
        "Loss is the rise in perplexity or the share of facts lost, whichever is larger.",
    ]
    if more := len(results) - len(rows):
        parts.append(f"--details has {counted(more, 'more result')}.")
    return parts


def _facts(result: RetentionResult) -> str:
    asked = sum(depth.asked for depth in result.recall)
    return f"{sum(depth.recalled for depth in result.recall)}/{asked}" if asked else "-"


def _loss(result: RetentionResult) -> str:
    return f"{result.quality_loss_ratio:,.1%}"


def label_of(result: RetentionResult) -> str:
    return result.method + (f" {result.budget:.0%}" if result.budget < 1 else "")


def _perplexity(value: float) -> str:
    return f"{value:,.2f}" if value < 100 else f"{value:,.0f}"


def _quality(results: list[RetentionResult]) -> Table:
    rows = [
        (
            label_of(result),
            format_bytes(result.kv_bytes),
            _perplexity(result.perplexity),
            f"{result.kl_divergence_nats:.4f}",
            percent(result.top1_agreement_ratio),
            _loss(result),
        )
        for result in results
    ]
    return Table(("Method", "KV held", "Perplexity", "KL, nats", "Same top token", "Loss"), rows)


def _by_part(results: list[RetentionResult]) -> Table:
    rows = [(label_of(r), *map(_perplexity, r.perplexity_by_part)) for r in results]
    return Table(("Method", "1st", "2nd", "3rd", "4th", "5th"), rows)


def _recall(results: list[RetentionResult]) -> Table:
    rows = [(label_of(r), *(f"{d.recalled}/{d.asked}" for d in r.recall)) for r in results]
    return Table(("Method", *(f"{depth.depth_ratio:.0%}" for depth in results[0].recall)), rows)


def _meaning(report: Retention, choice: Choice) -> str:
    settings = report.settings
    sharing = "Prefixes can still be shared." if choice.shares_prefixes else "No prefix is shared."
    flags = "; ".join(f"{engine} {' '.join(args)}" for engine, args in choice.engine_args.items())
    return (
        f"If that carries over to {settings['target_model']}, a request of "
        f"{settings['context_tokens']:,} tokens takes {format_bytes(choice.request_bytes)} instead "
        f"of {format_bytes(choice.full_request_bytes)}, and {settings['tp']} x {settings['gpu']} "
        f"holds {choice.concurrent_requests:,} at once instead of "
        f"{choice.full_concurrent_requests:,}. {sharing} "
        + (f"Flags: {flags}" if flags else _without_flags(report))
    )


def _without_flags(report: Retention) -> str:
    limit = report.settings["max_quality_loss"]
    if any(r.method == "fp8" and r.quality_loss_ratio <= limit for r in report.results):
        return f"No engine flag selects this method, but fp8 passes too: {_FP8_FLAG}."
    return "No engine flag selects this method."
