"""The parts of a message, as vLLM hands them to a template."""

import hashlib
from typing import Any

from kvtune.traces.formats.text.calls import PARTS, Message
from kvtune.traces.formats.text.values import as_json

Part = dict[str, Any]

_STAND_IN = "stands_in"
_BILLING_HEADER = "x-anthropic-billing-header"  # Claude Code's, which changes with each request


def text_part(text: str) -> Part:
    return {"type": "text", "text": text}


def media_part(part: dict[str, Any]) -> Part:
    """A digest stands in for what isn't text, so unlike ones stay unlike."""
    digest = hashlib.sha256(as_json(_identity(part)).encode()).hexdigest()[:16]
    return text_part(f"[{digest}]") | {_STAND_IN: True}


def is_part(value: Any) -> bool:
    return isinstance(value, dict) and "type" in value


def is_list_of_parts(value: Any) -> bool:
    return isinstance(value, list) and all(map(is_part, value))


def is_media(part: Part) -> bool:
    return _STAND_IN in part


def is_billing_header(part: Part) -> bool:
    return bool(part["text"].startswith(_BILLING_HEADER))


def message_of(role: str, parts: list[Part]) -> Message:
    """As one text, a message has its media first, and a line for each part that isn't empty."""
    if len(parts) == 1 and parts[0]["type"] == "text" and not is_media(parts[0]):
        return {"role": role, "content": parts[0]["text"]}
    texts = (part["text"] for part in sorted(parts, key=is_media, reverse=True))
    return {"role": role, "content": "\n".join(filter(None, texts)), PARTS: parts}


def parts_of(message: Message) -> list[Part] | str:
    """The content for a template that loops over parts. A tool's plain text stays one text."""
    parts: list[Part] = message.get(PARTS, [text_part(message["content"])])
    if message["role"] == "tool" and all(p["type"] == "text" and not is_media(p) for p in parts):
        return "\n".join(part["text"] for part in parts)
    return [
        text_part(part["text"])
        if part["type"] == "text"
        else {"type": part["type"], "name": part["text"]}
        for part in parts
    ]


def _identity(part: dict[str, Any]) -> object:
    """An image is its address or its bytes, whichever API sent it and at whatever `detail`."""
    image, source = part.get("image_url"), part.get("source")
    if part.get("uuid") is not None:
        return part["uuid"]
    if image is not None:
        return image.get("url") if isinstance(image, dict) else image
    if part.get("type") == "image" and isinstance(source, dict) and source.keys() & {"url", "data"}:
        media_type = source.get("media_type", "image/jpeg")
        return source.get("url") or f"data:{media_type};base64,{source.get('data')}"
    return {key: value for key, value in part.items() if key != "cache_control"}
