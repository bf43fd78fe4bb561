"""OpenAI chat, batch and fine-tuning JSONL, and other rows that hold text or token ids."""

from collections.abc import Hashable
from dataclasses import replace

from kvtune.errors import InputError
from kvtune.records.choices import SessionRows
from kvtune.traces.formats.base.salts import salt_of
from kvtune.traces.formats.text.bodies import PROMPT_IDS, outcome_of, prompts_of
from kvtune.traces.formats.text.calls import Call, Chat, Message, Prompt, with_more_prompts
from kvtune.traces.formats.text.conversations import add_conversation
from kvtune.traces.formats.text.reader import TextReader
from kvtune.traces.formats.text.values import NO_FIELDS, first_key, first_label, section
from kvtune.traces.io.fields import BadRecordError, Fields, as_number, show
from kvtune.traces.io.times import TIME_LIKE_KEY, elapsed_ns
from kvtune.traces.options import ReadOptions

_PROMPTS = ("messages", "prompt", *PROMPT_IDS)
_TIMES = (
    *("timestamp", "arrival_time", "created_at", "created", "created_time", "time", "ts"),
    *("arrived_at", "started_at", "datetime", "@timestamp"),
)
_DELAYS = ("delay", "delay_ms")
_SESSIONS = ("session_id", "conversation_id")
_OF_ONE_CALL = ("session_id", "response", "usage", "output_length", "max_tokens")
_GENERATING_PATHS = ("completions", "responses", "messages")
_FIRST_FAILING_STATUS = 400
_ONE_TOKEN = " the"  # in the approximation too
_LONGEST_STAND_IN_TOKENS = 1_000_000


