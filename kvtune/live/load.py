"""Sends a trace's requests on schedule, and keeps what came back even after Ctrl-C."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from kvtune.live.client import Client, Exchange, connected
from kvtune.live.counters import Counted, counted_between
from kvtune.live.endpoint import Endpoint
from kvtune.live.prompts import Prompts
from kvtune.records.validation import FailureKind
from kvtune.traces.trace import Trace
from kvtune.traces.tree import Int64s

MOST_FAILURES_IN_A_ROW = 20

_POLL_S = 0.1
_SCRAPES = 5  # a server may count a request a moment after it has answered it
_MOST_OPEN_FILES = 2**16

Result = TypeVar("Result")


@dataclass(frozen=True)
class Load:
    trace: Trace
    one_at_a_time: bool
    waits_for: Int64s | None  # by request: the earlier one whose answer it needs, or -1


@dataclass(frozen=True)
class Sent:
    exchanges: list[Exchange]  # in the order of sending
    was_interrupted: bool
    counted: Counted | None


def find_model(endpoint: Endpoint, wanted: str | None, timeout_s: float) -> str:
    async def ask() -> str:
        async with connected(endpoint, timeout_s) as client:
            return await client.model_name(wanted)

    return _run_in_thread(ask())


def send(
    load: Load, endpoint: Endpoint, model: str, timeout_s: float, on_progress: Callable[[int], None]
) -> Sent:
    _allow_many_connections()
    sender = _Sender(load, model)
    running = sender.run(endpoint, timeout_s)
    return _run_in_thread(running, lambda: on_progress(sender.ended), sender.interrupt)


class _Sender:
    def __init__(self, load: Load, model: str) -> None:
        self._load, self._model, self._prompts = load, model, Prompts(load.trace)
        self._exchanges: list[Exchange] = []
        self._failures_in_a_row = 0
        self._has_given_up = self._is_interrupted = False
        self.ended = 0

    def interrupt(self) -> None:
        self._is_interrupted = True

    async def run(self, endpoint: Endpoint, timeout_s: float) -> Sent:
        async with connected(endpoint, timeout_s) as client:
            before = await client.metrics()
            sending = asyncio.create_task(self._send_all(client))
            while not (sending.done() or self._is_interrupted):
                await asyncio.wait([sending], timeout=_POLL_S)
            was_interrupted = sending.cancel()
            with suppress(asyncio.CancelledError):
                await sending
            counted = None if before is None else await self._counted_since(client, before)
        exchanges = sorted(self._exchanges, key=lambda each: each.sent_s)
        return Sent(exchanges, was_interrupted, counted)

    async def _send_all(self, client: Client) -> None:
        load, start_s = self._load, time.monotonic()
        tasks: list[asyncio.Task[None]] = []
        async with asyncio.TaskGroup() as group:
            for request, arrival_s in enumerate(load.trace.arrival_s.tolist()):
                if self._has_given_up:
                    break
                if load.one_at_a_time:
                    await self._send(client, request, time.monotonic())
                    continue
                due_s = start_s + arrival_s
                while (wait_s := due_s - time.monotonic()) > 0 and not self._has_given_up:
                    await asyncio.sleep(min(wait_s, _POLL_S))
                earlier = -1 if load.waits_for is None else load.waits_for[request]
                after = tasks[earlier] if earlier >= 0 else None
                tasks.append(group.create_task(self._send(client, request, due_s, after)))

    async def _send(
        self, client: Client, request: int, due_s: float, after: asyncio.Task[None] | None = None
    ) -> None:
        if after and not after.done():
            await after
            due_s = time.monotonic()
        if self._has_given_up:
            return
        prompt, now_s = self._prompts.of(request), time.monotonic()
        exchange = Exchange(request, now_s - due_s, now_s)
        self._exchanges.append(exchange)
        tokens = max(int(self._load.trace.output_tokens[request]), 1)
        await client.complete(self._model, prompt, tokens, exchange)
        self.ended += 1
        if exchange.failure is not FailureKind.TOO_LONG:  # which says nothing of the next
            self._failures_in_a_row = self._failures_in_a_row + 1 if exchange.failure else 0
            self._has_given_up |= self._failures_in_a_row >= MOST_FAILURES_IN_A_ROW

    async def _counted_since(self, client: Client, before: str) -> Counted | None:
        answered = [each.request for each in self._exchanges if not each.failure]
        tokens = self._load.trace.input_tokens[answered].sum()
        for scrape in range(_SCRAPES):
            await asyncio.sleep(scrape * _POLL_S)
            counted = counted_between(before, await client.metrics())
            if counted is None or counted.input_tokens >= tokens:
                break
        return counted


def _run_in_thread(
    work: Coroutine[Any, Any, Result],
    while_waiting: Callable[[], None] = lambda: None,
    on_interrupt: Callable[[], None] | None = None,
) -> Result:
    """A notebook's main thread already has an event loop. A second Ctrl-C isn't caught."""
    pool = ThreadPoolExecutor(1)
    running = pool.submit(asyncio.run, work)
    pool.shutdown(wait=False)
    try:
        while wait([running], _POLL_S).not_done:
            while_waiting()
    except KeyboardInterrupt:
        if on_interrupt is None:
            raise
        on_interrupt()
    return running.result()


def _allow_many_connections() -> None:
    """Each stream is an open file, and many systems start with a limit of 256 or 1,024."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = _MOST_OPEN_FILES if hard < 0 else min(hard, _MOST_OPEN_FILES)
        if 0 <= soft < most:
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))
