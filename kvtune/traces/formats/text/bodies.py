"""Request and response bodies of the chat, completions, Responses and Messages APIs."""

from typing import Any

import numpy as np

from kvtune.traces.formats.text.calls import Chat, Outcome, Prompt, Tokens
from kvtune.traces.formats.text.damage import CUT_BY_LITELLM
from kvtune.traces.formats.text.messages import Transcript, generated_text
from kvtune.traces.formats.text.tools import rebuilt_tool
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

PROMPT_IDS = ("prompt_token_ids", "input_ids", "input_token_ids", "prompt_ids")

_OUTPUT_IDS = ("output_token_ids", "output_ids", "completion_token_ids", "token_ids")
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
    if key := first_key(body, *PROMPT_IDS):
        ids = body.array(key)
        is_batch = ids and all(isinstance(item, list) for item in ids)
        return list(map(token_ids, ids if is_batch else [ids]))
    if "messages" in body:
        if isinstance(messages := unpacked(body, "messages"), str):
            raise BadRecordError(f"messages is {show(messages)}, not a JSON list")
        return [chat_of(messages, body)]
    if "prompt" in body:
        return _completion_prompts(body.get("prompt"))
    if "input" in body:
        return [chat_of(body.get("input"), body, is_responses=True)]
    raise BadRecordError(
        "the request has no messages, prompt, prompt_token_ids or input", "Log the prompts"
    )


def chat_of(messages: Any, body: Fields, is_responses: bool = False) -> Chat:
    """Join messages, or a user's text, with the system text and tools that lie beside them."""
    transcript = Transcript(is_anthropic="system" in body, is_responses=is_responses)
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
    if not transcript.messages:
        raise BadRecordError("the request has no messages", "Log the prompts")
    return Chat(
        transcript.messages,
        [rebuilt_tool(tool) for tool in with_floats(tools)] if tools else None,
        _template_arguments(body),
        transcript.has_media,
        transcript.billing_header,
        transcript.is_cut or CUT_BY_LITELLM in str(tools),
    )


def outcome_of(record: Fields, response: Fields) -> Outcome:
    """Take counts from the record or its usage, and the reply only if they are missing."""
    usage = section(response, "usage")
    if usage is NO_FIELDS:
        usage = section(record, "usage")
    outputs = ("completion_tokens", "output_tokens", "output_length")
    output_tokens = first_count(record, *outputs)
    if output_tokens is None:
        output_tokens = first_count(usage, *outputs)
    choices = response.get("choices")
    first = choices[0] if isinstance(choices, list) and choices else None
    choice = Fields(first, "a choice") if isinstance(first, dict) else response
    output_ids = output_ids_of(record, choice)
    if output_tokens is None and output_ids is not None:
        output_tokens = len(output_ids)
    reasons = ("finish_reason", "stop_reason")
    return Outcome(
        input_tokens=first_count(record, "prompt_tokens") or _input_tokens(usage),
        output_tokens=output_tokens,
        reply=_reply(record, choice) if output_tokens is None else None,
        stop_reason=stop_reason(first_label(choice, *reasons) or first_label(record, *reasons)),
        served_hit_tokens=_cached_tokens(usage),
        output_ids=output_ids,
    )


def output_ids_of(*records: Fields) -> Tokens | None:
    for record in records:
        if key := first_key(record, *_OUTPUT_IDS):
            ids = record.array(key)
            if ids and all(isinstance(item, list) for item in ids):  # a batch's
                ids = [token for item in ids for token in item]
            return token_ids(ids) if ids else np.zeros(0, np.uint32)
    return None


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


def _template_arguments(body: Fields) -> dict[str, Any]:
    """The request's own keys win over its `chat_template_kwargs`."""
    given: dict[str, Any] = {}
    own: dict[str, Any] = {"add_generation_prompt": True, "continue_final_message": False}
    for fields in (body, section(body, "extra_body")):
        if isinstance(arguments := fields.get("chat_template_kwargs"), dict):
            given |= with_floats(arguments)
        for key in ("add_generation_prompt", "continue_final_message"):
            if key in fields:
                own[key] = fields.flag(key)
        if "documents" in fields:
            own["documents"] = with_floats(fields.get("documents"))
        if effort := _reasoning_effort(fields):
            own["reasoning_effort"] = effort
            given.setdefault("enable_thinking", effort != "none")
    return given | own


def _reasoning_effort(body: Fields) -> Any:
    if section(body, "thinking").get("type") in ("disabled", "between_tools"):
        return "none"
    nested = section(body, "reasoning", "output_config").get("effort")
    return with_floats(body.get("reasoning_effort") or nested)


def _input_tokens(usage: Fields) -> int | None:
    # Anthropic counts cached tokens apart from input_tokens.
    parts = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    in_parts = sum(first_count(usage, part) or 0 for part in parts)
    stated = first_count(usage, "prompt_tokens") or (in_parts if "input_tokens" in usage else 0)
    return stated or None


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
