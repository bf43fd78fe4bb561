"""What a reader hands to the builder: one request, or a batch of them as columns."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from kvtune.traces.columns import Flags, IdLists, Keys
from kvtune.traces.texts import Passage
from kvtune.traces.trace import UNKNOWN
from kvtune.traces.tree import Floats, Int64s

_KEYS = ("model", "conversation", "stop_reason", "tenant", "request_type", "namespace", "salt")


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


@dataclass(frozen=True)
class Requests:
    """The fields of `Request` as columns. One that no request has may be None."""

    arrival_ns: Int64s
    input_tokens: Int64s
    output_tokens: Int64s
    block_tokens: int
    packed_ids: IdLists
    model: Keys | None = None
    conversation: Keys | None = None
    duration_s: Floats | None = None
    stop_reason: Keys | None = None
    tenant: Keys | None = None
    request_type: Keys | None = None
    namespace: Keys | None = None
    salt: Keys | None = None
    served_hit_tokens: Int64s | None = None  # or UNKNOWN

    @staticmethod
    def of(requests: Sequence[Request]) -> "Requests":
        cells = dict(zip(Request._fields, zip(*requests, strict=True), strict=True))
        served = [UNKNOWN if tokens is None else tokens for tokens in cells["served_hit_tokens"]]
        return Requests(
            np.array(cells["arrival_ns"], np.int64),
            np.array(cells["input_tokens"], np.int64),
            np.array(cells["output_tokens"], np.int64),
            requests[0].block_tokens,
            IdLists.of(cells["packed_ids"]),
            duration_s=np.array(cells["duration_s"], np.float64),
            served_hit_tokens=np.array(served, np.int64),
            **{name: Keys.of(cells[name]) for name in _KEYS},
        )

    def __len__(self) -> int:
        return len(self.arrival_ns)

    def __getitem__(self, rows: Flags) -> "Requests":
        return replace(self, **{name: column[rows] for name, column in self._columns().items()})

    def __iter__(self) -> Iterator[Request]:
        columns = self._columns()
        for cells in zip(*(column.tolist() for column in columns.values()), strict=True):
            yield Request(block_tokens=self.block_tokens, **dict(zip(columns, cells, strict=True)))

    def _columns(self) -> dict[str, Any]:
        return {n: c for n, c in vars(self).items() if c is not None and n != "block_tokens"}
