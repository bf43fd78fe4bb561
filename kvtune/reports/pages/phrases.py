"""Wording that several reports share."""

import shlex
from collections.abc import Sequence

from kvtune.records.common import CacheResult, TraceDocument, TraceSummary
from kvtune.records.recommendation import Gate
from kvtune.reports.page import MOST_COLUMNS, Command
from kvtune.units import format_bytes, format_count, format_duration


def percent(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.1%}"


def time_of(time_s: float | None) -> str:
    return "-" if time_s is None else format_duration(time_s)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size_of(blocks: float, document: TraceDocument, unit: str = " tokens") -> str:
    """Blocks as bytes, or as tokens where no model says how large they are."""
    tokens = blocks * document.trace.block_tokens
    if document.model is None:
        return format_count(tokens) + unit
    return format_bytes(tokens * document.model.kv_bytes_per_token)


def capacity_of(result: CacheResult, document: TraceDocument) -> str:
    if result.capacity_bytes is None:
        return size_of(result.capacity_blocks, document)
    return format_bytes(result.capacity_bytes)


def traffic(trace: TraceSummary) -> str:
    requests = counted(trace.requests, "synthetic request" if trace.synthetic else "request")
    return f"{requests} over {format_duration(trace.duration_s)}"


def trace_totals(trace: TraceSummary) -> str:
    tokens = (
        f"{format_count(trace.input_tokens)} input and "
        f"{format_count(trace.output_tokens)} output tokens"
    )
    if trace.unique_blocks is None:
        return tokens
    return f"{tokens}, {trace.unique_blocks:,} distinct blocks of {trace.block_tokens} tokens"


def subject_of(document: TraceDocument, *hardware: str) -> str:
    model = [document.model.name] if document.model else []
    return ", ".join([*model, *hardware, traffic(document.trace)])


def trace_sentence(document: TraceDocument) -> str:
    trace, model = document.trace, document.model
    sentence = f"Trace: {traffic(trace)}, {trace_totals(trace)}."
    if model:
        sentence += f" Model: {model.name}, {model.kv_bytes_per_token:,} bytes of KV a token."
    return sentence


def fleet_of(document: TraceDocument) -> str:
    settings = document.settings
    each, prefill = f"{settings['tp']} x {settings['gpu']}", settings.get("prefill_replicas")
    if not prefill:
        return f"{counted(settings['replicas'], 'replica')} of {each}"
    decode = counted(settings["replicas"] - prefill, "decode replica")
    if settings["decode_tp"] == settings["tp"]:
        return f"{prefill:,} prefill and {decode} of {each}"
    return (
        f"{counted(prefill, 'prefill replica')} of {each} and {decode} of {settings['decode_tp']}"
    )


def gate_lines(gates: Sequence[Gate]) -> list[str]:
    return [f"{'Passed' if gate.passed else 'FAILED'}: {gate.message}" for gate in gates]


def command(argv: Sequence[str]) -> Command:
    """Lines break between flags, so that it fits and still pastes."""
    flags: list[list[str]] = []
    for word in argv:
        if word.startswith("--") or not flags:
            flags.append([])
        flags[-1].append(word)
    lines = [shlex.join(flags[0])]
    for flag in map(shlex.join, flags[1:]):
        fits = len(f"{lines[-1]} {flag} \\") <= MOST_COLUMNS
        lines[-1:] = [f"{lines[-1]} {flag}"] if fits else [f"{lines[-1]} \\", f"  {flag}"]
    return Command(lines)
