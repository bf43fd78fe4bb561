"""What the readers of logs with text share: from calls to requests, and the warnings about it."""

import math
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from kvtune.errors import InputError
from kvtune.traces.builder import Request
from kvtune.traces.formats.base.reader import Reader
from kvtune.traces.formats.text import damage
from kvtune.traces.formats.text.billing import BillingHeaders
from kvtune.traces.formats.text.blocks import BlockHasher
from kvtune.traces.formats.text.calls import Call, Chat, Tokens
from kvtune.traces.formats.text.logged_output import LoggedOutput
from kvtune.traces.formats.text.pacing import Pacing
from kvtune.traces.formats.text.passages import passages_of
from kvtune.traces.io.fields import BadRecordError, Fields
from kvtune.traces.io.times import EARLIEST_EPOCH_NS, ISO, NS_PER_S, Clock
from kvtune.traces.limits import MAX_REQUEST_TOKENS, MAX_SPAN_S
from kvtune.traces.options import ReadOptions
from kvtune.traces.trace import Trace

if TYPE_CHECKING:
    from kvtune.traces.formats.text.prompts import Approximation, ModelTokenizer

_TOLERATED_DIFFERENCE = 0.02
_LEFT_OUT = {
    "failed_calls": "Failed calls were left out",
    "response_cache_hits": "Calls that the gateway answered from its own cache were left out",
    "other_calls": "Calls that generate no text, such as embeddings, were left out",
    "other_spans": "Spans that are not calls to a model, such as tools and sessions, were left out",
    "unknown_operations": "Spans of an unknown operation were left out, and may have been calls",
    "duplicate_spans": "Second spans of the same call were left out",
    "unanswered_messages": "Conversations that end without a reply have no request for that turn",
    "replies_without_prompt": "Replies that open a conversation have no request of their own",
    "empty_conversations": "Conversations without messages were left out",
}
_ODDITIES = {
    "media_parts": "Prompts with images or other parts that aren't text are too short, "
    "since each such part counts as a few tokens",
    "truncated_prompts": "Prompts that the logger shortened were read as logged, so they are too "
    "short and their reuse may be too high or too low (for LiteLLM's spend logs, raise "
    "MAX_STRING_LENGTH_PROMPT_IN_DB)",
    "partly_redacted": "Prompts with some messages redacted were read as logged, so they are too "
    "short and their reuse may be too high",
    "unknown_output": "Requests with neither a reply nor its length were given no output tokens",
}


