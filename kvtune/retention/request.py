"""What `retention` is asked. It imports no torch, so mistakes are found at once."""

import re
from dataclasses import dataclass
from typing import NamedTuple, Self

from kvtune.errors import InputError, unknown_name

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
EVICTIONS = ("window", "sinks", "h2o", "snapkv", "random")
QUANTIZATIONS = ("fp8", "int8", "int4")
METHOD_NAMES = ("full", *EVICTIONS, *QUANTIZATIONS)
LEAST_BUDGET_TOKENS = 8

_BUDGET = re.compile(r"(\d{1,9}\.?\d{0,9}|\.\d{1,9})\s*(%|tokens)?", re.ASCII)


class Method(NamedTuple):
    """`h2o+int8` evicts and quantizes. `full` does neither."""

    eviction: str | None = None
    quantization: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        names = [name.strip() for name in text.lower().split("+")]
        for name in names:
            if name not in METHOD_NAMES:
                raise unknown_name("method", name, METHOD_NAMES)
        eviction = [name for name in names if name in EVICTIONS]
        quantization = [name for name in names if name in QUANTIZATIONS]
        if len(eviction) > 1 or len(quantization) > 1:
            raise InputError(f"{text} repeats a kind. Join one of each, like h2o+int8.")
        return cls(next(iter(eviction), None), next(iter(quantization), None))

    @property
    def name(self) -> str:
        return "+".join(filter(None, self)) or "full"


class Budget(NamedTuple):
    amount: float
    is_share: bool

    @classmethod
    def parse(cls, text: str) -> Self:
        found = _BUDGET.fullmatch(text.lower())
        amount = float(found[1]) / (100 if found[2] == "%" else 1) if found else 0
        is_share = bool(found and found[2] != "tokens" and (found[2] or amount <= 1))
        if not amount or (amount > 1 if is_share else amount % 1):
            raise InputError(f"{text!r} is no budget. Give a share, like 0.2, or like 256tokens.")
        return cls(amount, is_share)

    def tokens_of(self, text_tokens: int) -> int:
        tokens = round(self.amount * text_tokens if self.is_share else self.amount)
        if tokens > text_tokens:
            raise InputError(
                f"the text has {text_tokens:,} tokens, fewer than the budget of {tokens:,}, so "
                "nothing would be evicted. Lower --budget, or give a longer --text and --tokens."
            )
        if tokens < LEAST_BUDGET_TOKENS:
            raise InputError(
                f"the budget is {tokens} of {text_tokens:,} tokens, below the least of "
                f"{LEAST_BUDGET_TOKENS}. Raise --budget, or give a longer --text."
            )
        return tokens


@dataclass(frozen=True)
class Request:
    methods: list[Method]
    budgets: list[Budget]
    most_tokens: int = 1024
    chunk_tokens: int = 32
    recall_prompts: int = 3
    seed: int = 0
