"""Collect requests in the order read, and make a Trace of them."""

import math
from array import array
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kvtune.errors import InputError
from kvtune.traces.chains import ChainTable, IdSpace
from kvtune.traces.io.block_ids import ID_BYTES
from kvtune.traces.io.times import NS_PER_S, span_error
from kvtune.traces.limits import MAX_SPAN_S, MAX_TIME_NS
from kvtune.traces.numbering import renumbered, turns_of
from kvtune.traces.prefixes import prefixes_of
from kvtune.traces.texts import NO_TEXT, Passage, Texts
from kvtune.traces.trace import UNKNOWN, Content, Labels, Origin, Trace, kept_tokens
from kvtune.traces.tree import NO_CHAIN, Int32s, Int64s, build_tree


class Request(NamedTuple):
    """A checked request. `packed_ids` covers at least its full blocks, or is None if unknown."""

    arrival_ns: int
    input_tokens: int
    output_tokens: int
    block_tokens: int
    packed_ids: bytes | None
    model: str | None = None
    conversation: Hashable | None = None
    duration_s: float = math.nan
    stop_reason: str | None = None
    tenant: str | None = None
    request_type: str | None = None
    namespace: Hashable | None = None  # of its ids, which mean nothing in another
    salt: Hashable | None = None  # or an adapter: only equal ones share blocks
    served_hit_tokens: int | None = None
    passages: Sequence[Passage] = ()  # where content is kept


