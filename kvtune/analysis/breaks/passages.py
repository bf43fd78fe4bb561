"""With text: prompts that go on to repeat an earlier one after they have parted from it."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kvtune.analysis.breaks.lineage import Lineage
from kvtune.analysis.breaks.table import CONFIDENCES, KINDS
from kvtune.native.structs import Table
from kvtune.records.choices import BreakKind
from kvtune.records.explanation import Confidence
from kvtune.traces.texts import DOCUMENT, NO_TEXT, TOOL
from kvtune.traces.trace import Content

_CANDIDATES = 3
_LEAST_LOST_TOKENS = 48  # more than a template adds after the last message
_NEW_TEXT_COST = 2  # a repeated passage counts if it is twice as long as the new text before it
_LONGEST_VALUE_BYTES = 256
_NEW_DOCUMENT_COST = 4  # the same, where one message has more new text than a value
_DIALOGUE = ("user", "assistant", "tool")

Fragments = NDArray[np.int32]


class _Difference(NamedTuple):
    kind: BreakKind
    variant: int
    repeated_share: float  # of the prompt
    role: str = ""  # of the passage in which they part


class _Gap(NamedTuple):
    """The later prompt's fragments from the first difference until they agree again."""

    fragments: int
    new_bytes: int
    gone_bytes: int  # that only the earlier prompt has
    kept_bytes: int  # after the difference


