"""Break one tenant's prefixes from the middle of a generated trace on."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvtune.errors import InputError
from kvtune.records.choices import BreakKind
from kvtune.traces.numbering import renumbered
from kvtune.traces.synth.draws import Uniforms
from kvtune.traces.synth.prompts import Prompt, PromptTree
from kvtune.traces.tree import Int64s

_TOOLS = 8
_KEPT_TURNS = 2


class Planted(NamedTuple):
    since_s: float
    position_tokens: list[int]  # where each changed request parts from what it would have shared


def busiest_tenant(tenant: NDArray[np.int32], rows: NDArray[Any], prompts: PromptTree) -> int:
    """Of those with a system prompt."""
    firsts = rows["chain"][np.unique(tenant, return_index=True)[1]]
    return int((np.bincount(tenant) * [prompts.root_of(chain)[1] > 0 for chain in firsts]).argmax())


def tenants_of(rows: NDArray[Any], prompts: PromptTree) -> NDArray[np.int32]:
    """A tenant for each system prompt, by first arrival. One-off prompts share another."""
    roots = (prompts.root_of(chain) for chain in rows["chain"].tolist())
    return renumbered(np.array([root + 1 if tokens else 0 for root, tokens in roots], np.int32))[0]


def plant(
    kind: BreakKind, rows: NDArray[Any], own: Int64s, prompts: PromptTree, uniforms: Uniforms
) -> Planted:
    """Change the requests `own` of `rows` in place. They all have one system prompt."""
    since_ms = int(rows["arrival_ms"][-1]) // 2
    is_in_history = kind in (BreakKind.SLIDING, BreakKind.REWRITTEN, BreakKind.DROPPED_REASONING)
    system = Prompt(*prompts.root_of(rows["chain"][own[0]]))
    if not (system.tokens and (rows["turn"][own] >= _KEPT_TURNS * is_in_history).any()):
        raise InputError(f"this trace has no place for {kind}. Use more requests, or `synth chat`.")
    planter = _Planter(prompts, system, uniforms)
    change: Callable[[Prompt, list[int], int], tuple[Prompt, int] | None] = getattr(planter, kind)
    lengths: dict[int, list[int]] = {}
    positions = []
    for request in own.tolist():
        row = rows[request]
        prompt, earlier = (
            Prompt(row["chain"], row["input_tokens"]),
            lengths.setdefault(row["conversation"], []),
        )
        if earlier and prompt.tokens < earlier[-1]:  # its context was compacted
            earlier.clear()
            planter.histories.pop(row["conversation"], None)
        if row["arrival_ms"] >= since_ms and (
            changed := change(prompt, earlier, row["conversation"])
        ):
            row["chain"], row["input_tokens"] = changed[0]
            positions.append(changed[1])
        earlier.append(prompt.tokens)
    return Planted(since_ms / 1000, positions)


class _Planter:
    """A method for each kind. `earlier` has the lengths of the conversation's unbroken prompts."""

    def __init__(self, prompts: PromptTree, system: Prompt, uniforms: Uniforms) -> None:
        self.histories: dict[int, Prompt] = {}
        self._prompts, self._system, self._uniforms = prompts, system, uniforms
        self._head = Prompt(system.chain, int(next(uniforms) * system.tokens / 4))
        self._version = {system.chain: prompts.fork(self._head, 0).chain}
        self._orders: dict[tuple[int, ...], int] = {}
        self._copies: dict[tuple[int, ...], dict[int, int]] = {}

    def varying_value(self, prompt: Prompt, *_: object) -> tuple[Prompt, int]:
        return self._prompts.fork(self._head, prompt.tokens - self._head.tokens), self._head.tokens

    def new_version(self, prompt: Prompt, *_: object) -> tuple[Prompt, int]:
        return self._prompts.copied(prompt, self._version), self._head.tokens

    def reordered(self, prompt: Prompt, *_: object) -> tuple[Prompt, int]:
        order = tuple(sorted(range(_TOOLS), key=lambda _: next(self._uniforms)))
        tool_tokens, chain = (self._system.tokens - self._head.tokens) // _TOOLS, self._system.chain
        for count in range(1, _TOOLS + 1):
            if order[:count] not in self._orders and order[:count] != tuple(range(count)):
                start = Prompt(chain, self._head.tokens + (count - 1) * tool_tokens)
                self._orders[order[:count]] = self._prompts.fork(start, 0).chain
            chain = self._orders.get(order[:count], chain)
        copies = self._copies.setdefault(order, {self._system.chain: chain})
        return self._prompts.copied(prompt, copies), self._head.tokens

    def sliding_history(
        self, prompt: Prompt, earlier: list[int], _: int
    ) -> tuple[Prompt, int] | None:
        if len(earlier) < _KEPT_TURNS:
            return None
        kept_tokens = prompt.tokens - earlier[-_KEPT_TURNS]
        return self._prompts.fork(self._system, kept_tokens), self._system.tokens

    def rewritten_history(
        self, prompt: Prompt, earlier: list[int], _: int
    ) -> tuple[Prompt, int] | None:
        """A note after the first message is brought up to date in every turn."""
        if len(earlier) < _KEPT_TURNS:
            return None
        kept = Prompt(prompt.chain, earlier[0])
        return self._prompts.fork(kept, prompt.tokens - kept.tokens), kept.tokens

    def dropped_reasoning(
        self, prompt: Prompt, earlier: list[int], conversation: int
    ) -> tuple[Prompt, int] | None:
        """Only the latest exchange has its reasoning, which is a quarter of it."""
        if len(earlier) < _KEPT_TURNS:
            return None
        before = self.histories.get(conversation, Prompt(prompt.chain, earlier[-2]))
        history = self._prompts.fork(before, (earlier[-1] - earlier[-2]) * 3 // 4)
        self.histories[conversation] = history
        return self._prompts.fork(history, prompt.tokens - earlier[-1]), before.tokens