class TraceBuilder:
    """Blocks are shared among the requests of one model, namespace and salt inside one scope.

    With `keeps_output`, a request's ids go on through its output.
    """

    def __init__(self, keeps_output: bool = False, keeps_content: bool = False) -> None:
        self.content = _ContentBuilder() if keeps_content else None
        self._keeps_output = keeps_output
        self.block_tokens: int | None = None
        self._table = ChainTable()
        self._spaces: dict[Hashable, IdSpace] = {}
        self.requests_without_ids = 0
        self._arrival_ns = array("q")
        self._chain = array("q")
        self._input_tokens = array("q")
        self._output_tokens = array("q")
        self._duration_s = array("d")
        self._served_hit_tokens = array("q")
        self._model = _KeyColumn()
        self._stop_reason = _KeyColumn()
        self._conversation = _KeyColumn()
        self._tenant = _KeyColumn()
        self._request_type = _KeyColumn()

    def __len__(self) -> int:
        return len(self._chain)

    def start_scope(self) -> None:
        """Forget all ids so far: later requests share no block with earlier ones."""
        self._spaces.clear()
        if self.content:
            self.content.unsalted.start_scope()

    def add(self, request: Request) -> None:
        """Add a request, whose block size must be that of the others."""
        if abs(request.arrival_ns) >= MAX_TIME_NS:
            raise span_error()
        self.block_tokens = request.block_tokens
        self._chain.append(self._insert(request))
        self._arrival_ns.append(request.arrival_ns)
        self._input_tokens.append(request.input_tokens)
        self._output_tokens.append(request.output_tokens)
        self._duration_s.append(request.duration_s)
        served = request.served_hit_tokens
        # A prompt that was tokenized again can be shorter than the server's.
        served = UNKNOWN if served is None else min(served, request.input_tokens)
        self._served_hit_tokens.append(served)
        if self.content:
            self.content.add(request)
        self._model.append(request.model)
        self._stop_reason.append(request.stop_reason)
        self._conversation.append(request.conversation)
        self._tenant.append(request.tenant)
        self._request_type.append(request.request_type)

    def resize_blocks(self, block_tokens: int) -> None:
        """Choose the block size anew, which only requests without ids allow."""
        if self.requests_without_ids < len(self):
            raise ValueError("ids fix the block size")
        self.block_tokens, self._table = block_tokens, ChainTable()
        blocks = (tokens // block_tokens for tokens in self._input_tokens)
        self._chain = array("q", map(self._unshared_chain, blocks))

    def _unshared_chain(self, blocks: int) -> int:
        return self._table.add(NO_CHAIN, 0) if blocks else NO_CHAIN

    def _insert(self, request: Request) -> int:
        kept_output = max(request.output_tokens - 1, 0) if self._keeps_output else 0
        blocks = (request.input_tokens + kept_output) // request.block_tokens
        if request.packed_ids is None:
            self.requests_without_ids += 1
            return self._unshared_chain(blocks)
        space = (request.model, request.namespace, request.salt)
        if space not in self._spaces:
            self._spaces[space] = IdSpace(self._table)
        return self._spaces[space].insert(request.packed_ids[: blocks * ID_BYTES])

    def finish(self, origin: Origin) -> Trace:
        if self.block_tokens is None:
            raise ValueError("a trace needs at least one request")
        self.start_scope()
        order = np.argsort(self._arrival_ns, kind="stable")
        arrival_ns = np.asarray(self._arrival_ns)[order]
        arrival_s = (arrival_ns - arrival_ns[0]) / NS_PER_S
        if arrival_s[-1] > MAX_SPAN_S:
            raise span_error()
        input_tokens = np.asarray(self._input_tokens)[order]
        output_tokens = np.asarray(self._output_tokens)[order]
        blocks = kept_tokens(input_tokens, output_tokens, self._keeps_output) // self.block_tokens
        has_ids = self.requests_without_ids < len(self)
        if input_tokens.max() < self.block_tokens:
            remedy = (
                "Check --block-size, or record the trace with smaller blocks."
                if has_ids
                else "Check that the input lengths count the tokens of whole prompts."
            )
            raise InputError(
                f"no prompt of the trace fills a block of {self.block_tokens:,} tokens, so nothing "
                f"could be cached. The longest has {input_tokens.max():,} tokens. {remedy}"
            )
        tree, last_run = build_tree(self._table.chains(), np.asarray(self._chain)[order], blocks)
        duration_s = np.asarray(self._duration_s)[order]
        served = np.asarray(self._served_hit_tokens)[order]
        conversation, conversations = self._conversation.in_order(order)
        tenant = self._tenant.labels(order)
        return Trace(
            tree=tree,
            block_tokens=self.block_tokens,
            arrival_s=arrival_s,
            last_run=last_run,
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            duration_s=None if np.isnan(duration_s).all() else duration_s,
            served_hit_tokens=None if (served == UNKNOWN).all() else served,
            conversation=conversation if conversations else None,
            turn=turns_of(conversation) if conversations else None,
            model=self._model.labels(order),
            stop_reason=self._stop_reason.labels(order),
            request_type=self._request_type.labels(order),
            tenant=tenant.codes if tenant else None,
            tenant_ids=tenant.names if tenant else (),
            origin=replace(origin, has_ids=has_ids),
            keeps_output=self._keeps_output,
            content=self.content.finish(order) if self.content and has_ids else None,
        )


class _ContentBuilder:
    def __init__(self) -> None:
        self.texts, self.unsalted = Texts(), TraceBuilder()
        self._prompt, self._has_salt = array("q"), False

    def add(self, request: Request) -> None:
        space, passages = (request.model, request.namespace, request.salt), request.passages
        self._prompt.append(self.texts.add(passages, space) if passages else NO_TEXT)
        self.unsalted.add(request._replace(salt=None))
        self._has_salt |= request.salt is not None

    def finish(self, order: Int64s) -> Content:
        unsalted_tokens = np.zeros(len(order), np.int64)
        if self._has_salt:
            trace = self.unsalted.finish(Origin())
            unsalted_tokens = prefixes_of(trace).blocks * trace.block_tokens
        return Content(self.texts, np.asarray(self._prompt)[order], unsalted_tokens)


class _KeyColumn:
    def __init__(self) -> None:
        self._code_of: dict[Hashable, int] = {}
        self._codes = array("i")

    def append(self, key: Hashable | None) -> None:
        code = UNKNOWN if key is None else self._code_of.setdefault(key, len(self._code_of))
        self._codes.append(code)

    def in_order(self, order: Int64s) -> tuple[Int32s, list[Hashable]]:
        """Return the codes and their keys, numbered by first arrival and not by file order."""
        codes, old_codes = renumbered(np.asarray(self._codes)[order])
        keys = list(self._code_of)
        return codes, [keys[code] for code in old_codes]

    def labels(self, order: Int64s) -> Labels | None:
        codes, keys = self.in_order(order)
        return Labels(codes, tuple(map(str, keys))) if keys else None
