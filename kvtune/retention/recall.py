"""Facts planted in a text, and asked for only after the whole text has been read."""

import random
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from kvtune.retention.cache import LayerCache
from kvtune.retention.model import LanguageModel

DEPTHS = (0.1, 0.3, 0.5, 0.7, 0.9)
_FACTS_PER_DEPTH = 2
_LEADS = (  # unlike each other, or a small model mixes them up even with a full cache
    "The key to the garage is kept in locker",
    "The missing library book is on shelf",
    "The order from the bakery has ticket",
    "The pilot will land tomorrow on flight",
    "The oldest vase in the museum is exhibit",
    "The doctor can be reached on extension",
    "The actor has reserved seat",
    "The blue powder in the laboratory is sample",
    "The winner of the race wore bib",
    "The castle gate opens with the password",
)
_MOST_FACT_SHARE = 0.5
_SENTENCE_SEARCH_TOKENS = 16


class _Fact(NamedTuple):
    statement: list[int]
    question: list[int]  # the statement again, with its answer
    answer_tokens: int


@dataclass(frozen=True)
class RecallTest:
    prompts: Tensor  # [prompt, token], as long as the text
    facts: list[list[_Fact]]  # by prompt, shallowest first

    @classmethod
    def of(cls, model: LanguageModel, text: list[int], prompts: int, seed: int) -> Self | None:
        """Return None if the facts would crowd the text."""
        rng = random.Random(seed)
        facts = [
            [_fact(model, lead, rng) for lead in rng.sample(_LEADS, len(_LEADS))]
            for _ in range(prompts)
        ]
        planted_tokens = [sum(len(fact.statement) for fact in own) for own in facts]
        if not facts or max(planted_tokens) > _MOST_FACT_SHARE * len(text):
            return None
        return cls(torch.tensor([_planted(model, text, own) for own in facts]), facts)

    def recalled(self, model: LanguageModel, caches: list[LayerCache]) -> Tensor:
        """Return [depth, trial]: whether greedy decoding gives the whole answer."""
        results = []
        for asked in zip(*self.facts, strict=True):
            ids = pad_sequence([torch.tensor(fact.question) for fact in asked], batch_first=True)
            hidden = model.read(ids, [cache.snapshot() for cache in caches])
            for states, (_, question, answer_tokens) in zip(hidden, asked, strict=True):
                before_answer = states[len(question) - answer_tokens - 1 : len(question) - 1]
                guesses = model.log_probabilities(before_answer).argmax(dim=1)
                results.append(guesses.tolist() == question[-answer_tokens:])
        return torch.tensor(results).reshape(len(DEPTHS), -1)


def _fact(model: LanguageModel, words: str, rng: random.Random) -> _Fact:
    lead = model.encode(f" {words}")
    answer = model.encode(f" {rng.randrange(1000, 10_000)}")
    return _Fact([*lead, *answer, *model.encode(".")], [*lead, *answer], len(answer))


def _planted(model: LanguageModel, text: list[int], facts: list[_Fact]) -> list[int]:
    """Centre each group of facts on its depth, after a full stop if one is near."""
    prompt: list[int] = []
    used = 0
    for number, depth in enumerate(DEPTHS):
        own = facts[number * _FACTS_PER_DEPTH : (number + 1) * _FACTS_PER_DEPTH]
        group = list(chain.from_iterable(fact.statement for fact in own))
        ideal = used + max(round(depth * len(text)) - len(group) // 2 - len(prompt), 1)
        nearby = range(ideal, max(ideal - _SENTENCE_SEARCH_TOKENS, used), -1)
        ends = (at for at in nearby if model.tokenizer.decode(text[at - 1]).endswith("."))
        cut = next(ends, ideal)
        prompt += [*text[used:cut], *group]
        used = cut
    return [*prompt, *text[used:]][: len(text)]
