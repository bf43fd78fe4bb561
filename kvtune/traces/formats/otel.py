"""OpenTelemetry GenAI spans: each call to a model once, with its captured messages."""

import hashlib
from typing import Any

from kvtune.traces.formats.base.salts import salt_of
from kvtune.traces.formats.text.bodies import chat_of, stop_reason
from kvtune.traces.formats.text.calls import Call, Chat, Outcome
from kvtune.traces.formats.text.messages import Transcript, generated_text
from kvtune.traces.formats.text.parts import is_list_of_parts
from kvtune.traces.formats.text.reader import TextReader
from kvtune.traces.formats.text.spans import CONTAINERS, attributes_of, indexed, spans_of
from kvtune.traces.formats.text.values import (
    as_json,
    first_count,
    first_key,
    first_label,
    parsed_if_json,
    section,
    unpacked,
)
from kvtune.traces.io.fields import BadRecordError, Fields, show
from kvtune.traces.options import ReadOptions

_STARTS = ("start_time_unix_nano", "start_time")
_ENDS = ("end_time_unix_nano", "end_time")
_OPERATIONS = (
    *("chat", "text_completion", "completion", "generate_content", "generate_content_stream"),
    *("responses", "anthropic_messages"),
)
_OTHER_OPERATIONS = ("tool", "agent", "workflow", "embedding", "rerank", "retriev")
_REQUEST = "gen_ai.request."
_BLANK_INSTRUCTIONS = (
    "Spans have system instructions without text, as LiteLLM writes Anthropic's system blocks, so "
    "their prompts are too short (use LiteLLM's callback log)"
)
_FAILED = ("2", "error", "status_code_error")


class OtelReader(TextReader):
    default_time_unit = "ns"

    def __init__(self, name: str, options: ReadOptions) -> None:
        super().__init__(name, options)
        self._seen: set[bytes] = set()

    @staticmethod
    def recognizes_record(first: Fields) -> bool:
        if "hash_ids" in first:
            return False
        return _is_span(first) or any(isinstance(first.get(key), list) for key in CONTAINERS)

    def add_calls_of(self, fields: Fields) -> None:
        if not first_key(fields, *CONTAINERS):
            if not first_key(fields, *_STARTS):
                raise BadRecordError("the record has no resourceSpans or spans, and is no span")
            self._add_span(fields)
            return
        for number, span in enumerate(list(spans_of(fields)), 1):
            try:
                self._add_span(Fields(span, "the span"))
            except BadRecordError as error:
                # An export can be one record, so a bad span mustn't take the others with it.
                self.reject(BadRecordError(f"in span {number:,}, {error.cause}", error.remedy))

    def _add_span(self, span: Fields) -> None:
        attributes = attributes_of(span)
        operation = first_label(attributes, "gen_ai.operation.name", "llm.request.type")
        if operation is not None and not _generates_text(operation.lower()):
            is_known = any(word in operation.lower() for word in _OTHER_OPERATIONS)
            self.leave_out("other_spans" if is_known else "unknown_operations")
            return
        status = first_label(section(span, "status"), "code", "status_code") or ""
        has_failed = status.lower() in _FAILED or "error.type" in attributes
        messages = _messages(attributes, "gen_ai.input.messages", "gen_ai.prompt")
        if operation is None and not messages:
            self.leave_out("other_spans")
        elif has_failed:
            self.leave_out("failed_calls")
        elif not messages:
            raise BadRecordError(
                "the call has no gen_ai.input.messages, so its reuse is unknown",
                "Record the spans again with the capture of message content on",
            )
        elif isinstance(messages, str) and "gen_ai.input.messages" in attributes:
            raise BadRecordError(f"gen_ai.input.messages is {show(messages)}, not a JSON list")
        else:
            self._add_once(span, attributes, _chat(messages, attributes))

    def _add_once(self, span: Fields, attributes: Fields, chat: Chat) -> None:
        arrival_ns = self.clock.read_ns(span, first_key(span, *_STARTS) or "start_time")
        call = Call(
            chat,
            _outcome(attributes),
            arrival_ns,
            duration_s=self.duration_s(span, first_key(span, *_ENDS), arrival_ns),
            model=first_label(attributes, "gen_ai.request.model", "gen_ai.response.model"),
            salt=salt_of(_request_of(attributes), attributes),
            conversation=first_label(attributes, "gen_ai.conversation.id", "session.id"),
            tenant=first_label(attributes, "user.id", "enduser.id", "user.hash"),
        )
        own_marks, marks_of_twins = _marks(span, attributes, chat, arrival_ns)
        if self._seen.isdisjoint(marks_of_twins):
            self.add_calls([call])
            if "gen_ai.system_instructions" in attributes and _has_blank_system(chat):
                self.tally("blank_instructions", _BLANK_INSTRUCTIONS)
        else:
            self.leave_out("duplicate_spans")
        self._seen |= own_marks


