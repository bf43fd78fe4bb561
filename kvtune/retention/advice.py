"""`retention`: the smallest cache that keeps its quality, and what that buys a deployment."""

from collections.abc import Callable
from dataclasses import dataclass

from kvtune.engines.sglang.rules import SGLANG_FP8_KV
from kvtune.engines.vllm.rules import VLLM_FP8_KV
from kvtune.models.replica import Replica
from kvtune.records.common import Notice
from kvtune.records.recommendation import Gate
from kvtune.records.retention import Choice, Retention, RetentionResult
from kvtune.retention.measure import Experiment
from kvtune.retention.request import Method

USUAL_QUALITY_LOSS = 0.05
_SMALL_MODEL_WEIGHTS = 3e9
_FP8_ARGS = {
    "vllm": ["--kv-cache-dtype", VLLM_FP8_KV],
    "sglang": ["--kv-cache-dtype", SGLANG_FP8_KV],
}


@dataclass(frozen=True)
class Target:
    """The deployment that the result is carried over to. A `max_quality_loss` is also a gate."""

    replica: Replica
    hbm_bytes: int
    context_tokens: int
    max_quality_loss: float | None = None


def advise(
    experiment: Experiment,
    target: Target,
    sources: dict[str, str | None],
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Retention:
    """`sources` names the model and the text, for `settings`."""
    full, results = experiment.run(on_progress)
    limit = USUAL_QUALITY_LOSS if target.max_quality_loss is None else target.max_quality_loss
    candidates = [result for result in results if result is not full] or results
    within = [result for result in candidates if result.quality_loss_ratio <= limit]
    best = min(within, key=lambda r: (r.size_ratio, r.quality_loss_ratio), default=None)
    least_loss = min(result.quality_loss_ratio for result in candidates)
    message = f"the least quality loss is {least_loss:.1%}, and the limit {limit:.1%}."
    gate = Gate("max-quality-loss", best is not None, least_loss, limit, message)
    model, request = experiment.model, experiment.request
    return Retention(
        command="retention",
        settings={
            **sources,
            "device": model.network.device.type,
            "kv_dtype": str(model.kv_dtype).removeprefix("torch."),
            "text_tokens": experiment.tokens,
            "chunk_tokens": request.chunk_tokens,
            "recall_prompts": request.recall_prompts,
            "seed": request.seed,
            "max_quality_loss": limit,
            "target_model": target.replica.model.name,
            "gpu": target.replica.gpu.name,
            "tp": target.replica.tp,
            "hbm_bytes": target.hbm_bytes,
            "context_tokens": target.context_tokens,
        },
        warnings=_warnings(experiment, full, results, has_own_text=sources["text"] is not None),
        full=full,
        results=results,
        choice=None if best is None else _choice(best, target),
        gates=[] if target.max_quality_loss is None else [gate],
    )


def _choice(result: RetentionResult, target: Target) -> Choice:
    full_bytes = target.context_tokens * target.replica.kv_bytes_per_token
    request_bytes = max(round(result.size_ratio * full_bytes), 1)
    return Choice(
        method=result.method,
        budget=result.budget,
        request_bytes=request_bytes,
        full_request_bytes=full_bytes,
        concurrent_requests=target.hbm_bytes // request_bytes,
        full_concurrent_requests=target.hbm_bytes // full_bytes,
        shares_prefixes=result.budget == 1 or not Method.parse(result.method).eviction,
        engine_args=_FP8_ARGS if result.method == "fp8" else {},
    )


def _warnings(
    experiment: Experiment,
    full: RetentionResult,
    results: list[RetentionResult],
    has_own_text: bool,
) -> list[Notice]:
    messages, weights = {}, experiment.model.weights
    if weights < _SMALL_MODEL_WEIGHTS:
        messages["small_model"] = (
            f"A model of {weights / 1e6:,.0f}M weights is only a guide to a large one. Measure "
            "yours with --model ID --device cuda --text FILE --tokens N."
        )
    if any(result.budget < 1 for result in results):
        messages["eviction_ends_sharing"] = (
            "Dropping tokens, unlike quantizing, rules out sharing that prefix between requests. "
            "`kvtune analyze` shows how much reuse you would lose."
        )
    if has_own_text and experiment.is_cut:
        messages["text_cut"] = f"Only the first {experiment.tokens:,} tokens were read: --tokens."
    recalled = sum(depth.recalled for depth in full.recall)
    if 2 * recalled <= sum(depth.asked for depth in full.recall):
        cause = "Even the full cache recalls at most half of the planted facts"
        if not full.recall:
            cause = "No facts were planted, as --recall-prompts is 0 or the text is too short"
        messages["recall_unmeasured"] = f"{cause}, so a loss of facts may go unseen."
    return [Notice(code, message) for code, message in messages.items()]
