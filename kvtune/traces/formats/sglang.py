"""SGLang's request log, in its own folder or among the other lines of the server's output."""

import re
from collections import Counter

from kvtune.errors import InputError
from kvtune.traces.formats.base.salts import salt_of
from kvtune.traces.formats.text.bodies import output_ids_of, stop_reason, token_ids
from kvtune.traces.formats.text.calls import Call, Outcome, Prompt, Tokens
from kvtune.traces.formats.text.reader import TextReader
from kvtune.traces.formats.text.values import first_count, first_key, section
from kvtune.traces.io.fields import BadRecordError, Fields
from kvtune.traces.io.json_records import logged_records
from kvtune.traces.io.sources import Source
from kvtune.traces.io.times import NS_PER_S, elapsed_ns
from kvtune.traces.options import ReadOptions
from kvtune.traces.trace import Trace

_FLAGS = "--log-requests --log-requests-level 3 --log-requests-format json"
_EVENT = rb'"request\.(?:received|finished)"'
# Start-up can write a lot before the first request, and the default log isn't JSON.
_OTHER_LINE = re.compile(
    rb'^[^"\n]{0,200}\] (?:server_args=|(?:Receive|Finish): obj=|(?:Prefill|Decode) batch)',
    re.MULTILINE,
)
_RECORD = re.compile(_EVENT + rb'|:\d\d\] \{"timestamp"')  # even if it is cut short
_HEALTH_CHECK = "HEALTH_CHECK"
# Level 2 keeps this many ids or characters at each end, and puts the mark between them.
_KEPT_LENGTH, _CUT_MARK = 1024, "..."


class SglangReader(TextReader):
    default_time_unit = "s"

    def __init__(self, name: str, options: ReadOptions) -> None:
        super().__init__(name, options)
        # By request id. Rotated files aren't read in order, so an end can precede its start.
        self._open_requests: Counter[str] = Counter()

    @classmethod
    def recognizes(cls, source: Source) -> bool:
        has_event = b'"rid"' in source.head and re.search(_EVENT, source.head)
        return bool(has_event or _OTHER_LINE.search(source.head))

    def read(self, source: Source) -> None:
        self.read_records(source.name, logged_records(source.stream, source.name, _RECORD))

    def add_calls_of(self, fields: Fields) -> None:
        event, rid = fields.require("event"), fields.get("rid")
        if event not in ("request.received", "request.finished"):
            return
        if isinstance(rid, str):  # a batch has a list, and its members may end under new ids
            if rid.startswith(_HEALTH_CHECK):
                return
            self._open_requests[rid] += 1 if event == "request.received" else -1
            if not self._open_requests[rid]:
                del self._open_requests[rid]
        if event == "request.finished":
            self._add(fields)

    def note_order(self, time_ns: int) -> None:
        """Requests are logged as they end, so their arrivals are never in order."""

    def finish(self) -> Trace:
        if not (len(self.builder) or self._first_fault or self._left_out):
            raise InputError(
                f"{self._source_name}: has no finished request in JSON. Start SGLang with "
                f"{_FLAGS}, and send it traffic."
            )
        if unfinished := (+self._open_requests).total():
            self.warn(
                "unfinished_requests",
                "Requests that the log doesn't finish, such as refused or abandoned ones, were "
                f"left out: {unfinished:,} in all.",
            )
        return super().finish()

    def _add(self, fields: Fields) -> None:
        request, answer = (Fields(fields.require(key), key) for key in ("obj", "out"))
        meta = Fields(answer.require("meta_info"), "meta_info")
        reason = section(meta, "finish_reason").label("type")
        if "embedding" in answer:
            return self.leave_out("other_calls")
        if reason == "abort" and not first_count(meta, "completion_tokens"):
            return self.leave_out("failed_calls")
        outcome = Outcome(
            input_tokens=first_count(meta, "prompt_tokens"),
            output_tokens=meta.count("completion_tokens"),
            stop_reason=stop_reason(reason),
            served_hit_tokens=first_count(meta, "cached_tokens"),
            output_ids=_output_ids(answer),
        )
        latency_ns = elapsed_ns(meta, "e2e_latency")
        call = Call(
            _prompt(request),
            outcome,
            self.clock.read_ns(fields, "timestamp") - latency_ns,
            duration_s=latency_ns / NS_PER_S,
            salt=salt_of(request),
            conversation=request.label("session_id") or request.label("conversation_id"),
        )
        self.add_calls([call])
        if first_key(fields, "multimodal"):
            self.tally(
                "media_parts",
                "Prompts were read without their images, audio or video, so they are too short "
                "and their reuse may be too high",
            )
        return None


def _output_ids(answer: Fields) -> Tokens | None:
    ids = answer.get("output_ids")
    return None if isinstance(ids, list) and _CUT_MARK in ids else output_ids_of(answer)


def _prompt(request: Fields) -> Prompt:
    logged = request.array("input_ids") if "input_ids" in request else request.get("text")
    if not isinstance(logged, list | str):
        raise BadRecordError("the request has no input_ids or text", f"Start SGLang with {_FLAGS}")
    if logged[_KEPT_LENGTH:-_KEPT_LENGTH] in (_CUT_MARK, [_CUT_MARK]):
        raise BadRecordError("the middle of the prompt is cut out", f"Start SGLang with {_FLAGS}")
    return logged if isinstance(logged, str) else token_ids(logged)


READER = SglangReader
