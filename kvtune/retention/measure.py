"""Run each method on the text and on the recall test."""

from collections.abc import Callable
from importlib.resources import files
from pathlib import Path

import torch
from torch import Tensor

from kvtune.errors import InputError
from kvtune.records.retention import Recall, RetentionResult
from kvtune.retention.fluency import Reading, fluency_of, read_through
from kvtune.retention.model import LanguageModel
from kvtune.retention.recall import DEPTHS, RecallTest
from kvtune.retention.request import LEAST_BUDGET_TOKENS, Method, Request

_TEXT_PARTS = 5
_MOST_CHARACTERS_PER_TOKEN = 64  # so that a huge file isn't tokenized whole


def read_text(path: Path | None) -> str:
    if path is None:
        return (files("kvtune.retention") / "text.txt").read_text("utf-8")
    try:
        content = path.read_bytes()
        is_utf16 = content.startswith((b"\xff\xfe", b"\xfe\xff"))
        return content.decode("utf-16" if is_utf16 else "utf-8-sig").replace("\r\n", "\n")
    except OSError as error:
        raise InputError(f"{path}: can't be read: {error.strerror}. Check the path.") from None
    except UnicodeError:
        raise InputError(f"{path}: is not text in UTF-8 or UTF-16. Save it as UTF-8.") from None


class Experiment:
    def __init__(self, model: LanguageModel, text: str, request: Request) -> None:
        self.model, self.request = model, request
        ids = model.encode(text[: request.most_tokens * _MOST_CHARACTERS_PER_TOKEN], True)
        self.is_cut, ids = len(ids) > request.most_tokens, ids[: request.most_tokens]
        if not LEAST_BUDGET_TOKENS <= len(ids) <= model.most_tokens:
            raise InputError(
                f"the text has {len(ids):,} tokens, and the model takes {LEAST_BUDGET_TOKENS} to "
                f"{model.most_tokens:,}. Change --text or --tokens."
            )
        self.text, self.tokens = torch.tensor([ids]), len(ids)
        self.recall = RecallTest.of(model, ids, request.recall_prompts, request.seed)

    def run(
        self, on_progress: Callable[[int, int], None]
    ) -> tuple[RetentionResult, list[RetentionResult]]:
        """Return the result of the full cache, and those that were asked for."""
        asked = [
            (method, budget.tokens_of(self.tokens) if method.eviction else self.tokens)
            for method in self.request.methods
            for budget in self.request.budgets
        ]
        full = Method(), self.tokens
        runs = list(dict.fromkeys([full, *asked]))
        tokens_per_run = self.tokens + (self.recall.prompts.numel() if self.recall else 0)
        done_tokens = 0

        def count(tokens: int) -> None:
            nonlocal done_tokens
            done_tokens += tokens
            on_progress(done_tokens, len(runs) * tokens_per_run)

        measured = {run: self._measure(*run, count) for run in runs}
        results = {run: self._result(*run, *measured[run], measured[full][0]) for run in runs}
        for result in results.values():
            result.quality_loss_ratio = _loss(result, results[full])
        return results[full], [results[run] for run in dict.fromkeys(asked)]

    def _measure(
        self, method: Method, budget_tokens: int, count: Callable[[int], None]
    ) -> tuple[Reading, Tensor | None]:
        model, chunk_tokens, seed = self.model, self.request.chunk_tokens, self.request.seed
        caches = model.new_caches(method, budget_tokens, seed)
        reading = read_through(model, self.text, caches, chunk_tokens, count)
        if self.recall is None:
            return reading, None
        caches = model.new_caches(method, budget_tokens, seed)
        read_through(model, self.recall.prompts, caches, chunk_tokens, count)
        return reading, self.recall.recalled(model, caches)

    def _result(
        self,
        method: Method,
        budget_tokens: int,
        reading: Reading,
        recalled: Tensor | None,
        full: Reading,
    ) -> RetentionResult:
        fluency = fluency_of(self.model, self.text, reading, full)
        # Engines hold 16 bits, also for a checkpoint that is saved in 32.
        widening = self.model.kv_dtype.itemsize / 2 if method.quantization else 1
        by_depth = () if recalled is None else zip(DEPTHS, recalled, strict=True)
        return RetentionResult(
            method=method.name,
            budget=budget_tokens / self.tokens,
            budget_tokens=budget_tokens,
            kv_bytes=reading.kv_bytes,
            size_ratio=widening * reading.kv_bytes / full.kv_bytes,
            perplexity=_perplexity(fluency.log_loss_nats),
            perplexity_by_part=list(
                map(_perplexity, fluency.log_loss_nats.tensor_split(_TEXT_PARTS))
            ),
            kl_divergence_nats=max(float(fluency.divergence_nats.mean()), 0.0),
            top1_agreement_ratio=float(fluency.agrees.mean()),
            first_tokens_attention_ratio=reading.sink_attention_ratio,
            recall=[Recall(depth, int(hits.sum()), len(hits)) for depth, hits in by_depth],
            quality_loss_ratio=0.0,
        )


def _perplexity(log_loss_nats: Tensor) -> float:
    return float(log_loss_nats.mean().exp())


def _loss(result: RetentionResult, full: RetentionResult) -> float:
    """Perplexity hardly moves when a fact is lost, so the worse of the two counts."""
    recalled, full_recalled = (sum(depth.recalled for depth in r.recall) for r in (result, full))
    forgotten = 1 - recalled / full_recalled if full_recalled else 0.0
    return max(result.perplexity / full.perplexity - 1, forgotten, 0.0)
