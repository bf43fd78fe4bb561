"""LiteLLM logs: the standard logging payload, spend-log exports and custom callbacks."""

from kvtune.traces.formats.base.salts import salt_of
from kvtune.traces.formats.text.bodies import chat_of, outcome_of, prompts_of
from kvtune.traces.formats.text.calls import Call, Prompt, with_more_prompts
from kvtune.traces.formats.text.reader import TextReader
from kvtune.traces.formats.text.values import first_key, first_label, section, unpacked
from kvtune.traces.io.fields import BadRecordError, Fields

_OWN_KEYS = ("call_type", "model_group", "model_parameters", "proxy_server_request")
_GENERATING_CALLS = ("completion", "responses", "messages", "generate_content", "pass_through")
_PROMPT_KEYS = ("messages", "prompt", "input")


class LiteLlmReader(TextReader):
    default_time_unit = "s"

    @staticmethod
    def recognizes_record(first: Fields) -> bool:
        if "hash_ids" in first:
            return False
        is_callback = "request" in first and "status" in first and "trace_id" in first
        is_payload = "start_time" in first and "messages" in first
        return is_callback or is_payload or first_key(first, *_OWN_KEYS) is not None

    def add_calls_of(self, fields: Fields) -> None:
        call_type = (fields.label("call_type") or "completion").lower()
        if (fields.label("status") or "").lower() in ("failure", "failed", "error"):
            self.leave_out("failed_calls")
        elif str(fields.get("cache_hit")).lower() != "none" and fields.flag("cache_hit"):
            self.leave_out("response_cache_hits")  # spend logs write a missing flag as "None"
        elif not any(kind in call_type for kind in _GENERATING_CALLS):
            self.leave_out("other_calls")
        else:
            self._add(fields)

    def _add(self, fields: Fields) -> None:
        body = section(fields, "request", "proxy_server_request", "model_parameters")
        if "body" in body:
            body = section(body, "body")
        first, *others = _prompts(fields, body)
        metadata = section(fields, "metadata")
        time_key = first_key(fields, "start_time", "timestamp") or "start_time"
        arrival_ns = self.clock.read_ns(fields, time_key)
        call = Call(
            first,
            outcome_of(fields, section(fields, "response")),
            arrival_ns,
            duration_s=self.duration_s(fields, first_key(fields, "end_time"), arrival_ns),
            model=fields.label("model") or body.label("model"),
            salt=salt_of(body, fields),
            conversation=first_label(fields, "session_id") or first_label(metadata, "session_id"),
            tenant=first_label(fields, "end_user", "user")
            or first_label(body, "user")
            or first_label(metadata, "user_api_key_user_id", "user_api_key_hash"),
        )
        self.add_calls(with_more_prompts(call, others, body, fields))
        if time_key == "timestamp":
            self.warn(
                "times_may_be_completions",
                "The log has a timestamp but no startTime. It was read as the arrival, but a "
                "callback often writes the time at which the call ended.",
            )


def _prompts(fields: Fields, body: Fields) -> list[Prompt]:
    if first_key(body, *_PROMPT_KEYS, "previous_response_id"):
        return prompts_of(body)
    messages = unpacked(fields, "messages")
    if isinstance(messages, dict) and messages:
        return prompts_of(Fields(messages, "messages"))
    if not messages:
        raise BadRecordError(
            "the call has no messages, so its reuse is unknown",
            "Record the log again with message logging on",
        )
    first = messages[0] if isinstance(messages, list) and messages[1:] else None
    is_anthropic = "anthropic_messages" in (fields.label("call_type") or "")
    if is_anthropic and isinstance(first, dict) and first.get("role") == "system":
        # LiteLLM logs the request's `system` as its first message.
        beside = body.as_dict() | {"system": first.get("content")}
        return [chat_of(messages[1:], Fields(beside, "the request"))]
    return [chat_of(messages, body)]


READER = LiteLlmReader