def _generates_text(operation: str) -> bool:
    """LiteLLM writes the name of the function that was called, with `a` for its async twin."""
    return operation in _OPERATIONS or operation.removeprefix("a") in _OPERATIONS


def _request_of(attributes: Fields) -> Fields:
    """The request's own keys, such as `cache_salt` and `reasoning_effort`."""
    names = [name for name in attributes.names() if name.startswith(_REQUEST)]
    return Fields({name.removeprefix(_REQUEST): attributes.get(name) for name in names}, "the span")


def _has_blank_system(chat: Chat) -> bool:
    return chat.messages[0]["role"] == "system" and not chat.messages[0]["content"]


def _is_span(fields: Fields) -> bool:
    return "attributes" in fields and first_key(fields, *_STARTS) is not None


def _marks(
    span: Fields, attributes: Fields, chat: Chat, arrival_ns: int
) -> tuple[set[bytes], set[bytes]]:
    """Return this span's marks, and those that another span of the same call would have left.

    Its twin has the same messages, and the same response or start, or is its parent or child.
    """
    digest = hashlib.sha256(as_json(chat.messages).encode()).digest()

    def marks(**ids: object) -> set[bytes]:
        named = (repr(pair).encode() for pair in ids.items() if pair[1] is not None)
        return {hashlib.sha256(digest + name).digest()[:16] for name in named}

    context = section(span, "context")
    trace_id = span.label("trace_id") or context.label("trace_id")
    span_id = span.label("span_id") or context.label("span_id")
    parent_id = first_label(span, "parent_span_id", "parent_id")
    own = (trace_id, span_id) if span_id else None
    parent = (trace_id, parent_id) if parent_id else None
    output_tokens = _output_tokens(attributes)
    response = attributes.label("gen_ai.response.id")
    same = marks(call=(trace_id, response or (arrival_ns, output_tokens)), span=own)
    return same | marks(child_of=parent), same | marks(span=parent, child_of=own)


def _messages(attributes: Fields, key: str, older_key: str) -> Any:
    if found := first_key(attributes, key, older_key):
        return unpacked(attributes, found)
    messages = indexed(attributes.as_dict(), older_key)
    for message in messages:
        message.setdefault("role", "user" if older_key == "gen_ai.prompt" else "assistant")
        message["tool_calls"] = indexed(message, "tool_calls")
        if is_list_of_parts(parts := parsed_if_json(message.get("content"))):
            message["content"] = parts
    return messages


def _chat(messages: Any, attributes: Fields) -> Chat:
    tools = unpacked(attributes, "gen_ai.tool.definitions") or [
        {key: parsed_if_json(value) for key, value in function.items()}
        for function in indexed(attributes.as_dict(), "llm.request.functions")
    ]
    system = unpacked(attributes, "gen_ai.system_instructions")
    if isinstance(system, list) and all(isinstance(m, dict) and "parts" in m for m in system):
        # LiteLLM writes them as messages.
        system = [part for m in system for part in Fields(m, "an instruction").array("parts")]
    beside = _request_of(attributes).as_dict() | {"system": system or None, "tools": tools}
    return chat_of(messages, Fields(beside, "the span"))


def _output_tokens(attributes: Fields) -> int | None:
    return first_count(attributes, "gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens")


def _outcome(attributes: Fields) -> Outcome:
    output_tokens, reply = _output_tokens(attributes), None
    if output_tokens is None:
        reply = _messages(attributes, "gen_ai.output.messages", "gen_ai.completion") or None
    if reply is not None and not isinstance(reply, str):
        transcript = Transcript()
        transcript.add_all(reply, "gen_ai.output.messages")
        reply = generated_text(transcript.messages)
    reasons = parsed_if_json(attributes.get("gen_ai.response.finish_reasons"))
    reason = reasons[0] if isinstance(reasons, list) and reasons else reasons
    return Outcome(
        first_count(attributes, "gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
        output_tokens,
        reply,
        stop_reason(reason or attributes.get("gen_ai.completion.0.finish_reason")),
    )


READER = OtelReader
