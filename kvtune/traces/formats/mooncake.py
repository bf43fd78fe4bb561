"""Mooncake JSONL: one request per line, with ids that are valid inside one file."""

from kvtune.errors import InputError
from kvtune.traces.block_ids import ID_BYTES, IdPacker, check_id_count
from kvtune.traces.builder import Request
from kvtune.traces.fields import Fields
from kvtune.traces.options import ReadOptions
from kvtune.traces.reader import Reader
from kvtune.traces.sources import Source
from kvtune.traces.times import Clock

# These share Mooncake's keys but not their meaning, so reading them would give wrong answers.
_OTHER_DIALECTS = {
    "chat_id": "a Qwen-Bailian trace (seconds, and 16-token blocks)",
    "delay": "an aiperf trace that is timed by delays",
    "delay_ms": "a Dynamo replay trace that is timed by delays",
    "wait_for": "a Dynamo agentic trace that is timed by dependencies",
}


class MooncakeReader(Reader):
    default_block_tokens = 512

    def __init__(self, name: str, options: ReadOptions) -> None:
        super().__init__(name, options)
        self._clock = Clock(options.time_unit, default_unit="ms")
        self._files = 0
        self._packer = IdPacker()
        self._previous_ns: int | None = None
        self._opening_id: dict[object, bytes] = {}  # of each conversation's latest prompt
        self._follow_ups = 0
        self._fresh_starts = 0

    @staticmethod
    def recognizes(source: Source) -> bool:
        first = source.first_object
        return first is not None and ("hash_ids" in first or "input_length" in first)

    def read(self, source: Source) -> None:
        self._files += 1
        self._packer = IdPacker()
        self._previous_ns = None
        self.builder.start_scope()
        super().read(source)

    def add_record(self, fields: Fields) -> None:
        self._refuse_other_dialects(fields)
        block_tokens = self.block_tokens_of(fields)
        input_tokens = fields.count("input_length")
        ids = fields.array("hash_ids")
        check_id_count(len(ids), input_tokens, block_tokens, "block_size" in fields)
        session = fields.label("session_id")
        synthetic = fields.flag("synthetic")
        request = Request(
            input_tokens=input_tokens,
            output_tokens=fields.count("output_length"),
            block_tokens=block_tokens,
            packed_ids=self._packer.pack(ids),
            model=fields.label("model"),
            conversation=None if session is None else (self._files, session),
            arrival_ns=self._clock.read_ns(fields, "timestamp"),  # last: it settles the unit
        )
        self.builder.add(request)
        self.synthetic |= synthetic
        if self._previous_ns is not None and request.arrival_ns < self._previous_ns:
            self.tally_unsorted()
        self._previous_ns = request.arrival_ns
        if session is not None and input_tokens >= block_tokens:
            self._note_opening(request)

    def describe(self) -> None:
        self.settings |= {"time_unit": self._clock.unit, "id_scope": "file"}
        if self._clock.guessed:
            self.warn(
                "time_unit_guessed",
                f"The timestamps look like epoch times in {self._clock.unit}, and were read so. "
                "Pass --time-unit to settle it.",
            )
        if self._files > 1:
            self.warn(
                "separate_id_spaces",
                f"Mooncake ids restart in each file, so the {self._files:,} files share no blocks; "
                "they are merged by timestamp. If they are parts of one log, join them first.",
            )
        if 2 * self._fresh_starts > self._follow_ups:
            self.warn(
                "turns_share_no_prefix",
                f"{self._fresh_starts:,} of {self._follow_ups:,} follow-up turns don't start like "
                "the turn before. Each row was read as a whole prompt; if rows hold only the new "
                "part of a turn, as aiperf's do, reuse is understated.",
            )

    def _note_opening(self, request: Request) -> None:
        opening = (request.packed_ids or b"")[:ID_BYTES]
        if earlier := self._opening_id.get(request.conversation):
            self._follow_ups += 1
            self._fresh_starts += earlier != opening
        self._opening_id[request.conversation] = opening

    def _refuse_other_dialects(self, fields: Fields) -> None:
        signs = [f"{key} marks {kind}" for key, kind in _OTHER_DIALECTS.items() if key in fields]
        if isinstance(fields.get("hash_ids"), dict):
            signs.append("hash_ids as an object marks a RAGPulse trace (segments of any length)")
        if signs:
            raise InputError(
                f"{self.place}: {signs[0]}, which kvtune can't read. Convert it to Mooncake "
                "rows: timestamp, input_length, output_length and a list of hash_ids."
            )


READER = MooncakeReader