class PromptComparer:
    def __init__(self, content: Content) -> None:
        self._texts, self._prompt = content.texts, content.prompt
        self._bytes = np.array(self._texts.fragment_sizes)
        self._place_in_earlier = np.full(len(self._bytes), -1)
        self._fragments = lru_cache(256)(self._fragments_of)

    def add_breaks(self, lineage: Lineage, breaks: Table) -> None:
        trace, last_user = lineage.trace, np.full(len(self._bytes), -1)
        may_break = ~lineage.continues & (
            trace.input_tokens - lineage.seen_tokens >= _LEAST_LOST_TOKENS
        )
        found = []
        for request in np.flatnonzero(self._prompt != NO_TEXT).tolist():
            fragments = self._fragments(request)
            if may_break[request] and (earlier := self._most_alike(fragments, last_user)) >= 0:
                kind, variant, share, role = self._difference(request, earlier)
                tokens = share * trace.input_tokens[request]
                found.append((request, earlier, KINDS.index(kind), variant, tokens))
                is_value = kind is BreakKind.VARYING_VALUE
                breaks.varies_in_dialogue[request] = is_value and role in _DIALOGUE
            last_user[fragments] = request
        rows, others, kinds, variants, repeated = np.array(found, np.int64).reshape(-1, 5).T
        fork_run, _ = lineage.partings(rows, others)
        lengths = np.minimum(trace.input_tokens[rows], trace.input_tokens[others])
        lost = (
            np.minimum(lineage.end_tokens[fork_run] + repeated, lengths) - lineage.seen_tokens[rows]
        )
        is_broken = lost >= max(_LEAST_LOST_TOKENS, 2 * trace.block_tokens)
        breaks.is_broken[rows], breaks.lost_tokens[rows] = is_broken, lost * is_broken
        breaks.earlier[rows], breaks.fork_run[rows] = others, fork_run
        breaks.kind[rows], breaks.variant[rows] = kinds, variants
        breaks.confidence[rows] = CONFIDENCES.index(Confidence.HIGH)

    def _pieces(self, request: int) -> Fragments:
        return self._texts.prompts[int(self._prompt[request])]

    def _fragments_of(self, request: int) -> Fragments:
        return np.concatenate([self._texts.pieces[p].fragments for p in self._pieces(request)])

    def _most_alike(self, fragments: Fragments, last_user: NDArray[np.int64]) -> int:
        """Of the requests that used much of its text last, the one that has most of it."""
        users, voter = np.unique(last_user[fragments], return_inverse=True)
        votes = np.bincount(voter, self._bytes[fragments]) * (users >= 0)
        candidates = [
            user for user in users[np.argsort(votes)[-_CANDIDATES:]].tolist() if user >= 0
        ]
        if len(candidates) < 2:
            return max(candidates, default=-1)
        sizes = self._bytes[fragments]
        shared = (sizes @ (self._places(fragments, self._fragments(c)) >= 0) for c in candidates)
        return int(max(zip(shared, candidates, strict=True))[1])

    def _places(self, fragments: Fragments, earlier: Fragments) -> NDArray[np.int64]:
        """Where each fragment first stands in `earlier`, or -1."""
        self._place_in_earlier[earlier[::-1]] = np.arange(len(earlier))[::-1]
        places = self._place_in_earlier[fragments]
        self._place_in_earlier[earlier] = -1
        return places

    def _difference(self, request: int, earlier: int) -> _Difference:
        own, other = self._pieces(request), self._pieces(earlier)
        index, pieces = first_difference(own, other), self._texts.pieces
        if index == min(len(own), len(other)):  # only the template can have made them differ
            reasons = any(pieces[each].without_reasoning != each for each in other)
            written = BreakKind.DROPPED_REASONING if reasons else BreakKind.VARYING_VALUE
            return _Difference(written, -request - 1, 1.0)
        fragments, theirs = self._fragments(request), self._fragments(earlier)
        total_bytes, start = self._bytes[fragments].sum(), first_difference(fragments, theirs)
        tail, their_tail = fragments[start:], theirs[start:]
        places, sizes = self._places(tail, their_tail), self._bytes[tail]
        repeated, new_bytes, gone_bytes = np.where(places >= 0, sizes, 0), 0, 0
        if len(tail) and len(their_tail) and pieces[own[index]].role != DOCUMENT:
            count, new_bytes, gone_bytes, kept_bytes = self._first_gap(tail, their_tail, places)
            if count:  # it counts as one fragment
                sizes[:count], repeated[:count] = 0, 0
                sizes[count - 1], repeated[count - 1] = new_bytes + kept_bytes, kept_bytes
        gain = np.cumsum(repeated - _NEW_TEXT_COST * (sizes - repeated))
        end = int(gain.argmax()) + 1 if len(gain) and gain.max() > 0 else 0
        kind = self._kind(own, other, index, places[:end], sizes[:end], their_tail)
        repeated_bytes, role = repeated[:end].sum(), pieces[own[index]].role
        if kind is BreakKind.VARYING_VALUE and end:
            most_bytes = max(_LONGEST_VALUE_BYTES, repeated_bytes / _NEW_DOCUMENT_COST)
            is_document = max(new_bytes, gone_bytes) > most_bytes
            is_chance = is_document and not np.isin(own[index + 1 :], other[index + 1 :]).any()
            if is_chance or (index and role in _DIALOGUE and self._is_filler(own[index])):
                kind = None
        share = 0 if kind is None else repeated_bytes / max(total_bytes, 1)
        return _Difference(kind or BreakKind.VARYING_VALUE, own[index], share, role)

    def _first_gap(self, tail: Fragments, theirs: Fragments, places: NDArray[np.int64]) -> _Gap:
        """A value can move a cut, so the fragments around it are compared byte by byte."""
        first = int((places >= 0).argmax())
        gaps = (
            (tail[:first], theirs[: places[first]])
            if places[first] >= 0
            else (tail[:1], theirs[:1])
        )
        own, other = (b"".join(map(self._texts.fragments.__getitem__, g.tolist())) for g in gaps)
        start = common_bytes(own, other)
        kept = common_bytes(own[start:][::-1], other[start:][::-1])
        return _Gap(len(gaps[0]), len(own) - start - kept, len(other) - start - kept, kept)

    def _is_filler(self, piece: int) -> bool:
        """Load tests pad a question with the same few words. That is no template."""
        text = self._texts.text_of(piece)
        middle = len(text) // 2
        return text.find(text[middle : middle + middle // 2]) < middle

    def _kind(
        self,
        own: Fragments,
        other: Fragments,
        index: int,
        places: NDArray[np.int64],
        sizes: NDArray[np.int64],
        their_tail: Fragments,
    ) -> BreakKind | None:
        """None if they have merely drawn on some of the same documents."""
        pieces = self._texts.pieces
        ours, theirs = pieces[own[index]], pieces[other[index]]
        has_moved_up, has_moved_down = own[index] in other[index:], other[index] in own[index:]
        if has_moved_up and has_moved_down:
            return BreakKind.REORDERED
        if TOOL in (ours.role, theirs.role):
            return BreakKind.VARYING_VALUE
        if ours.without_reasoning == theirs.without_reasoning:
            return BreakKind.DROPPED_REASONING
        if has_moved_up and ours.role != DOCUMENT:
            return BreakKind.SLIDING
        is_once = (places >= 0) & (np.bincount(places + 1)[places + 1] == 1)
        in_order = places[is_once] == np.maximum.accumulate(places[is_once])
        if sizes[is_once][~in_order].sum() > sizes.sum() / 10:
            their_bytes = self._bytes[their_tail[: places.max() + 1]].sum()
            return BreakKind.REORDERED if sizes[is_once].sum() > 0.7 * their_bytes else None
        if ours.role == DOCUMENT:
            return None
        has_history = any(pieces[each].role == "assistant" for each in own[: index + 1])
        return BreakKind.REWRITTEN if has_history else BreakKind.VARYING_VALUE


def common_bytes(left: bytes, right: bytes) -> int:
    return first_difference(np.frombuffer(left, np.uint8), np.frombuffer(right, np.uint8))


def first_difference(left: NDArray[np.integer], right: NDArray[np.integer]) -> int:
    length = min(len(left), len(right))
    return int(np.append(left[:length] != right[:length], True).argmax())
