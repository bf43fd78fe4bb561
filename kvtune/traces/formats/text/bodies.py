"""Request and response bodies of the chat, completions, Responses and Messages APIs."""

from typing import Any

import numpy as np

from kvtune.traces.formats.text.calls import Chat, Outcome, Prompt, Tokens
from kvtune.traces.formats.text.messages import Transcript, generated_text
from kvtune.traces.formats.text.values import (
    NO_FIELDS,
    first_count,
    first_key,
    first_label,
    section,
    unpacked,
    with_floats,
)
from kvtune.traces.io.fields import BadRecordError, Fields, as_number, show

_LARGEST_TOKEN_ID = 2**32 - 1
_USUAL_STOP_REASONS = {
    "stop": ("end_turn", "stop_sequence"),
    "length": ("max_tokens",),
    "tool_calls": ("tool_call", "tool_use", "function_call"),
    "content_filter": (),
}
_STOP_REASONS = {
    name: reason for reason, others in _USUAL_STOP_REASONS.items() for name in (reason, *others)
}


def prompts_of(body: Fields) -> list[Prompt]:
    """Return a request's prompts: a completions request may have several."""
    if key := first_key(body, "previous_response_id"):
        raise BadRecordError(
            f"{key} stands for earlier turns that the log leaves out",
            "Log the whole prompts that the model server receives",
        )
    if "prompt_token_ids" in body:
        return [token_ids(body.array("prompt_token_ids"))]
    if "messages" in body:
        if isinstance(messages := unpacked(body, "messages"), str):
            raise BadRecordError(f"messages is {show(messages)}, not a JSON list")
        return [chat_of(messages, body)]
    if "prompt" in body:
        return _completion_prompts(body.get("prompt"))
    if "input" in body:
        return [chat_of(body.get("input"), body)]
    raise BadRecordError(
        "the request has no messages, prompt, prompt_token_ids or input", "Log the prompts"
    )


def chat_of(messages: Any, body: Fields) -> Chat:
    """Join messages, or a user's text, with the system text and tools that lie beside them."""
    transcript = Transcript()
    if key := first_key(body, "system", "instructions"):
        transcript.add("system", body.get(key))
    if isinstance(messages, str):
        transcript.add("user", messages)
    elif messages:
        transcript.add_all(messages, "messages")
    else:
        raise BadRecordError("the request has no messages", "Log the prompts")
    tools = unpacked(body, "tools") or unpacked(body, "functions")
    if tools and not isinstance(tools, list):
        raise BadRecordError(f"tools is {show(tools)}, not a list")
    return Chat(
        transcript.messages,
        [_tool(tool) for tool in with_floats(tools)] if tools else None,
        _template_arguments(body),
        transcript.has_media,
    )


def cache_salt_of(body: Fields) -> str | None:
    return body.label("cache_salt") or section(body, "extra_body").label("cache_salt")


def outcome_of(record: Fields, response: Fields) -> Outcome:
    """Take counts from the record or its usage, and the reply only if they are missing."""
    usage = section(response, "usage")
    if usage is NO_FIELDS:
        usage = section(record, "usage")
    outputs = ("completion_tokens", "output_tokens", "output_length")
    output_tokens = first_count(record, *outputs)
    if output_tokens is None:
        output_tokens = first_count(usage, *outputs)
    if output_tokens is None and (key := first_key(record, "output_token_ids", "token_ids")):
        output_tokens = len(record.array(key))
    choices = response.get("choices")
    first = choices[0] if isinstance(choices, list) and choices else None
    choice = Fields(first, "a choice") if isinstance(first, dict) else response
    reasons = ("finish_reason", "stop_reason")
    return Outcome(
        input_tokens=first_count(record, "prompt_tokens") or _input_tokens(usage),
        output_tokens=output_tokens,
        reply=_reply(record, choice) if output_tokens is None else None,
        stop_reason=stop_reason(first_label(choice, *reasons) or first_label(record, *reasons)),
        served_hit_tokens=_cached_tokens(usage),
    )


def stop_reason(given: object) -> str | None:
    """Keep only known reasons: a server may put the stop text here, and stores hold no text."""
    return _STOP_REASONS.get(str(given).lower(), "other") if given else None


def token_ids(ids: list[Any]) -> Tokens:
    if not ids:
        raise BadRecordError("the prompt has no token ids", "Log the prompts")
    if set(map(type, ids)) != {int} or min(ids) < 0 or max(ids) > _LARGEST_TOKEN_ID:
        ids = [_token_id(value) for value in ids]
    return np.array(ids, np.uint32)


def _token_id(value: Any) -> int:
    number = as_number(value)
    if number is None or not 0 <= number <= _LARGEST_TOKEN_ID or number != int(number):
        raise BadRecordError(
            f"a token id is {show(value)}, not a whole number from 0 to {_LARGEST_TOKEN_ID:,}"
        )
    return int(number)


def _completion_prompts(prompt: Any) -> list[Prompt]:
    if isinstance(prompt, str):
        return [prompt]
    if not isinstance(prompt, list):
        raise BadRecordError(f"prompt is {show(prompt)}, not text or a list")
    if prompt and all(isinstance(item, list) for item in prompt):
        return [token_ids(item) for item in prompt]
    if all(isinstance(item, str) for item in prompt) and None in map(as_number, prompt):
        return list(prompt)
    return [token_ids(prompt)]


def _tool(tool: Any) -> Any:
    """Wrap a bare function as the chat API does, since templates look for `function`."""
    if not isinstance(tool, dict) or "function" in tool or "name" not in tool:
        return tool
    function = {
        "parameters" if key == "input_schema" else key: value
        for key, value in tool.items()
        if key not in ("type", "cache_control")
    }
    return {"type": "function", "function": function}


def _template_arguments(body: Fields) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for fields in (body, section(body, "extra_body")):
        if "reasoning_effort" in fields:
            arguments["reasoning_effort"] = with_floats(fields.get("reasoning_effort"))
        if "add_generation_prompt" in fields:
            arguments["add_generation_prompt"] = fields.flag("add_generation_prompt")
        if isinstance(given := fields.get("chat_template_kwargs"), dict):
            arguments |= with_floats(given)
    return arguments


def _input_tokens(usage: Fields) -> int | None:
    # Anthropic counts cached tokens apart from input_tokens.
    parts = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    in_parts = sum(first_count(usage, part) or 0 for part in parts)
    return first_count(usage, "prompt_tokens") or in_parts or None


def _cached_tokens(usage: Fields) -> int | None:
    details = section(usage, "prompt_tokens_details", "input_tokens_details")
    cached = first_count(details, "cached_tokens")
    return first_count(usage, "cache_read_input_tokens") if cached is None else cached


def _reply(record: Fields, choice: Fields) -> str | None:
    if isinstance(message := choice.get("message"), dict):
        fields, transcript = Fields(message, "the reply"), Transcript()
        transcript.add("assistant", fields.get("content"), fields)
        return generated_text(transcript.messages)
    texts = (choice.get("text"), *map(record.get, ("output", "completion", "response")))
    if choice.names():  # then `response` was an object, even if saved as text
        texts = texts[:-1]
    return next((text for text in texts if isinstance(text, str)), None)
