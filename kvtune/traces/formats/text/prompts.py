"""Prompts as token ids, by a model's tokenizer or by an approximation, and what that assumed."""

import numpy as np
from jinja2 import TemplateError

from kvtune.records.common import Settings
from kvtune.traces.formats.text.calls import Chat, Tokens
from kvtune.traces.formats.text.messages import text_with_calls
from kvtune.traces.formats.text.template import ChatTemplate
from kvtune.traces.formats.text.tokenizer_files import find_tokenizer, tokenizer_error
from kvtune.traces.formats.text.values import as_json

BYTES_PER_TOKEN = 4
_PLAIN_REPLY_OPENING = "<|assistant|>\n"


class Approximation:
    """Takes every four bytes of UTF-8 for a token, so equal beginnings give equal tokens."""

    def __init__(self) -> None:
        self._history = bytearray()  # of the latest chat

    def encode(self, prompt: Chat | str, time_ns: int) -> Tokens:
        if isinstance(prompt, str):
            parts: list[bytes | bytearray] = [prompt.encode()]
        else:
            if not prompt.repeated_messages:
                self._history.clear()
            self._history += _plain_history(prompt, prompt.repeated_messages).encode()
            parts = [self._history, _PLAIN_REPLY_OPENING.encode()]
        padding = bytes(-sum(map(len, parts)) % BYTES_PER_TOKEN)
        return np.frombuffer(b"".join([*parts, padding]), np.uint32)

    def count(self, text: str) -> int:
        return -(-len(text.encode()) // BYTES_PER_TOKEN)

    def settings(self) -> Settings:
        return {"tokenizer": None, "bytes_per_token": BYTES_PER_TOKEN}

    def warnings(self) -> dict[str, str]:
        return {
            "approximate_tokens": f"Without a tokenizer, every {BYTES_PER_TOKEN} bytes of text "
            "were taken for a token, so all token counts and sizes are estimates. Pass "
            "--tokenizer with the model's Hugging Face id or folder."
        }


class ModelTokenizer:
    """Gives the ids that a server with this tokenizer and chat template would see."""

    def __init__(self, given: str) -> None:
        from kvtune.traces.formats.text.encoder import Encoder

        self._given = given
        files = find_tokenizer(given)
        try:
            self._templates = {
                name: ChatTemplate(source, files.named_tokens)
                for name, source in files.templates.items()
                if name in ("default", "tool_use")
            }
        except TemplateError as error:
            cause = f"its chat template can't be used: {error.message}"
            raise tokenizer_error(given, cause.rstrip(".")) from error
        markup = "\n".join([*files.templates.values(), *files.named_tokens.values()])
        try:
            self._encoder = Encoder(files.spec, markup)
        except Exception as error:  # older versions of the library raise a bare Exception
            raise tokenizer_error(given, f"can't be loaded: {error!s:.200}") from error
        self._lacked_template = False

    def encode(self, prompt: Chat | str, time_ns: int) -> Tokens:
        if isinstance(prompt, str):
            return self._encoder.encode(prompt, framed=True)
        name = "tool_use" if prompt.tools and "tool_use" in self._templates else "default"
        if name not in self._templates:
            self._lacked_template = True
            return self._encoder.encode(_plain_rendering(prompt), framed=True)
        return self._encoder.encode(self._templates[name].render(prompt, time_ns))

    def count(self, text: str) -> int:
        return self._encoder.count(text)

    def settings(self) -> Settings:
        return {"tokenizer": self._given}

    def warnings(self) -> dict[str, str]:
        warnings = {}
        if self._lacked_template:
            warnings["no_chat_template"] = (
                "The tokenizer has no chat template, so each message was written after its role, "
                "and the tools first. Give the folder or id of the chat model."
            )
        if parts := {part for template in self._templates.values() for part in template.filled_in}:
            warnings["template_filled_in"] = (
                f"The chat template leaves out {', '.join(sorted(parts))}. They were written into "
                "the prompts as text, any tools first, so that they count towards the prefix."
            )
        return warnings


def _plain_rendering(chat: Chat) -> str:
    """Stand in for a template: the tools, then each message after its role."""
    return _plain_history(chat) + _PLAIN_REPLY_OPENING


def _plain_history(chat: Chat, from_message: int = 0) -> str:
    opening = as_json(chat.tools) + "\n" if chat.tools and not from_message else ""
    messages = chat.messages[from_message:]
    return opening + "".join(f"<|{m['role']}|>\n{text_with_calls(m)}\n" for m in messages)
