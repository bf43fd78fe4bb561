"""Langfuse's observations, as its export to blob storage and its API write them."""

from dataclasses import replace

from kvtune.traces.formats.base.salts import salt_of
from kvtune.traces.formats.text.bodies import chat_of, prompts_of
from kvtune.traces.formats.text.calls import Call, Outcome, Prompt, with_more_prompts
from kvtune.traces.formats.text.messages import Transcript, generated_text
from kvtune.traces.formats.text.reader import TextReader
from kvtune.traces.formats.text.values import (
    as_json,
    first_count,
    first_key,
    first_label,
    parsed_if_json,
    section,
    unpacked,
)
from kvtune.traces.io.fields import BadRecordError, Fields
from kvtune.traces.options import ReadOptions

_OWN_KEYS = {"usage_details", "provided_model_name", "parent_observation_id"}
_CACHED = ("input_cached_tokens", "input_cache_read", "cache_read_input_tokens")


class LangfuseReader(TextReader):
    default_time_unit = "ms"

    def __init__(self, name: str, options: ReadOptions) -> None:
        super().__init__(name, options)
        self._seen: set[tuple[str | None, str]] = set()

    @staticmethod
    def recognizes_record(first: Fields) -> bool:
        is_observation = "type" in first and "start_time" in first and "hash_ids" not in first
        return is_observation and not _OWN_KEYS.isdisjoint(first.names())

    def add_calls_of(self, fields: Fields) -> None:
        trace_id, own_id = fields.label("trace_id"), fields.label("id")
        if str(fields.require("type")).strip().upper() != "GENERATION":
            self.leave_out("other_spans")
        elif (fields.label("level") or "").upper() == "ERROR":
            self.leave_out("failed_calls")
        elif (trace_id, own_id) in self._seen:
            self.leave_out("duplicate_spans")
        else:
            self._add(fields)
            if own_id is not None:
                self._seen.add((trace_id, own_id))

    def _add(self, fields: Fields) -> None:
        body, parameters = section(fields, "input"), section(fields, "model_parameters")
        first, *others = _prompts(fields, parameters)
        arrival_ns = self.clock.read_ns(fields, "start_time")
        call = Call(
            first,
            _outcome(fields),
            arrival_ns,
            duration_s=self.duration_s(fields, first_key(fields, "end_time"), arrival_ns),
            model=first_label(fields, "provided_model_name", "model"),
            salt=salt_of(body, parameters, fields),
            conversation=fields.label("session_id"),
            tenant=fields.label("user_id"),
        )
        self.add_calls(with_more_prompts(call, others, body, parameters, fields))


def _prompts(fields: Fields, parameters: Fields) -> list[Prompt]:
    logged = unpacked(fields, "input")
    if not logged:
        raise BadRecordError(
            "the generation has no input, so its reuse is unknown",
            "Export it again with its input and output",
        )
    if isinstance(logged, dict):
        return prompts_of(Fields(logged, "input"))
    return [chat_of(logged, parameters)]


def _outcome(fields: Fields) -> Outcome:
    usage = section(fields, "usage_details", "usage")
    outcome = Outcome(
        input_tokens=_total(usage, "input", "prompt_tokens"),
        output_tokens=_total(usage, "output", "completion_tokens"),
        served_hit_tokens=first_count(usage, *_CACHED),
    )
    return replace(outcome, reply=_reply(fields)) if outcome.output_tokens is None else outcome


def _total(usage: Fields, side: str, other_name: str) -> int | None:
    """A token is in one of a side's counts, such as `output` or `output_reasoning_tokens`."""
    keys = [key for key in usage.names() if side in key and key in usage]
    counts = [usage.count(key) for key in keys if not isinstance(usage.get(key), dict)]
    return sum(counts) if counts else first_count(usage, other_name)


def _reply(fields: Fields) -> str | None:
    output = parsed_if_json(fields.get("output"))
    if isinstance(output, dict) and output.keys() & {"content", "tool_calls"}:
        transcript = Transcript()
        transcript.add("assistant", output.get("content"), Fields(output, "output"))
        return generated_text(transcript.messages)
    return output if output is None or isinstance(output, str) else as_json(output)


READER = LangfuseReader
