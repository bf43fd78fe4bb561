"""The report of `retention`."""

from kvtune.records.retention import Choice, Retention, RetentionResult
from kvtune.reports.page import Bullets, Page, Section, Table
from kvtune.reports.pages.phrases import percent
from kvtune.units import format_bytes

_ENGINES = (
    "vLLM and SGLang can be told to use fp8 (--kv-cache-dtype fp8; fp8_e4m3 in SGLang), and none "
    "of the eviction methods. vLLM's int8_per_token_head and int4_per_token_head scale keys by "
    "token, so they aren't the int8 and int4 that are measured here."
)


def retention_page(report: Retention) -> Page:
    settings = report.settings
    results = [report.full, *(result for result in report.results if result != report.full)]
    attention = (
        f"With a full cache, the first four tokens take "
        f"{percent(report.full.first_tokens_attention_ratio)} of all attention. Loss is the "
        "rise in perplexity or the share of facts lost, whichever is larger."
    )
    measured = f"Measured on {settings['model']}, {settings['text_tokens']:,} tokens"
    sections = [
        Section(measured, [_quality(results), attention]),
        Section("Perplexity in each fifth of the text", [_by_part(results)]),
    ]
    if report.full.recall:
        sections.append(Section("Facts recalled, by their depth in the prompt", [_recall(results)]))
    meaning = _meaning(report, report.choice) if report.choice else []
    return Page(
        _answer(report), [*sections, Section("In service", [Bullets([*meaning, _ENGINES])])]
    )


def _answer(report: Retention) -> str:
    limit = f"{percent(report.settings['max_quality_loss'])} quality loss"
    if (choice := report.choice) is None:
        return f"No method that was tried stays within {limit}."
    size = percent(choice.request_bytes / choice.full_request_bytes)
    return f"The smallest cache within {limit} is {label_of(choice)}, at {size} of the full size."


def label_of(result: RetentionResult | Choice) -> str:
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
            f"{result.quality_loss_ratio:,.1%}",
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


def _meaning(report: Retention, choice: Choice) -> list[str]:
    settings = report.settings
    sharing = "Prefixes can still be shared." if choice.shares_prefixes else "No prefix is shared."
    return [
        f"If that share carries over to {settings['target_model']}, a request of "
        f"{settings['context_tokens']:,} tokens takes {format_bytes(choice.request_bytes)} instead "
        f"of {format_bytes(choice.full_request_bytes)}, and {settings['tp']} x {settings['gpu']} "
        f"holds {choice.concurrent_requests:,} at once instead of "
        f"{choice.full_concurrent_requests:,}. {sharing}"
    ]
