"""The three calls that are made to a server: its models, a completion and its metrics."""

import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import Annotated, Any

import aiohttp
import msgspec
from aiohttp.http import HttpProcessingError

from kvtune.errors import InputError, MissingResourceError, unknown_name
from kvtune.live.endpoint import KEY_VARIABLE, Endpoint
from kvtune.records.validation import FailureKind
from kvtune.traces.tree import Int64s
from kvtune.units import format_duration

_LOOK_UP_TIMEOUT_S = 30.0
_KEEP_ALIVE_S = 2.0  # vLLM and SGLang close an idle connection after 5 s
_ERROR_BYTES = 2**14
_LONGEST_LINE_BYTES = 2**20
_TOO_LONG = re.compile(r"context (length|size|window)|too long|maximum.{0,20} length", re.I)
_HTTP_ERRORS = (aiohttp.ClientError, HttpProcessingError)

_Tokens = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class _Model(msgspec.Struct):
    id: str
    root: str | None = None


class _Models(msgspec.Struct):
    data: Annotated[list[_Model], msgspec.Meta(min_length=1)]


class _PromptDetails(msgspec.Struct):
    cached_tokens: _Tokens | None = None


class Usage(msgspec.Struct):
    prompt_tokens: _Tokens | None = None
    completion_tokens: _Tokens | None = None
    prompt_tokens_details: _PromptDetails | None = None

    @property
    def cached_tokens(self) -> int | None:
        return self.prompt_tokens_details.cached_tokens if self.prompt_tokens_details else None


class _Choice(msgspec.Struct):
    finish_reason: str | None = None


class _Event(msgspec.Struct):
    choices: list[_Choice] | None = None
    usage: Usage | None = None
    error: Any = None


_EVENTS = msgspec.json.Decoder(_Event)


@dataclass(slots=True)
class Exchange:
    """One request, filled in as its answer arrives. Until that is whole, it counts as failed."""

    request: int
    late_s: float
    sent_s: float
    first_token_s: float | None = None
    last_token_s: float = 0.0
    ended_s: float = 0.0
    usage: Usage | None = None
    failure: FailureKind | None = FailureKind.INTERRUPTED
    message: str = "Ctrl-C came before the answer."


class _RequestError(Exception):
    """Its arguments are the kind of failure and a message."""