class TextReader(Reader):
    """Its warnings go into the store, so they never quote the log."""

    default_block_tokens = 16
    default_time_unit: str

    def __init__(self, name: str, options: ReadOptions) -> None:
        super().__init__(name, options)
        self.clock = Clock(options.time_unit, self.default_time_unit)
        self.pacing = Pacing(options.session_gap_or_default_s)
        self._block_tokens = options.block_tokens or self.default_block_tokens
        self._hasher = BlockHasher(self._block_tokens)
        self._latest_damage: list[str] = []
        self._models: set[str] = set()
        self._billing_headers = BillingHeaders()
        self._logged_output = LoggedOutput()
        self._left_out: dict[str, None] = {}
        self._has_text = False
        self._latest_ns: int | None = None
        self._counted_tokens = 0  # of the prompts whose length the log states
        self._logged_tokens = 0

    @abstractmethod
    def add_calls_of(self, fields: Fields) -> None:
        """Pass a record's calls to `add_calls`, or say why not with `leave_out`."""

    def add_record(self, fields: Fields) -> None:
        try:
            self.add_calls_of(fields)
        except RecursionError:
            raise BadRecordError("the JSON is nested too deeply") from None

    def add_calls(self, calls: Iterable[Call]) -> None:
        """Add all of the calls or, if one is bad, none."""
        prepared = []
        for call in calls:
            tokens = self._tokens(call)
            # Output ids can't be found again among approximate tokens.
            is_exact = tokens is call.prompt or self.options.tokenizer is not None
            has_ids = is_exact and call.outcome.output_ids is not None
            prepared.append((call, self._request(call, tokens), tokens if has_ids else None))
        for call, untimed, prompt_ids in prepared:
            arrival_ns = self.pacing.arrival_ns(call, untimed.output_tokens)
            request = untimed._replace(arrival_ns=arrival_ns)
            self.builder.add(request)
            self._logged_output.add(request, prompt_ids, call.outcome.output_ids)
            self._note(call, request)

    def leave_out(self, code: str) -> None:
        self._left_out[_LEFT_OUT[code]] = None
        self.tally(code, _LEFT_OUT[code])

    def duration_s(self, fields: Fields, end_key: str | None, start_ns: int) -> float:
        if end_key is None:
            return math.nan
        duration_s = (self.clock.read_end_ns(fields, end_key) - start_ns) / NS_PER_S
        if not 0 <= duration_s <= MAX_SPAN_S:
            self.tally("unknown_duration", "End times that don't fit their start were ignored")
            return math.nan
        return duration_s

    def finish(self) -> Trace:
        if self._left_out and not len(self.builder) and not self._first_fault:
            raise InputError(
                f"{self._source_name}: holds no request that reached a model. "
                f"{'. '.join(self._left_out)}. Give a log with at least one."
            )
        if self.builder.content and self._has_text:
            self.builder.content.texts.count_tokens = self._tokenizer.count
        return replace(super().finish(), paths_with_output=self._logged_output.paths())

    def describe(self) -> None:
        self._describe_times()
        if cost := self._billing_headers.warning():
            self.warn("billing_header_dropped", cost)
        if self._has_text:
            self.settings |= self._tokenizer.settings()
            for code, message in self._tokenizer.warnings().items():
                self.warn(code, message)
        if self._has_text and self.options.tokenizer is not None and len(self._models) > 1:
            self.warn(
                "one_tokenizer", f"One tokenizer was used for all {len(self._models):,} models."
            )
        counted, logged = self._counted_tokens, self._logged_tokens
        if abs(counted - logged) > _TOLERATED_DIFFERENCE * logged:
            self.warn(
                "token_counts_differ",
                f"Prompts that the log puts at {logged:,} tokens came to {counted:,} "
                f"({counted / logged - 1:+.0%}), and sizes are off by about as much. The server "
                "had another tokenizer or template, or the log lacks parts such as the tools.",
            )

    def _describe_times(self) -> None:
        self.settings |= self.pacing.settings()
        if message := self.pacing.warning():
            self.warn("invented_times", message)
        if self._latest_ns is None:
            return
        self.settings["time_unit"] = self.clock.unit
        # The size of an epoch time shows its unit. That of a relative time doesn't.
        is_settled = self.options.time_unit is not None or self.clock.unit == ISO
        if not is_settled and self._latest_ns < EARLIEST_EPOCH_NS:
            self.warn(
                "time_unit_assumed",
                f"The times were taken to be in {self.clock.unit}. Pass --time-unit to settle it.",
            )

    @cached_property
    def _tokenizer(self) -> "Approximation | ModelTokenizer":
        from kvtune.traces.formats.text.prompts import Approximation, ModelTokenizer

        self._has_text = True
        given = self.options.tokenizer
        return Approximation() if given is None else ModelTokenizer(given)

    def _tokens(self, call: Call) -> Tokens:
        if not isinstance(call.prompt, Chat | str):
            return call.prompt
        damage.refuse_if_redacted(call.prompt, call.outcome.reply)
        return self._tokenizer.encode(call.prompt, call.arrival_ns or 0)

    def _request(self, call: Call, tokens: Tokens) -> Request:
        outcome = call.outcome
        output_tokens = outcome.output_tokens
        if output_tokens is None:
            output_tokens = self._tokenizer.count(outcome.reply) if outcome.reply else 0
        if max(len(tokens), output_tokens) > MAX_REQUEST_TOKENS:
            raise BadRecordError(f"the request has over {MAX_REQUEST_TOKENS:,} tokens")
        return Request(
            arrival_ns=0,
            input_tokens=len(tokens),
            output_tokens=output_tokens,
            block_tokens=self._block_tokens,
            packed_ids=self._hasher.hashes(tokens),
            model=call.model,
            conversation=call.conversation,
            duration_s=call.duration_s,
            stop_reason=outcome.stop_reason,
            tenant=call.tenant,
            salt=call.salt,
            served_hit_tokens=outcome.served_tokens_of(len(tokens)),
            passages=passages_of(call.prompt) if self.builder.content else (),
        )

    def _note(self, call: Call, request: Request) -> None:
        self._latest_damage = damage.damage_in(call.prompt, self._latest_damage)
        found = {
            "media_parts": isinstance(call.prompt, Chat) and call.prompt.has_media,
            **dict.fromkeys(self._latest_damage, True),
            "unknown_output": call.outcome.output_tokens is None and call.outcome.reply is None,
        }
        for code in filter(found.get, found):
            self.tally(code, _ODDITIES[code])
        header = call.prompt.billing_header if isinstance(call.prompt, Chat) else None
        self._billing_headers.note(header, request.input_tokens)
        if call.model is not None:
            self._models.add(call.model)
        if call.outcome.input_tokens:
            self._logged_tokens += call.outcome.input_tokens
            self._counted_tokens += request.input_tokens
        if call.arrival_ns is not None:
            self.note_order(call.arrival_ns)
            self._latest_ns = call.arrival_ns
