"""A cache of any policy, as drivers see it: compiled once, whatever policies there are."""

from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

from kvtune.native.bits import widened
from kvtune.native.jit import c_function_for, kernel, type_of
from kvtune.native.pointers import C_SIGNATURE, Addresses, addresses_of, call, read
from kvtune.native.structs import Row, Struct, new_row
from kvtune.policies.core.interface import Moment, Policy
from kvtune.policies.core.spans import Spans

_MATCH, _ACQUIRE, _EVICT, _ADMIT, _RELEASE, _REMOVE, _ADVANCE, _FINISH = range(8)

# Each policy's copy of `_serve_call` is compiled with its own values of these.
_POLICY_TYPE: Any = None
_CALL_TYPE: Any = None


class _Call(NamedTuple):
    operation: int
    spans: Spans
    blocks: int
    now: Moment
    output: Spans


class Cache(Struct):
    """The operations of `Policy`, with the accounting that no policy is trusted with."""

    entry_point: int
    policy: Addresses
    capacity_blocks: int
    blocks: Row

    @classmethod
    def of(cls, policy: Policy, capacity_blocks: int) -> Self:
        entry_point = _entry_point(type_of(policy)).address
        # `reserved` is room that the driver uses for something else.
        counts = ("held", "reserved", "admitted", "evicted", "peak")
        blocks = new_row(**dict.fromkeys(counts, np.int64))
        return cls(entry_point, addresses_of([policy]), capacity_blocks, blocks)

    def match(self, spans: Spans, cached: Spans) -> None:
        self.send(_MATCH, spans, 0, Moment(0, 0.0), cached)

    def acquire(self, spans: Spans, now: Moment) -> int:
        return self.send(_ACQUIRE, spans, 0, now, spans)

    def make_room(self, blocks: int, now: Moment, evicted: Spans) -> bool:
        """Evict until `blocks` more would fit, and say whether they do."""
        shortfall = self.blocks.held + self.blocks.reserved + blocks - self.capacity_blocks
        if shortfall <= 0:
            return True
        freed = self.send(_EVICT, evicted, shortfall, now, evicted)
        self.count_evicted(freed)
        return bool(freed >= shortfall)

    def admit(self, spans: Spans, now: Moment, admitted: Spans) -> None:
        inserted = self.send(_ADMIT, spans, 0, now, admitted)
        self.blocks.held += inserted
        self.blocks.admitted += inserted
        self.blocks.peak = max(self.blocks.peak, self.blocks.held)
        if self.blocks.held > self.capacity_blocks:
            raise AssertionError("a policy holds more than its capacity")

    def release(self, spans: Spans, now: Moment) -> None:
        self.send(_RELEASE, spans, 0, now, spans)

    def remove(self, spans: Spans, removed: Spans) -> None:
        self.blocks.held -= self.send(_REMOVE, spans, 0, Moment(0, 0.0), removed)

    def advance(self, now: Moment, evicted: Spans) -> None:
        self.count_evicted(self.send(_ADVANCE, evicted, 0, now, evicted))

    def finish(self, output_tokens: int, now: Moment, unused: Spans) -> None:
        self.send(_FINISH, unused, output_tokens, now, unused)

    def send(self, operation: int, spans: Spans, blocks: int, now: Moment, output: Spans) -> int:
        """A method's integers arrive as int64, so `_send` is compiled once for all operations."""
        return _send(self, operation, spans, blocks, now, output)

    def has_filled(self) -> bool:
        return bool(self.blocks.evicted or self.blocks.peak == self.capacity_blocks)

    def count_evicted(self, blocks: int) -> None:
        self.blocks.held -= blocks
        self.blocks.evicted += blocks


@kernel
def _send(
    cache: Cache, operation: int, spans: Spans, blocks: int, now: Moment, output: Spans
) -> int:
    # The policy reads this from memory, so no narrower integer may stand in for an int64.
    moment = Moment(widened(now.request), float(now.time_s))
    message = _Call(operation, spans, blocks, moment, output)
    reply: int = call(cache.entry_point, cache.policy.ctypes.data, message)
    if not reply:
        raise AssertionError("a policy raised the exception that is printed above")
    return reply - 1


def _serve_call(policy_address: int, call_address: int) -> int:
    """Run one operation. Return 1 + the blocks that it reported or asked room for: 0 is failure."""
    policy: Policy = read(policy_address, _POLICY_TYPE)
    message: _Call = read(call_address, _CALL_TYPE)
    operation, spans, blocks, now, output = message
    reported_before = output.size.blocks
    if operation == _MATCH:
        policy.match(spans, output)
    elif operation == _ACQUIRE:
        return 1 + policy.acquire(spans, now)
    elif operation == _EVICT:
        policy.evict(blocks, now, output)
    elif operation == _ADMIT:
        policy.admit(spans, now, output)
    elif operation == _RELEASE:
        policy.release(spans, now)
    elif operation == _REMOVE:
        policy.remove(spans, output)
    elif operation == _ADVANCE:
        policy.advance(now, output)
    else:
        policy.finish(blocks, now)
    return 1 + int(output.size.blocks - reported_before)


@cache
def _entry_point(policy_type: Any) -> Any:
    spans = Spans.with_room(1)
    call_type = type_of(_Call(0, spans, 0, Moment(0, 0.0), spans))
    return c_function_for(
        policy_type.instance_class,
        _serve_call,
        C_SIGNATURE,
        _POLICY_TYPE=policy_type,
        _CALL_TYPE=call_type,
    )
