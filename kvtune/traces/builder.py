"""Collect requests in the order read, and make a Trace of them."""

from array import array
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kvtune.errors import InputError
from kvtune.traces.chains import ChainTable, SeenIds
from kvtune.traces.columns import ABSENT, KeyNumbers, Keys, extend
from kvtune.traces.io.times import NS_PER_S, span_error
from kvtune.traces.limits import MAX_SPAN_S, MAX_TIME_NS
from kvtune.traces.numbering import renumbered, turns_of
from kvtune.traces.prefixes import prefixes_of
from kvtune.traces.requests import Request, Requests
from kvtune.traces.texts import NO_TEXT, Texts
from kvtune.traces.trace import UNKNOWN, Content, Labels, Origin, Trace, kept_tokens
from kvtune.traces.tree import Int32s, Int64s, build_tree

__all__ = ["Request", "Requests", "TraceBuilder"]

_BATCH_BYTES = 4 * 2**20
_BYTES_PER_REQUEST = 400  # beside its ids


class TraceBuilder:
    """Blocks are shared among the requests of one model, namespace and salt inside one scope.

    With `keeps_output`, a request's ids go on through its output.
    """

    def __init__(self, keeps_output: bool = False, keeps_content: bool = False) -> None:
        self.content = _ContentBuilder() if keeps_content else None
        self._keeps_output = keeps_output
        self.block_tokens: int | None = None
        self._table = ChainTable()
        self._seen, self._spaces = SeenIds(self._table), KeyNumbers()
        self.requests_without_ids = 0
        self._waiting: list[Request] = []
        self._waiting_bytes = 0
        self._arrival_ns = array("q")
        self._chain = array("q")
        self._input_tokens = array("q")
        self._output_tokens = array("q")
        self._duration_s = _OptionalColumn("d", np.nan)
        self._served_hit_tokens = _OptionalColumn("q", UNKNOWN)
        self._model = _KeyColumn()
        self._stop_reason = _KeyColumn()
        self._conversation = _KeyColumn()
        self._tenant = _KeyColumn()
        self._request_type = _KeyColumn()

    def __len__(self) -> int:
        return len(self._chain) + len(self._waiting)

    def start_scope(self) -> None:
        """Forget all ids so far: later requests share no block with earlier ones."""
        self._flush()
        self._seen, self._spaces = SeenIds(self._table), KeyNumbers()
        if self.content:
            self.content.unsalted.start_scope()

    def add(self, request: Request) -> None:
        """Add a request, whose block size must be that of the others. It waits for a batch."""
        if abs(request.arrival_ns) >= MAX_TIME_NS:
            raise span_error()
        self.block_tokens = request.block_tokens
        self.requests_without_ids += request.packed_ids is None
        if self.content:
            self.content.add(request)
        self._waiting.append(request._replace(passages=()) if request.passages else request)
        self._waiting_bytes += len(request.packed_ids or b"") + _BYTES_PER_REQUEST
        if self._waiting_bytes > _BATCH_BYTES:
            self._flush()

    def add_batch(self, requests: Requests) -> None:
        """Add requests whose times are within MAX_TIME_NS."""
        self._flush()
        self.block_tokens = requests.block_tokens
        self.requests_without_ids += int((requests.packed_ids.counts == ABSENT).sum())
        if self.content:
            self.content.add_batch(requests)
        self._append(requests)

    def resize_blocks(self, block_tokens: int) -> None:
        """Choose the block size anew, which only requests without ids allow."""
        if self.requests_without_ids < len(self):
            raise ValueError("ids fix the block size")
        self._flush()
        self.block_tokens, self._table, self._chain = block_tokens, ChainTable(), array("q")
        blocks = np.asarray(self._input_tokens) // block_tokens
        extend(self._chain, self._table.add_unshared(blocks))

    def _flush(self) -> None:
        if self._waiting:
            requests = Requests.of(self._waiting)
            self._waiting, self._waiting_bytes = [], 0
            self._append(requests)

    def _append(self, requests: Requests) -> None:
        first_row = len(self._chain)
        extend(self._chain, self._insert(requests))
        extend(self._arrival_ns, requests.arrival_ns)
        extend(self._input_tokens, requests.input_tokens)
        extend(self._output_tokens, requests.output_tokens)
        if (duration_s := requests.duration_s) is not None and not np.isnan(duration_s).all():
            self._duration_s.put(first_row, duration_s)
        if (served := requests.served_hit_tokens) is not None and (served != UNKNOWN).any():
            # A prompt that was tokenized again can be shorter than the server's.
            self._served_hit_tokens.put(first_row, np.minimum(served, requests.input_tokens))
        self._model.put(first_row, requests.model)
        self._stop_reason.put(first_row, requests.stop_reason)
        self._conversation.put(first_row, requests.conversation)
        self._tenant.put(first_row, requests.tenant)
        self._request_type.put(first_row, requests.request_type)

    def _insert(self, requests: Requests) -> Int64s:
        tokens = kept_tokens(requests.input_tokens, requests.output_tokens, self._keeps_output)
        blocks, ids = tokens // requests.block_tokens, requests.packed_ids
        no_keys = Keys.all(None, len(requests))
        model, namespace = requests.model or no_keys, requests.namespace or no_keys
        spaces = self._spaces.number(model.paired(namespace).paired(requests.salt or no_keys))
        chain = self._seen.insert(replace(ids, counts=np.minimum(ids.counts, blocks)), spaces)
        lacks_ids = ids.counts == ABSENT
        chain[lacks_ids] = self._table.add_unshared(blocks[lacks_ids])
        return chain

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
        conversation, _ = self._conversation.in_order(order)
        tenant = self._tenant.labels(order)
        return Trace(
            tree=tree,
            block_tokens=self.block_tokens,
            arrival_s=arrival_s,
            last_run=last_run,
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            duration_s=self._duration_s.in_order(order),
            served_hit_tokens=self._served_hit_tokens.in_order(order),
            conversation=conversation,
            turn=None if conversation is None else turns_of(conversation),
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

    def add_batch(self, requests: Requests) -> None:
        extend(self._prompt, np.full(len(requests), NO_TEXT))
        self.unsalted.add_batch(replace(requests, salt=None))
        self._has_salt |= requests.salt is not None and bool(requests.salt.known().any())

    def finish(self, order: Int64s) -> Content:
        unsalted_tokens = np.zeros(len(order), np.int64)
        if self._has_salt:
            trace = self.unsalted.finish(Origin())
            unsalted_tokens = prefixes_of(trace).blocks * trace.block_tokens
        return Content(self.texts, np.asarray(self._prompt)[order], unsalted_tokens)


class _OptionalColumn:
    """Takes no memory until a request has a value."""

    def __init__(self, typecode: str, unknown: float) -> None:
        self._values: array[Any] = array(typecode)
        self._unknown = unknown

    def put(self, first_row: int, values: NDArray[Any]) -> None:
        self._fill(first_row)
        extend(self._values, values)

    def in_order(self, order: Int64s) -> NDArray[Any] | None:
        if not self._values:
            return None
        self._fill(len(order))
        return np.asarray(self._values)[order]

    def _fill(self, rows: int) -> None:
        extend(self._values, np.full(rows - len(self._values), self._unknown))


class _KeyColumn:
    def __init__(self) -> None:
        self._numbers = KeyNumbers()
        self._codes = _OptionalColumn("i", UNKNOWN)

    def put(self, first_row: int, keys: Keys | None) -> None:
        if keys is not None and keys.known().any():
            self._codes.put(first_row, self._numbers.number(keys))

    def in_order(self, order: Int64s) -> tuple[Int32s | None, list[int]]:
        """Return the codes, numbered by first arrival and not by file order, and the old ones."""
        codes = self._codes.in_order(order)
        return (None, []) if codes is None else renumbered(codes)

    def labels(self, order: Int64s) -> Labels | None:
        (codes, old_codes), keys = self.in_order(order), self._numbers.keys()
        return None if codes is None else Labels(codes, tuple(str(keys[old]) for old in old_codes))