class Client:
    def __init__(self, endpoint: Endpoint, session: aiohttp.ClientSession, timeout_s: float):
        self._endpoint, self._session, self._timeout_s = endpoint, session, timeout_s
        self._ignores_eos = True

    async def model_name(self, wanted: str | None) -> str:
        place = f"{self._endpoint.root}/v1/models"
        try:
            models = msgspec.json.decode(await self._get("/v1/models"), type=_Models).data
        except _RequestError as error:
            kind, message = error.args
            if kind in (FailureKind.SERVER_ERROR, FailureKind.RATE_LIMITED):
                raise MissingResourceError(f"{place}: {message} Try again later.") from None
            remedy = "" if kind is FailureKind.UNAUTHORIZED else " Check --url."
            raise InputError(f"{place}: {message}{remedy}") from None
        except (*_HTTP_ERRORS, TimeoutError) as error:
            raise MissingResourceError(
                f"{place} doesn't answer: {self._described(error)} Start it, or check --url."
            ) from None
        except (ValueError, RecursionError):
            raise InputError(f"{place} lists no models. Check --url.") from None
        names = [self._endpoint.quoted(model.id) for model in models[:20]]
        if wanted is not None and wanted not in [model.id for model in models]:
            raise InputError(f"--served-model: {unknown_name('model', wanted, names)}")
        if wanted is None and len({model.root or model.id for model in models}) > 1:
            raise InputError(
                f"the server has several models: {', '.join(names)}. Name one with --served-model."
            )
        return wanted or models[0].id

    async def metrics(self) -> str | None:
        with suppress(_RequestError, TimeoutError, *_HTTP_ERRORS):
            return (await self._get("/metrics")).decode(errors="replace")
        return None

    async def complete(self, model: str, prompt: Int64s, tokens: int, record: Exchange) -> None:
        fields = {
            "model": model,
            "prompt": msgspec.Raw(msgspec.json.encode(prompt.tolist())),
            "max_tokens": tokens,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        try:
            await self._post(fields, record)
            record.failure = None
        except _RequestError as error:
            record.failure, record.message = error.args
        except TimeoutError:
            record.failure = FailureKind.TIMEOUT
            record.message = f"No whole answer within {format_duration(self._timeout_s)}."
        except aiohttp.ClientConnectorError as error:
            record.failure, record.message = FailureKind.NO_CONNECTION, self._described(error)
        except (*_HTTP_ERRORS, ValueError, RecursionError) as error:
            record.failure, record.message = FailureKind.BROKEN_STREAM, self._described(error)
        finally:
            record.ended_s = time.monotonic()

    async def _post(self, fields: dict[str, Any], record: Exchange) -> None:
        """`ignore_eos` makes an answer as long as the trace's, but isn't part of OpenAI's API."""
        extension = {"ignore_eos": True} if self._ignores_eos else {}
        body = aiohttp.BytesPayload(
            msgspec.json.encode(fields | extension), content_type="application/json"
        )
        record.sent_s = time.monotonic()
        async with self._session.post(
            f"{self._endpoint.root}/v1/completions", data=body, allow_redirects=False
        ) as response:
            if response.status == HTTPStatus.OK:
                return await self._read_stream(response, record)
            refusal = await self._refusal(response)
        kind, message = refusal.args
        if not (extension and kind is FailureKind.REFUSED and "ignore_eos" in message):
            raise refusal
        self._ignores_eos = False
        return await self._post(fields, record)

    async def _read_stream(self, response: aiohttp.ClientResponse, record: Exchange) -> None:
        is_whole, rest = False, b""
        async for received in response.content.iter_any():  # cheaper than a wait for each line
            *lines, rest = (rest + received).split(b"\n")
            if len(rest) > _LONGEST_LINE_BYTES:
                raise _RequestError(FailureKind.BROKEN_STREAM, "The answer is no stream of events.")
            for line in lines:
                if line.startswith(b"data:"):
                    is_whole |= self._take_event(line[5:].strip(), record)
        if record.first_token_s is None:
            raise _RequestError(FailureKind.BROKEN_STREAM, "The answer streamed no token.")
        if not is_whole:
            raise _RequestError(FailureKind.BROKEN_STREAM, "The stream ended early.")

    def _take_event(self, data: bytes, record: Exchange) -> bool:
        """Return whether it ends the answer."""
        if data == b"[DONE]":
            return True
        event = _EVENTS.decode(data)
        reason = event.choices[0].finish_reason if event.choices else None
        if event.error or reason in ("abort", "error"):
            text = _error_text(data) if event.error else f"The answer ended with {reason}."
            raise _RequestError(FailureKind.SERVER_ERROR, self._endpoint.quoted(text))
        if event.choices:
            record.last_token_s = time.monotonic()
            record.first_token_s = record.first_token_s or record.last_token_s
        record.usage = event.usage or record.usage
        return reason is not None

    async def _get(self, path: str) -> bytes:
        timeout = aiohttp.ClientTimeout(min(self._timeout_s, _LOOK_UP_TIMEOUT_S))
        url = self._endpoint.root + path
        async with self._session.get(url, allow_redirects=False, timeout=timeout) as response:
            if response.status != HTTPStatus.OK:
                raise await self._refusal(response)
            return await response.read()

    async def _refusal(self, response: aiohttp.ClientResponse) -> _RequestError:
        status = response.status
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):  # its text is about the key
            remedy = "Check the key in" if self._endpoint.key else "Put the server's key in"
            return _RequestError(
                FailureKind.UNAUTHORIZED, f"HTTP {status}. {remedy} {KEY_VARIABLE}."
            )
        if HTTPStatus.MULTIPLE_CHOICES <= status < HTTPStatus.BAD_REQUEST:
            return _RequestError(FailureKind.REDIRECTED, f"HTTP {status}; no redirect is followed.")
        text, kind = _error_text(await response.content.read(_ERROR_BYTES)), FailureKind.REFUSED
        if status == HTTPStatus.TOO_MANY_REQUESTS:
            kind = FailureKind.RATE_LIMITED
        elif status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            kind = FailureKind.SERVER_ERROR
        elif status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE or _TOO_LONG.search(text):
            kind = FailureKind.TOO_LONG
        quote = self._endpoint.quoted(text).rstrip(".")
        return _RequestError(kind, f"HTTP {status}: {quote}." if quote else f"HTTP {status}.")

    def _described(self, error: Exception) -> str:
        return self._endpoint.quoted(str(error) or type(error).__name__).rstrip(".") + "."


@asynccontextmanager
async def connected(endpoint: Endpoint, timeout_s: float) -> AsyncIterator[Client]:
    """With no proxy or .netrc from the environment, and no cookie to steer a load balancer."""
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_S),
        headers=endpoint.headers,
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(timeout_s),
        trust_env=False,
    ) as session:
        yield Client(endpoint, session, timeout_s)


def _error_text(body: bytes) -> str:
    try:
        found = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return body.decode(errors="replace")
    for key in ("error", "message"):
        found = found.get(key, found) if isinstance(found, dict) else found
    return str(found)