class OpenAiReader(TextReader):
    default_time_unit = "ms"

    def __init__(self, name: str, options: ReadOptions) -> None:
        super().__init__(name, options)
        self._is_timed: bool | None = None
        self._histories: dict[Hashable, list[Message]] = {}

    @staticmethod
    def recognizes_record(first: Fields) -> bool:
        if "hash_ids" in first:
            return False
        body = _body(first)
        # Alone, `input` is too common a name: instruction data sets have it for half a prompt.
        has_input = bool(first_key(body, "model", "instructions", "tools", *_TIMES, *_SESSIONS))
        keys = [*_PROMPTS, "text_input"] + ["input"] * has_input
        return "custom_id" in first or any(_may_be_prompt(body.get(key)) for key in keys)

    def add_calls_of(self, fields: Fields) -> None:
        body = _body(fields)
        if "custom_id" in fields and body is fields and first_key(fields, "response", "error"):
            self._refuse_batch_output(fields)
        synthetic = fields.flag("synthetic")
        response = section(fields, "response")
        path = (fields.label("url") or "completions").partition("?")[0].rstrip("/")
        if "body" in fields and not path.lower().endswith(_GENERATING_PATHS):
            self.leave_out("other_calls")
        elif _has_failed(fields) or _has_failed(response):
            self.leave_out("failed_calls")
        else:
            self._add(fields, body, section(response, "body") if "body" in response else response)
            self.synthetic |= synthetic

    def _add(self, fields: Fields, body: Fields, response: Fields) -> None:
        conversation = first_label(fields, *_SESSIONS)
        prompt, *others = self._prompts(fields, body, conversation)
        if isinstance(prompt, Chat) and body is fields and _is_whole_conversation(prompt, fields):
            self._check_timing(is_timed=False)
            add_conversation(self, prompt, fields)
            self._is_timed = False
            self.tally("whole_conversations", "Rows that end with a reply gave a request per reply")
            return
        delay_key = first_key(fields, *_DELAYS)
        call = Call(
            prompt,
            outcome_of(fields, response),
            delay_ns=None if delay_key is None else elapsed_ns(fields, delay_key, "ms"),
            model=body.label("model") or first_label(fields, "model", "model_name"),
            salt=salt_of(body, fields),
            conversation=conversation,
            tenant=first_label(body, "user", "safety_identifier")
            or first_label(fields, "user", "user_id"),
        )
        time_key = first_key(fields, *_TIMES)
        follows = time_key is None and call.delay_ns is not None and self.pacing.knows(conversation)
        if not follows:
            self._check_timing(is_timed=time_key is not None)
        if time_key:
            call = replace(call, arrival_ns=self.clock.read_ns(fields, time_key))
        self.add_calls(with_more_prompts(call, others, body, fields))
        if not follows:
            self._is_timed = time_key is not None
        if not (time_key or follows) and _may_hold_time(fields, response):
            self.tally(
                "times_not_read",
                "Rows have a key that may hold their time, but times were invented "
                "(give each row a timestamp)",
            )
        if "text_input" in fields and conversation is not None:
            self._remember(call)

    def _prompts(self, fields: Fields, body: Fields, conversation: str | None) -> list[Prompt]:
        if "text_input" in fields:
            text = fields.get("text_input")
            if not isinstance(text, str):
                raise BadRecordError(f"text_input is {show(text)}, not text")
            history = self._histories.get(conversation, [])
            return [Chat([*history, {"role": "user", "content": text}])]
        others = (*_PROMPTS, "instructions", "tools", "previous_response_id")
        text = fields.get("input")
        is_flat = "model" not in fields or isinstance(fields.get("output"), str)
        if isinstance(text, str) and is_flat and not first_key(fields, *others):
            self.warn(
                "flat_prompts",
                "Rows with `input` as text were read as whole prompts, with no chat template. If "
                "they leave out the tools or earlier replies, prompts are too short.",
            )
            return [text]
        return prompts_of(body)

    def _remember(self, call: Call) -> None:
        """aiperf sends each `text_input` after the session's earlier turns and their replies."""
        rows = self.options.session_rows or SessionRows.DELTA
        self.settings["session_rows"] = rows
        if rows != SessionRows.DELTA or not isinstance(call.prompt, Chat):
            return
        tokens = min(call.outcome.output_tokens or 0, _LONGEST_STAND_IN_TOKENS)
        # The number keeps two sessions with the same question from sharing their replies.
        reply = f"{len(self.builder)}{_ONE_TOKEN * (tokens - 1)}" if tokens else ""
        turn = {"role": "assistant", "content": reply}
        if call.conversation in self._histories:
            self.warn(
                "stand_in_replies",
                "Each text_input was added to its session's earlier turns, as aiperf does, with "
                "filler of about output_length tokens for each reply. If the rows are whole "
                f"prompts, pass --session-rows {SessionRows.WHOLE}.",
            )
        self._histories[call.conversation] = [*call.prompt.messages, turn]

    def _check_timing(self, is_timed: bool) -> None:
        if self._is_timed not in (None, is_timed):
            has, earlier = ("a", "none") if is_timed else ("no", "one")
            raise BadRecordError(
                f"the request has {has} timestamp, but earlier ones have {earlier}"
            )

    def _refuse_batch_output(self, fields: Fields) -> None:
        if not first_key(fields, *_PROMPTS, "input"):
            raise InputError(
                f"{self.place}: is the output of a batch, which has no prompts. "
                "Give the batch's input file alone."
            )


def _body(fields: Fields) -> Fields:
    body = section(fields, "body", "request", "params", "payload")
    is_request = first_key(body, *_PROMPTS, "input")
    return body if body is not NO_FIELDS and is_request else fields


def _has_failed(fields: Fields) -> bool:
    statuses = (as_number(fields.get(key)) or 0 for key in ("status_code", "status"))
    return bool(fields.get("error")) or max(statuses) >= _FIRST_FAILING_STATUS


def _may_hold_time(fields: Fields, response: Fields) -> bool:
    keys = filter(TIME_LIKE_KEY.search, fields.names())
    return any(key in fields for key in keys) or bool(first_key(response, *_TIMES))


def _may_be_prompt(value: object) -> bool:
    """Tables of lengths have counts under the same names."""
    return isinstance(value, list) or (isinstance(value, str) and as_number(value) is None)


def _is_whole_conversation(chat: Chat, fields: Fields) -> bool:
    ends_with_reply = chat.messages[-1]["role"] == "assistant"
    return ends_with_reply and not first_key(fields, *_TIMES, *_DELAYS, *_OF_ONE_CALL)


READER = OpenAiReader
